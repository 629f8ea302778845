package wal_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

const (
	forceVar     = "PMEM_IS_PMEM_FORCE"
	smallSegment = 64 << 10
)

var quiet = slog.New(slog.DiscardHandler)

// openLog opens a log that is closed when the test ends, if not before.
func openLog(t testing.TB, dir string, opts wal.Options) *wal.Log {
	t.Helper()
	if opts.Logger == nil {
		opts.Logger = quiet
	}
	log, err := wal.Open(dir, &opts)
	require.NoError(t, err)
	t.Cleanup(func() { _ = log.Close() })
	return log
}

// openError returns the error of an Open that must fail and name its directory.
func openError(t *testing.T, dir string, opts wal.Options) error {
	t.Helper()
	opts.Logger = quiet
	log, err := wal.Open(dir, &opts)
	if err == nil {
		_ = log.Close()
	}
	require.ErrorContains(t, err, dir)
	return err
}

// pattern returns size bytes that repeat label.
func pattern(label string, size int) []byte {
	return bytes.Repeat([]byte(label), size/len(label)+1)[:size]
}

// sampleRecords returns records of assorted lengths; 100 fill a few small segments.
func sampleRecords(n int) [][]byte {
	records := make([][]byte, n)
	for i := range records {
		records[i] = pattern(fmt.Sprintf("record %d;", i+1), i*617%4099)
	}
	return records
}

// appendAll appends records a few to a call, and checks the indexes given out.
func appendAll(t testing.TB, log *wal.Log, records [][]byte) {
	t.Helper()
	_, next := log.Bounds()
	for len(records) > 0 {
		n := min(len(records), 1+len(records)%7)
		last, err := log.Append(records[:n]...)
		require.NoError(t, err)
		records, next = records[n:], next+uint64(n)
		require.Equal(t, next-1, last)
	}
}

// writeLog leaves a closed log of small segments in dir.
func writeLog(t *testing.T, dir string, method walfile.Method, records [][]byte) {
	t.Helper()
	log := openLog(t, dir, wal.Options{Method: method, SegmentSize: smallSegment})
	appendAll(t, log, records)
	require.NoError(t, log.Close())
}

// readAll returns every record of a log that starts at index 1.
func readAll(t *testing.T, log *wal.Log) (records [][]byte) {
	t.Helper()
	for record, err := range log.Records(1) {
		require.NoError(t, err)
		records = append(records, bytes.Clone(record.Data))
		require.EqualValues(t, len(records), record.Index)
	}
	first, next := log.Bounds()
	require.Equal(t, [2]uint64{1, uint64(len(records)) + 1}, [2]uint64{first, next})
	return records
}

// requireRecords checks that Records and Read both give exactly want.
func requireRecords(t *testing.T, log *wal.Log, want [][]byte) {
	t.Helper()
	iterated := readAll(t, log)
	require.Equal(t, len(want), len(iterated)) //nolint:testifylint // Len would print every record
	for i := range want {
		read, err := log.Read(uint64(i + 1))
		require.NoError(t, err)
		if !bytes.Equal(want[i], read) || !bytes.Equal(want[i], iterated[i]) {
			t.Fatalf("record %d: want %.40q, Read gave %.40q and Records %.40q", i+1, want[i], read, iterated[i])
		}
	}
}

// skipOutsideCI skips a test for want of something that CI must have.
func skipOutsideCI(t *testing.T, reason error) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(reason)
	}
	t.Skip(reason)
}

// needMethod skips the test if the temporary directory does not take direct I/O
// and method uses it.
func needMethod(t *testing.T, method walfile.Method) {
	t.Helper()
	if method != walfile.FsyncDirect && method != walfile.OpenDirect {
		return
	}
	if runtime.GOOS != "linux" {
		t.Skip("direct I/O is for Linux only")
	}
	file, err := vfs.Open(filepath.Join(t.TempDir(), "probe"), os.O_RDWR|os.O_CREATE|vfs.Direct, 0o600)
	if err != nil {
		skipOutsideCI(t, err)
	}
	require.NoError(t, file.Close())
}

// An interceptor runs before each system call, and fails it by returning an error.
type interceptor func(call string) error

// intercept puts the real files under dir behind before.
func intercept(t *testing.T, dir string, before interceptor) (stop func()) {
	stop = vfs.Mount(dir, interceptedFS{before})
	t.Cleanup(stop)
	return stop
}

func (before interceptor) do(call string, run func() error) error {
	if err := before(call); err != nil {
		return err
	}
	return run()
}

func intercepted[T any](before interceptor, call string, run func() (T, error)) (result T, err error) {
	if err := before(call); err != nil {
		return result, err
	}
	return run()
}

// interceptedFS and interceptedHandle embed nothing, so that a call added to the
// seam cannot pass unseen.
type interceptedFS struct{ before interceptor }

func (f interceptedFS) OpenFile(path string, flag int, mode fs.FileMode) (vfs.Handle, error) {
	call := "open"
	if flag&vfs.Direct != 0 {
		call = "open direct"
	}
	file, err := intercepted(f.before, call, func() (vfs.Handle, error) { return vfs.OS.OpenFile(path, flag, mode) })
	if err != nil {
		return nil, err
	}
	return interceptedHandle{file, f.before}, nil
}

func (f interceptedFS) Mkdir(path string, mode fs.FileMode) error {
	return f.before.do("mkdir", func() error { return vfs.OS.Mkdir(path, mode) })
}

func (f interceptedFS) Remove(path string) error {
	return f.before.do("remove", func() error { return vfs.OS.Remove(path) })
}

func (f interceptedFS) Rename(oldpath, newpath string) error {
	return f.before.do("rename", func() error { return vfs.OS.Rename(oldpath, newpath) })
}

func (f interceptedFS) RenameNoReplace(oldpath, newpath string) error {
	return f.before.do("renamenoreplace", func() error { return vfs.OS.RenameNoReplace(oldpath, newpath) })
}

func (f interceptedFS) ReadDir(path string) ([]string, error) {
	return intercepted(f.before, "readdir", func() ([]string, error) { return vfs.OS.ReadDir(path) })
}

func (f interceptedFS) Stat(path string) (fs.FileInfo, error) {
	return intercepted(f.before, "stat", func() (fs.FileInfo, error) { return vfs.OS.Stat(path) })
}

func (f interceptedFS) SyncDir(path string) error {
	return f.before.do("syncdir", func() error { return vfs.OS.SyncDir(path) })
}

type interceptedHandle struct {
	file   vfs.Handle
	before interceptor
}

func (h interceptedHandle) Pread(p []byte, off int64) (int, error) {
	return intercepted(h.before, "pread", func() (int, error) { return h.file.Pread(p, off) })
}

func (h interceptedHandle) Pwrite(p []byte, off int64) (int, error) {
	return intercepted(h.before, "pwrite", func() (int, error) { return h.file.Pwrite(p, off) })
}

func (h interceptedHandle) Pwritev(bufs [][]byte, off int64) (int, error) {
	return intercepted(h.before, "pwritev", func() (int, error) { return h.file.Pwritev(bufs, off) })
}

func (h interceptedHandle) Fsync() error {
	return h.before.do("fsync", h.file.Fsync)
}

func (h interceptedHandle) Fdatasync() error {
	return h.before.do("fdatasync", h.file.Fdatasync)
}

func (h interceptedHandle) Fallocate(off, n int64) error {
	return h.before.do("fallocate", func() error { return h.file.Fallocate(off, n) })
}

func (h interceptedHandle) Truncate(size int64) error {
	return h.before.do("truncate", func() error { return h.file.Truncate(size) })
}

func (h interceptedHandle) Stat() (fs.FileInfo, error) {
	return intercepted(h.before, "stat", h.file.Stat)
}

func (h interceptedHandle) Advise(off, n int64, advice vfs.Advice) error {
	return h.before.do("advise", func() error { return h.file.Advise(off, n, advice) })
}

func (h interceptedHandle) Uncached(off, n int64) ([]vfs.Span, error) {
	return intercepted(h.before, "mincore", func() ([]vfs.Span, error) { return h.file.Uncached(off, n) })
}

func (h interceptedHandle) SyncRange(off, n int64, wait bool) error {
	return h.before.do("syncrange", func() error { return h.file.SyncRange(off, n, wait) })
}

func (h interceptedHandle) DirectAlign() (int, error) {
	return intercepted(h.before, "directalign", h.file.DirectAlign)
}

func (h interceptedHandle) TryLock(exclusive bool) (bool, error) {
	return intercepted(h.before, "trylock", func() (bool, error) { return h.file.TryLock(exclusive) })
}

func (h interceptedHandle) Unlock() error {
	return h.before.do("unlock", h.file.Unlock)
}

func (h interceptedHandle) Locked() (bool, error) {
	return intercepted(h.before, "locked", h.file.Locked)
}

func (h interceptedHandle) Mmap(size int64, writable bool, native vfs.Mapper) (*vfs.View, error) {
	view, err := intercepted(h.before, "mmap", func() (*vfs.View, error) { return h.file.Mmap(size, writable, native) })
	if err != nil {
		return nil, err
	}
	msync := view.Msync
	view.Msync = func(off, n int64) error { return h.before.do("msync", func() error { return msync(off, n) }) }
	return view, nil
}

// Close releases the descriptor even when it fails, as close(2) does. It unlocks first, since
// the child of a parallel test, between fork and exec, would keep the lock of a failed Unlock.
func (h interceptedHandle) Close() error {
	return errors.Join(h.before("close"), h.file.Unlock(), h.file.Close())
}
