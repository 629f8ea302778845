package wal_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
)

func TestBackupWithFewDescriptors(t *testing.T) {
	log := openLog(t, testenv.MemDir(t), wal.Options{SegmentSize: smallSegment})
	for range 400 {
		appendAll(t, log, [][]byte{pattern("a segment", smallSegment/2)})
	}
	require.GreaterOrEqual(t, len(log.Segments()), 400)
	var limit syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 256, Max: limit.Max}))
	defer func() { require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) }()

	dst := filepath.Join(testenv.MemDir(t), "copy")
	require.NoError(t, log.Backup(t.Context(), dst, &wal.BackupOptions{Workers: 64, BlockSize: 16 << 10}))
	requireSame(t, log, openCopy(t, dst))
}

// largeSectors is a file system whose direct writes must be whole sectors.
type largeSectors struct {
	vfs.FS
	size int
}

func (s largeSectors) OpenFile(path string, flag int, mode fs.FileMode) (vfs.Handle, error) {
	h, err := s.FS.OpenFile(path, flag&^vfs.Direct, mode)
	if err != nil || flag&vfs.Direct == 0 {
		return h, err
	}
	return sectorFile{h, s.size}, nil
}

type sectorFile struct {
	vfs.Handle
	size int
}

func (f sectorFile) DirectAlign() (int, error) { return f.size, nil }

func (f sectorFile) Pwrite(p []byte, off int64) (int, error) {
	if len(p)%f.size != 0 || off%int64(f.size) != 0 {
		return 0, syscall.EINVAL
	}
	return f.Handle.Pwrite(p, off)
}

func TestDirectBackupToLargeSectors(t *testing.T) {
	log := openLog(t, testenv.MemDir(t), wal.Options{SegmentSize: smallSegment + 4096}) // no whole number of sectors
	appendAll(t, log, sampleRecords(200))
	require.NoError(t, log.TruncateFront(50))
	for _, sector := range []int{16 << 10, 64 << 10} {
		for _, block := range []int{0, 4 << 10, 20 << 10} {
			parent := testenv.MemDir(t)
			dst, unmount := filepath.Join(parent, "copy"), vfs.Mount(parent, largeSectors{vfs.OS, sector})
			err := log.Backup(t.Context(), dst, &wal.BackupOptions{Direct: true, BlockSize: block})
			unmount()
			require.NoError(t, err)
			for _, segment := range log.Segments()[:3] {
				info, err := os.Stat(filepath.Join(dst, filepath.Base(segment.Path)))
				require.NoError(t, err)
				assert.Equal(t, segment.Size, info.Size())
			}
			requireSame(t, log, openCopy(t, dst))
		}
	}
}

func TestAnotherUsersReadsEvictNothing(t *testing.T) {
	const size, stranger = 12 * mebibyte, 65534
	dir, copies := t.TempDir(), t.TempDir()
	if vfs.Volatile(dir) {
		testenv.SkipOutsideCI(t, errors.New("the temporary directory lives in the page cache"))
	}
	if os.Geteuid() != 0 {
		t.Skip("it needs root, as ci/test runs it")
	}
	defer syscall.Umask(syscall.Umask(0))
	require.NoError(t, errors.Join(os.Chmod(filepath.Dir(dir), 0o755), os.Chmod(dir, 0o755), os.Chmod(copies, 0o777)))
	log := openLog(t, dir, wal.Options{Mode: 0o644})
	for range size / mebibyte {
		appendAll(t, log, [][]byte{pattern("cached", mebibyte)})
	}
	require.NoError(t, log.Close())
	_, err := wal.Verify(t.Context(), dir, &wal.Options{KeepCache: true})
	require.NoError(t, err)
	require.Greater(t, cachedIn(t, dir), int64(size-mebibyte))

	func() {
		require.NoError(t, syscall.Seteuid(stranger))
		defer func() { require.NoError(t, syscall.Seteuid(0)) }()
		_, err := wal.Verify(t.Context(), dir, nil)
		require.NoError(t, err)
		reader := openLog(t, dir, wal.Options{ReadOnly: true})
		readAll(t, reader)
		require.NoError(t, reader.Backup(t.Context(), filepath.Join(copies, "copy"), nil))
	}()
	assert.Greater(t, cachedIn(t, dir), int64(size-mebibyte))
}
