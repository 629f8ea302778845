package fallback

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
)

// Without fallocate, MapFile writes zeros, as it does outside Linux.
func TestMountedDiskIsNotFilledInVain(t *testing.T) {
	testenv.OnFileSystem(t, testenv.Ext2, func(disk testenv.SmallDisk) {
		before := bytesWritten(t)
		_, _, err := MapFile(disk.Path("large"), 1<<30, FileCreate, 0o600)
		require.ErrorIs(t, err, syscall.ENOSPC)
		require.Less(t, bytesWritten(t)-before, int64(testenv.DiskBlock))
		require.NoFileExists(t, disk.Path("large"))

		const fits = 1 << 20
		data, _, err := MapFile(disk.Path("small"), fits, FileCreate, 0o600)
		require.NoError(t, err)
		require.NoError(t, Unmap(data))
		require.GreaterOrEqual(t, bytesWritten(t)-before, int64(fits), "the file system has fallocate")
	})
}

// bytesWritten returns how much this process has passed to write calls.
func bytesWritten(t *testing.T) (written int64) {
	counts, err := os.ReadFile("/proc/self/io")
	require.NoError(t, err)
	_, err = fmt.Sscanf(string(counts), "rchar: %d\nwchar: %d", new(int64), &written)
	require.NoError(t, err)
	return written
}
