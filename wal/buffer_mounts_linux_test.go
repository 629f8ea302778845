package wal_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
)

// mountAgain gives a directory a second path, which no link leads to.
func mountAgain(t *testing.T, dir, second string) {
	require.NoError(t, os.Mkdir(second, 0o700))
	require.NoError(t, unix.Mount(dir, second, "", unix.MS_BIND, ""))
}

func TestMountedTwiceIsNoCopy(t *testing.T) {
	testenv.OnSmallDisk(t, "tmpfs", "", func(disk testenv.SmallDisk) {
		volume, second, logOnly := disk.Path("volume"), disk.Path("second"), disk.Path("log only")
		require.NoError(t, os.Mkdir(volume, 0o700))
		require.NoError(t, unix.Mount("tmpfs", volume, "tmpfs", 0, "size=16m"))
		b := openBuffered(t, volume)
		b.strand(t)
		mountAgain(t, volume, second)
		mountAgain(t, b.dir, logOnly)
		requireReads := func(dir, buffer string) {
			t.Helper()
			reader := openLog(t, dir, wal.Options{ReadOnly: true, BufferPath: buffer})
			requireRecords(t, reader, kilos(50))
			require.NoError(t, reader.Close())
		}
		requireReads(filepath.Join(second, "log"), "")
		requireReads(logOnly, "")

		// A reader in another container sees nothing at the writer's paths.
		require.NoError(t, unix.Mount("tmpfs", volume, "tmpfs", 0, "size=1m"))
		requireReads(filepath.Join(second, "log"), "")
		requireReads(logOnly, filepath.Join(second, "buffer"))
		err := openError(t, logOnly, wal.Options{ReadOnly: true})
		require.ErrorIs(t, err, fs.ErrInvalid)
		require.NotContains(t, err.Error(), "salvage")
		require.NoError(t, unix.Unmount(volume, 0))

		b.crash()
		requireRecovered(t, logOnly, "")
	})
}
