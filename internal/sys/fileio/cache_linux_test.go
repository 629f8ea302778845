package fileio

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/spyfs"
)

func cachedBytes(t *testing.T, path string) int {
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	var disk unix.Statfs_t
	require.NoError(t, unix.Fstatfs(int(file.Fd()), &disk))
	if disk.Type == unix.TMPFS_MAGIC {
		t.Skip("tmpfs lives in the page cache")
	}
	var stat unix.Cachestat_t
	if err := unix.Cachestat(uint(file.Fd()), &unix.CachestatRange{}, &stat, 0); err != nil {
		t.Skipf("cachestat: %v", err)
	}
	return int(stat.Cache) * os.Getpagesize()
}

func TestDurableBytesLeaveTheCache(t *testing.T) {
	const size, step = 20 << 20, 500_000
	fill := func(t *testing.T, opts Options) (f *File, drops int) {
		path := newFile(t, nil)
		require.NoError(t, os.Truncate(path, size))
		spy := spyfs.Mount(t, filepath.Dir(path))
		f = open(t, path, opts)
		p := noise(1, step)
		for off := int64(0); off+step <= size; off += step {
			write(t, f, p, off)
			require.NoError(t, f.Sync())
		}
		return f, len(spy.Take("drop"))
	}
	eachMethod(t, func(t *testing.T, m Method) {
		f, drops := fill(t, Options{Method: m})
		assert.LessOrEqual(t, drops, size/evictEvery)
		assert.LessOrEqual(t, cachedBytes(t, f.Name()), evictEvery+2*vfs.MaxFolio)
		require.NoError(t, f.Close())
		assert.LessOrEqual(t, cachedBytes(t, f.Name()), vfs.MaxFolio/2)
	}, Fdatasync, OpenDatasync, Msync)
	t.Run("KeepCache", func(t *testing.T) {
		_, drops := fill(t, Options{Method: Fdatasync, KeepCache: true})
		assert.Zero(t, drops)
	})
}
