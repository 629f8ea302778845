package main

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/wal"
)

type result struct {
	status         int
	stdout, stderr string
}

func pmemwalFrom(stdin io.Reader, args ...string) result {
	var stdout, stderr strings.Builder
	status := run(context.Background(), args, stdin, &stdout, &stderr)
	return result{status, stdout.String(), stderr.String()}
}

func pmemwal(stdin string, args ...string) result {
	return pmemwalFrom(strings.NewReader(stdin), args...)
}

// succeed runs a command line that must work, and returns its output.
func succeed(t *testing.T, stdin string, args ...string) string {
	t.Helper()
	got := pmemwal(stdin, args...)
	require.Equal(t, exitDone, got.status, got.stderr)
	return got.stdout
}

func TestWrongUsage(t *testing.T) {
	t.Chdir(t.TempDir())
	for line, want := range map[string]string{
		"":                                         "a command is missing",
		"dumb log":                                 "Did you mean this?\n\tdump",
		"append":                                   "DIR is missing",
		"append log input.txt":                     `unexpected argument "input.txt"`,
		"append log --fast":                        "--fast",
		"append log --method fsnyc":                "fsnyc",
		"append log --segment-size lots":           "such as 65536",
		"append log --segment-size -1":             "such as 65536",
		"append log --segment-size 1K":             "from 64 KiB",
		"append log --max-record-size 0":           "from 1 B",
		"append log --max-record-size 99T":         "from 1 B",
		"append log --allow-gaps":                  "needs --input json",
		"append log --stream=":                     "1 to 255 bytes",
		"append log --stream a --owner b":          "--owner and --stream",
		"append log --stream a --drop-oldest":      "--drop-oldest and --stream",
		"append log --stream a --allow-gaps":       "--allow-gaps and --stream",
		"meta log --stream a --owner b":            "--owner and --stream",
		"append log --stream a --max-age 1d":       "--max-age and --stream",
		"append log --max-disk-size 1K":            "at least 1 MiB",
		"append log --stream a --max-disk-size 1M": "--max-disk-size and --stream",
		"append log --max-age 7":                   "with units",
		"append log --max-age 6M":                  "months or minutes",
		"consumers log --remove":                   "NAME is missing",
		"consumers log a --apply":                  "needs --seek or --remove",
		"consumers log a --seek 1 --remove":        "exclude each other",
		"dump log --since soon":                    "want a time",
		"dump log --since 1h --until 2h":           "is not before --until",
		"dump log --since 1h --from 2":             "--from and --since",
		"dump log --until 1h --to 2":               "--to and --until",
		"dump log --until 1h -f":                   "--until and --follow",
		"dump log --since 9999-01-01 -f":           "in the future",
		"dump log --since 1h --stream a":           "have no times",
		"purge":                                    "DIR is missing",
		"accept-rollback":                          "DIR is missing",
		"append log --mode 0888":                   "octal",
		"append log --mode 0400":                   "read and write",
		"dump log --last -1":                       "0 or more",
		"dump log --last 1 --from 2":               "exclude each other",
		"dump log --hex --json":                    "exclude each other",
		"truncate log":                             "--front or --back",
		"truncate log --front 0":                   "1 or more",
		"truncate log --front 5 --back 4":          "--front 5 is after --back 4",
		"meta":                                     "DIR is missing",
		"meta log key value":                       `unexpected argument "value"`,
		"meta log --set value":                     "KEY is missing",
		"meta log --delete":                        "KEY is missing",
		"meta log key --set value --delete":        "exclude each other",
		"salvage log backup":                       `unexpected argument "backup"`,
		"dump log --from 0":                        "1 or more",
		"dump log --to -1":                         "1 or more",
		"dump log --from 3 --to 2":                 "--from 3 is after --to 2",
	} {
		got := pmemwal("line\n", strings.Fields(line)...)
		assert.Equal(t, exitUsage, got.status, line)
		assert.Contains(t, got.stderr, want, line)
		assert.Contains(t, got.stderr, "--help", line)
		assert.Empty(t, got.stdout, line)
	}
	assert.Equal(t, exitUsage, pmemwal("line\n", "append", "").status)
	entries, err := os.ReadDir(".")
	require.NoError(t, err)
	assert.Empty(t, entries)
}

func TestHelpListsEveryCommand(t *testing.T) {
	help := succeed(t, "", "--help")
	for _, newCommand := range subcommands {
		cmd := newCommand()
		assert.Contains(t, help, cmd.Short)
		assert.Contains(t, succeed(t, "", cmd.Name(), "--help"), cmd.Long)
		assert.Contains(t, cmd.Example, "pmemwal "+cmd.Name())
	}
}

func TestFailuresNameThePath(t *testing.T) {
	missing, empty, locked := filepath.Join(t.TempDir(), "typo"), t.TempDir(), t.TempDir()
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	log, err := wal.Open(locked, nil)
	require.NoError(t, err)
	defer log.Close()

	for _, args := range [][]string{
		{"dump", missing},
		{"dump", empty},
		{"dump", file},
		{"purge", missing},
		{"purge", empty},
		{"purge", locked},
		{"append", missing, "--stream", "a", "--must-exist"},
		{"truncate", missing, "--stream", "a", "--front", "1", "--apply"},
		{"meta", empty, "key", "--stream", "a", "--set", "value"},
		{"append", missing, "--must-exist"},
		{"append", file},
		{"append", locked},
	} {
		got := pmemwal("line\n", args...)
		assert.Equal(t, exitFailed, got.status, args)
		assert.Contains(t, got.stderr, args[1], args)
		assert.NotContains(t, got.stderr, "--help", args)
	}
	assert.NoDirExists(t, missing)
	entries, err := os.ReadDir(empty)
	require.NoError(t, err)
	assert.Empty(t, entries)
}
