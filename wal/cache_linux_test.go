package wal_test

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

const mebibyte = 1 << 20

// eachSegment returns the sum of what measure gives for each segment in dir.
func eachSegment(t *testing.T, dir string, measure func(f *vfs.File, size int64) int64) (sum int64) {
	paths, err := filepath.Glob(filepath.Join(dir, "*.wal"))
	require.NoError(t, err)
	for _, path := range paths {
		f, err := vfs.Open(path, os.O_RDONLY, 0)
		require.NoError(t, err)
		size, err := f.Size()
		require.NoError(t, err)
		sum += measure(f, size)
		require.NoError(t, f.Close())
	}
	return sum
}

func cachedIn(t *testing.T, dir string) int64 {
	return eachSegment(t, dir, func(f *vfs.File, size int64) int64 {
		spans, err := f.Uncached(0, size)
		require.NoError(t, err)
		for _, span := range spans {
			size -= span.End - span.Start
		}
		return size
	})
}

func evict(t *testing.T, dir string) {
	eachSegment(t, dir, func(f *vfs.File, _ int64) int64 {
		require.NoError(t, f.DropCache(0, 0))
		return 0
	})
}

func TestReadingLeavesTheCacheAsItWas(t *testing.T) {
	const size, slack = 48 * mebibyte, 6 * mebibyte
	if os.Getenv(forceVar) == "1" {
		t.Skip("pmem has no page cache, so a writer on forced pmem drops none")
	}
	dir := t.TempDir()
	if vfs.Volatile(dir) {
		testenv.SkipOutsideCI(t, errors.New("the temporary directory lives in the page cache"))
	}
	log := openLog(t, dir, wal.Options{Method: walfile.Fdatasync})
	batch := make([][]byte, 256)
	for i := range batch {
		batch[i] = pattern("cached", 4064)
	}
	for range size / mebibyte {
		_, err := log.Append(batch...)
		require.NoError(t, err)
	}
	require.NoError(t, log.Close())
	assert.Less(t, cachedIn(t, dir), int64(slack), "after writing")

	replay := func(keep bool) {
		log := openLog(t, dir, wal.Options{KeepCache: keep})
		for _, err := range log.Records(1) {
			require.NoError(t, err)
		}
		require.NoError(t, log.Close())
	}
	for name, read := range map[string]func(keep bool){
		"replay": replay,
		"verify": func(keep bool) {
			_, err := wal.Verify(t.Context(), dir, &wal.Options{KeepCache: keep})
			require.NoError(t, err)
		},
		"backup": func(keep bool) {
			dst := filepath.Join(t.TempDir(), "copy")
			require.NoError(t, openLog(t, dir, wal.Options{ReadOnly: true}).Backup(t.Context(), dst, &wal.BackupOptions{KeepCache: keep}))
			assert.Equal(t, keep, cachedIn(t, dst) > mebibyte, "the copy")
		},
	} {
		evict(t, dir)
		read(false)
		assert.Less(t, cachedIn(t, dir), int64(slack), name)
		read(true)
		assert.Greater(t, cachedIn(t, dir), int64(size-mebibyte), name)
		read(false)
		assert.Greater(t, cachedIn(t, dir), int64(size-mebibyte), "%s dropped what it found", name)
	}
}

func TestBackupTakesRoomForLiveBytesOnly(t *testing.T) {
	log := openLog(t, t.TempDir(), wal.Options{})
	records := make([][]byte, 2000)
	for i := range records {
		records[i] = pattern("live", 4000)
	}
	_, err := log.Append(records...)
	require.NoError(t, err)
	require.NoError(t, log.TruncateFront(1000))
	require.NoError(t, log.TruncateBack(1010))
	dst := filepath.Join(t.TempDir(), "copy")
	require.NoError(t, log.Backup(t.Context(), dst, nil))
	assert.Less(t, eachSegment(t, dst, func(f *vfs.File, _ int64) int64 {
		info, err := f.Stat()
		require.NoError(t, err)
		return info.Sys().(*syscall.Stat_t).Blocks * 512
	}), int64(100<<10))
	requireSame(t, log, openCopy(t, dst))
}
