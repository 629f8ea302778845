package main

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/wal"
)

// numbered returns a line for each number from first through last.
func numbered(first, last int) string {
	var text strings.Builder
	for i := first; i <= last; i++ {
		fmt.Fprintf(&text, "rec-%04d\n", i)
	}
	return text.String()
}

// refuse runs a command line that must fail, and returns its complaint.
func refuse(t *testing.T, stdin string, args ...string) string {
	t.Helper()
	got := pmemwal(stdin, args...)
	require.Equal(t, exitFailed, got.status, got.stdout+got.stderr)
	return got.stderr
}

// spoil damages the record that holds text.
func spoil(t *testing.T, dir, text string) {
	t.Helper()
	for name, content := range contents(t, dir) {
		if strings.Contains(content, text) {
			spoilt := strings.Replace(content, text, "#"+text[1:], 1)
			require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(spoilt), 0o600))
			return
		}
	}
	t.Fatalf("no file holds %q", text)
}

func TestAHistoryStaysOne(t *testing.T) {
	t.Chdir(t.TempDir())
	succeed(t, numbered(1, 1000), "append", "log")
	assert.Contains(t, succeed(t, "", "backup", "log", "all", "--history"), "made a new backup (history)")
	succeed(t, "", "truncate", "log", "--front=991", "--apply")
	assert.Contains(t, succeed(t, "", "backup", "log", "all", "--update"), "updated the backup (history)")
	requireSame(t, numbered(1, 1000), succeed(t, "", "dump", "all"))

	succeed(t, "", "truncate", "all", "--front=500", "--apply")
	succeed(t, numbered(1001, 1001), "append", "log")
	succeed(t, "", "backup", "log", "all", "--update")
	requireSame(t, numbered(500, 1001), succeed(t, "", "dump", "all"))
	for _, command := range []string{"info", "verify"} {
		assert.Contains(t, succeed(t, "", command, "all"), "backup:  history")
		assert.Contains(t, succeed(t, "", command, "all", "--json"), `"backup":"history"`)
	}
}

func TestAnUpdateDoesNotMixTwoHistories(t *testing.T) {
	t.Chdir(t.TempDir())
	succeed(t, numbered(1, 10), "append", "log")
	require.NoError(t, os.CopyFS("restored", os.DirFS("log")))
	same := numbered(1, 9000) // which hides the difference from a look at the ends
	succeed(t, "pay-one\n"+same, "append", "log")
	succeed(t, "pay-two\n"+same, "append", "restored")
	succeed(t, "", "backup", "log", "copy", "--update")

	// Which of the two is the later is a matter of chance.
	source := "log"
	if pmemwal("", "backup", "restored", "copy", "--update").status == exitDone {
		source = "restored"
	}
	requireSame(t, succeed(t, "", "dump", source), succeed(t, "", "dump", "copy"))
}

func TestAHistoryKeepsWhatItsSourceHasLost(t *testing.T) {
	t.Chdir(t.TempDir())
	succeed(t, numbered(1, 100), "append", "log")
	succeed(t, "", "backup", "log", "all", "--history")

	spoil(t, "log", "rec-0050")
	succeed(t, "", "salvage", "log", "--apply")
	succeed(t, "", "backup", "log", "all", "--history")
	assert.Equal(t, numbered(1, 100), succeed(t, "", "dump", "all"))

	succeed(t, "", "backup", "all", "earlier", "--to=10")
	succeed(t, "", "accept-rollback", "earlier")
	succeed(t, "new\n", "append", "earlier")
	refuse(t, "", "backup", "earlier", "all", "--history")

	assert.Equal(t, numbered(1, 100), succeed(t, "", "dump", "all"))
}

type writerFunc func(p []byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// followUntilReport runs backup --follow, and calls act when that makes its first report.
func followUntilReport(ctx context.Context, act func(), args ...string) result {
	var stdout, stderr bytes.Buffer
	output := writerFunc(func(p []byte) (int, error) {
		if stdout.Len() == 0 {
			act()
		}
		return stdout.Write(p)
	})
	status := run(ctx, append([]string{"backup", "--follow"}, args...), nil, output, &stderr)
	return result{status, stdout.String(), stderr.String()}
}

func TestAFollowerThatIsStoppedMakesALastUpdate(t *testing.T) {
	for _, to := range [][]string{nil, {"--to=99"}} {
		t.Chdir(t.TempDir())
		succeed(t, numbered(1, 10), "append", "log")
		ctx, stop := context.WithCancel(t.Context())
		got := followUntilReport(ctx, func() {
			succeed(t, numbered(11, 20), "append", "log")
			stop()
		}, append(to, "log", "copy")...)
		require.Equal(t, exitDone, got.status, got.stderr)
		assert.Regexp(t, `^copied records 1 to 10 .*new.*\ncopied records 1 to 20 .*updated.*; 0 behind\n$`, got.stdout)
		assert.Equal(t, numbered(1, 20), succeed(t, "", "dump", "copy"))
	}
}

func TestAFollowerFailsIfItsLastUpdateDoes(t *testing.T) {
	t.Chdir(t.TempDir())
	succeed(t, numbered(1, 10), "append", "log")
	ctx, stop := context.WithCancel(t.Context())
	got := followUntilReport(ctx, func() {
		require.NoError(t, os.RemoveAll("copy"))
		succeed(t, numbered(11, 20), "append", "log")
		stop()
	}, "log", "copy")
	assert.Equal(t, exitFailed, got.status)
	assert.Contains(t, got.stderr, "no backup to update")
	assert.NoDirExists(t, "copy")
}

func TestAFollowerWaitsForItsLastRecord(t *testing.T) {
	t.Chdir(t.TempDir())
	succeed(t, numbered(1, 10), "append", "log")
	appendMore := func() { succeed(t, numbered(11, 20), "append", "log") }
	got := followUntilReport(t.Context(), appendMore, "log", "copy", "--to=15")
	require.Equal(t, exitDone, got.status, got.stderr)
	assert.Equal(t, numbered(1, 15), succeed(t, "", "dump", "copy"))
}

func TestAnUpdateLeavesALinkedCopyAlone(t *testing.T) {
	t.Chdir(t.TempDir())
	succeed(t, numbered(1, 100), "append", "log")
	succeed(t, "", "backup", "log", "current", "--update")
	before := contents(t, "current")
	require.NoError(t, os.Mkdir("monday", 0o700))
	for name := range before {
		require.NoError(t, os.Link(filepath.Join("current", name), filepath.Join("monday", name)))
	}
	succeed(t, numbered(101, 9000), "append", "log")
	succeed(t, "", "truncate", "log", "--front=5000", "--apply")
	succeed(t, "", "backup", "log", "current", "--update")

	requireSame(t, numbered(5000, 9000), succeed(t, "", "dump", "current"))
	assert.True(t, maps.Equal(before, contents(t, "monday")))
}

func TestRestoreIntoTheRootOfAVolume(t *testing.T) {
	t.Chdir(t.TempDir())
	succeed(t, numbered(1, 100), "append", "log")
	require.NoError(t, os.MkdirAll("volume/lost+found", 0o700))
	assert.Contains(t, succeed(t, "", "backup", "log", "volume", "--json"), `"new":true`)
	succeed(t, numbered(101, 101), "append", "volume")
	assert.Equal(t, numbered(1, 101), succeed(t, "", "dump", "volume"))
	assert.DirExists(t, "volume/lost+found")
}

func TestMustExistMakesNoBackup(t *testing.T) {
	t.Chdir(t.TempDir())
	succeed(t, "one\n", "append", "log")
	require.NoError(t, os.Mkdir("unmounted", 0o700))
	for _, dst := range []string{"unmounted", "unmounted/copy"} {
		assert.Contains(t, refuse(t, "", "backup", "log", dst, "--must-exist"), "no backup to update")
		assert.Contains(t, refuse(t, "", "backup", "log", dst, "--must-exist", "--follow"), "no backup to update")
	}
	assert.Empty(t, contents(t, "unmounted"))

	succeed(t, "", "backup", "log", "copy")
	assert.Contains(t, succeed(t, "", "backup", "log", "copy", "--must-exist", "--json"), `"new":false`)
}

func TestABackupEndsOnlyWhereABatchDoes(t *testing.T) {
	t.Chdir(t.TempDir())
	succeed(t, numbered(1, 3), "append", "log")
	log, err := wal.Open("log", nil)
	require.NoError(t, err)
	_, err = log.Append([]byte("debit"), []byte("credit"))
	require.NoError(t, err)
	require.NoError(t, log.Close())

	assert.Contains(t, refuse(t, "", "backup", "log", "copy", "--to=4"), "inside a batch")
	assert.Contains(t, refuse(t, "", "backup", "log", "copy", "--to=4", "--follow"), "inside a batch")
	for _, to := range []string{"6", "18446744073709551615"} {
		assert.Contains(t, refuse(t, "", "backup", "log", "copy", "--to", to), "next index is 6")
	}
	assert.NoDirExists(t, "copy")
	for _, to := range []string{"1", "2", "3", "5"} {
		assert.Contains(t, succeed(t, "", "backup", "log", "copy"+to, "--to", to), to+" to copy")
	}
}
