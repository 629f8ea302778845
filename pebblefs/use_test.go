package pebblefs_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
)

// A WAL that a crash leaves has no trailer, and must not be taken for damage once a later one exists.
func TestCrashesWithNothingWrittenBetween(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	for _, format := range []pebble.FormatMajorVersion{pebble.FormatDefault, pebble.FormatNewest} {
		o := options("")
		o.FormatMajorVersion, o.DisableAutomaticCompactions = format, true
		dir, _ := newDirs(t)
		var rows int
		for _, more := range []int{0, 0, 3, 0, 0, 2, 0} {
			s := open(t, dir, o)
			write(t, s, rows+1, rows+more)
			rows += more
			crashed, _ := newDirs(t)
			copyLive(t, dir, crashed)
			require.Equal(t, rows, countAndClose(t, s))
			dir = crashed
		}
	}
}

// copyLive copies what a crash would leave. Files that go meanwhile were obsolete.
func copyLive(t *testing.T, from, to string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(to, 0o700))
	entries, err := os.ReadDir(from)
	require.NoError(t, err)
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(from, entry.Name()))
		if !errors.Is(err, fs.ErrNotExist) {
			require.NoError(t, errors.Join(err, os.WriteFile(filepath.Join(to, entry.Name()), data, 0o600)))
		}
	}
}

func TestDatabasesThatArchiveUnderRelativePaths(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	t.Chdir(testenv.MemDir(t))
	reopen := func(dir string) store {
		o := options("./" + dir + "/../" + dir + " wal/")
		o.Cleaner = pebble.ArchiveCleaner{}
		return open(t, dir, o)
	}
	a, b := reopen("a"), reopen("b")
	for n := 1; n <= 3; n++ {
		write(t, a, n, n)
		write(t, b, 2*n-1, 2*n)
		require.NoError(t, errors.Join(a.Flush(), b.Flush()))
	}
	write(t, a, 4, 4)
	require.NoError(t, errors.Join(a.Close(), b.Close()))
	assert.NotEmpty(t, logs(t, "a wal/archive"))
	assert.Equal(t, 4, countAndClose(t, reopen("a")))
	assert.Equal(t, 6, countAndClose(t, reopen("b")))
}
