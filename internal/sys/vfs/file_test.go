package vfs_test

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/sys/vfs"
)

func open(t *testing.T, path string, flag int) *vfs.File {
	t.Helper()
	f, err := vfs.Open(path, flag, 0o600)
	require.NoError(t, err)
	t.Cleanup(func() { _ = f.Close() })
	return f
}

func create(t *testing.T, dir string) *vfs.File {
	t.Helper()
	return open(t, filepath.Join(dir, "file"), os.O_RDWR|os.O_CREATE)
}

// awkwardFS interrupts every other call, moves three bytes at a time, and is full at limit.
type awkwardFS struct {
	vfs.FS
	limit int64
}

type awkwardHandle struct {
	vfs.Handle
	limit int64
	calls int
}

func (a awkwardFS) OpenFile(path string, flag int, mode fs.FileMode) (vfs.Handle, error) {
	h, err := a.FS.OpenFile(path, flag, mode)
	return &awkwardHandle{Handle: h, limit: a.limit}, err
}

func (h *awkwardHandle) interrupts() bool {
	h.calls++
	return h.calls%2 == 1
}

func (h *awkwardHandle) Pread(p []byte, off int64) (int, error) {
	if h.interrupts() {
		return -1, syscall.EINTR
	}
	return h.Handle.Pread(p[:min(len(p), 3)], off)
}

func (h *awkwardHandle) Pwrite(p []byte, off int64) (int, error) {
	if h.interrupts() {
		return -1, syscall.EINTR
	}
	if off >= h.limit {
		return -1, syscall.ENOSPC
	}
	return h.Handle.Pwrite(p[:min(int64(len(p)), 3, h.limit-off)], off)
}

func (h *awkwardHandle) Pwritev(bufs [][]byte, off int64) (int, error) {
	return h.Pwrite(bytes.Join(bufs[:min(len(bufs), 4)], nil), off)
}

func (h *awkwardHandle) Fsync() error {
	if h.interrupts() {
		return syscall.EINTR
	}
	return h.Handle.Fsync()
}

func (h *awkwardHandle) Fallocate(_, _ int64) error { return syscall.EINVAL }

func pieces(n int) [][]byte {
	bufs := make([][]byte, n)
	for i := range bufs {
		bufs[i] = bytes.Repeat([]byte{byte(i)}, i%6)
	}
	return bufs
}

func TestReadsAndWritesAreWhole(t *testing.T) {
	for name, fsys := range map[string]vfs.FS{"os": vfs.OS, "awkward": awkwardFS{vfs.OS, math.MaxInt64}} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			defer vfs.Mount(dir, fsys)()
			f := create(t, dir)
			bufs := pieces(2*vfs.MaxGather + 7)
			want := append([]byte("a heading"), bytes.Join(bufs, nil)...)

			n, err := f.WriteAt(want[:9], 0)
			require.NoError(t, err)
			assert.Equal(t, 9, n)
			n, err = f.WriteGather(bufs, 9)
			require.NoError(t, err)
			assert.Equal(t, len(want)-9, n)
			assert.Equal(t, pieces(len(bufs)), bufs)
			assert.NoError(t, errors.Join(f.Sync(), f.Sync(), f.Datasync()))

			got := make([]byte, len(want)+1)
			n, err = f.ReadAt(got, 0)
			assert.Equal(t, io.EOF, err)
			assert.Equal(t, want, got[:n])
			_, err = f.ReadAt(got[:len(want)], 0)
			assert.NoError(t, err)
		})
	}
}

func TestErrorsKeepPathAndErrno(t *testing.T) {
	dir := t.TempDir()
	defer vfs.Mount(dir, awkwardFS{vfs.OS, 20})()
	f := create(t, dir)
	n, err := f.WriteGather(pieces(30), 0)
	assert.Equal(t, 20, n)
	assert.ErrorIs(t, err, syscall.ENOSPC)
	assert.ErrorContains(t, err, f.Name())
	assert.True(t, vfs.IsFull(err))
	assert.False(t, vfs.IsFull(syscall.EIO))
	assert.ErrorIs(t, f.Allocate(0, 10), errors.ErrUnsupported)
	assert.NotErrorIs(t, f.Allocate(-1, 10), errors.ErrUnsupported)
	_, err = f.WriteAt([]byte("xy"), math.MaxInt64)
	assert.ErrorIs(t, err, syscall.EINVAL)
}

func TestCloseRacesWithCalls(t *testing.T) {
	f := create(t, t.TempDir())
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			var err error
			for err == nil {
				_, err = f.WriteAt([]byte("x"), 0)
			}
			assert.ErrorIs(t, err, fs.ErrClosed)
		})
	}
	runtime.Gosched()
	require.NoError(t, f.Close())
	wg.Wait()
	assert.ErrorIs(t, f.Sync(), fs.ErrClosed)
	assert.ErrorIs(t, f.Close(), fs.ErrClosed)
}

func TestLocks(t *testing.T) {
	writer := create(t, t.TempDir())
	rival, reader := open(t, writer.Name(), os.O_RDWR), open(t, writer.Name(), os.O_RDONLY)
	answer := func(ok bool, err error) bool {
		require.NoError(t, err)
		return ok
	}
	assert.True(t, answer(writer.TryLock(true)))
	assert.False(t, answer(rival.TryLock(true)))
	assert.False(t, answer(reader.TryLock(false)))
	assert.True(t, answer(reader.Locked()))
	assert.False(t, answer(writer.Locked()), "its own lock")

	require.NoError(t, writer.Close())
	assert.True(t, answer(reader.TryLock(false)))
	assert.False(t, answer(rival.Locked()), "a shared lock")
	assert.False(t, answer(rival.TryLock(true)))
	require.NoError(t, reader.Unlock())
	assert.True(t, answer(rival.TryLock(true)))
}

func TestCheckRoom(t *testing.T) {
	f := create(t, t.TempDir())
	assert.NoError(t, f.CheckRoom(4096))
	assert.ErrorIs(t, f.CheckRoom(1<<62), syscall.ENOSPC)
}
