package main

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
)

func TestRootLeavesALogToItsOwner(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("it needs root, as ci/test runs it")
	}
	const user, group = 65534, 65533
	t.Chdir(testenv.MemDir(t))
	requireOwned := func(top string) {
		t.Helper()
		require.NoError(t, filepath.Walk(top, func(path string, info fs.FileInfo, err error) error {
			require.NoError(t, err)
			stat := info.Sys().(*syscall.Stat_t)
			assert.Equal(t, [2]uint32{user, group}, [2]uint32{stat.Uid, stat.Gid}, path)
			return nil
		}))
	}
	require.NoError(t, os.Mkdir("log", 0o700))
	require.NoError(t, os.Chown("log", user, group))
	succeed(t, strings.Repeat(strings.Repeat("x", 999)+"\n", 200), "append", "log", "--segment-size=64K", "--buffer=buffer", "--buffer-size=1M")
	requireOwned("log")
	requireOwned("buffer")

	succeed(t, "", "backup", "log", "backups/monday")
	succeed(t, "", "backup", "backups/monday", "restored")
	succeed(t, "", "repair", "restored", "--apply")
	assert.NoFileExists(t, "restored/lock", "a repair with nothing to do made it")
	requireOwned("restored")

	segments, err := filepath.Glob("restored/*.wal")
	require.NoError(t, err)
	require.NoError(t, os.Truncate(segments[1], 20_000))
	assert.Contains(t, succeed(t, "", "repair", "restored", "--apply"), "repaired")
	requireOwned("restored")
}

// actingReader calls itself at each read, and has no bytes.
type actingReader func()

func (act actingReader) Read([]byte) (int, error) {
	act()
	return 0, io.EOF
}

func TestAppendExplainsAMovedLog(t *testing.T) {
	t.Chdir(testenv.MemDir(t))
	move := actingReader(func() {
		committed := func() bool { return pmemwal("", "dump", "log").stdout == "one\n" }
		assert.Eventually(t, committed, time.Minute, time.Millisecond)
		assert.NoError(t, os.Rename("log", "old"))
	})
	got := pmemwalFrom(io.MultiReader(strings.NewReader("one\n"), move), "append", "log")
	assert.Equal(t, exitFailed, got.status)
	assert.Contains(t, got.stderr, "deleted, moved or replaced")
	assert.Contains(t, got.stderr, "pmemwal info")
	assert.NoDirExists(t, "log")
	assert.Equal(t, "one\n", succeed(t, "", "dump", "old"))
}

func TestScratchIsRemovedFromAMovedDirectory(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.Mkdir("dir", 0o700))
	require.NoError(t, withScratch("dir", func(string) error { return os.Rename("dir", "moved") }))
	entries, err := os.ReadDir("moved")
	require.NoError(t, err)
	assert.Empty(t, entries)
}
