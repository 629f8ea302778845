// Package spyfs lets a test watch the system calls in a directory, and fail them.
package spyfs

import (
	"io/fs"
	"slices"
	"sync"
	"testing"

	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// Call is one system call.
type Call struct {
	Op     string // open, rename, syncdir, read, write, fsync, fdatasync, fallocate, mmap, msync, drop or close
	Path   string
	Flag   int // what the file was opened with
	Off, N int64
}

// FS is the operating system's file system, watched.
type FS struct {
	vfs.FS
	mu     sync.Mutex
	calls  []Call
	before func(Call) error
}

// Mount watches dir until the test ends.
func Mount(t testing.TB, dir string) *FS {
	s := &FS{FS: vfs.OS}
	t.Cleanup(vfs.Mount(dir, s))
	return s
}

// Before has hook run before each call. If it returns an error, the call fails with that.
func (s *FS) Before(hook func(Call) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.before = hook
}

// Fail makes every call of the given kinds fail with err.
func (s *FS) Fail(err error, ops ...string) {
	s.Before(func(c Call) error {
		if slices.Contains(ops, c.Op) {
			return err
		}
		return nil
	})
}

// Take returns and forgets the calls so far; only those of the given kinds, if any.
func (s *FS) Take(ops ...string) []Call {
	s.mu.Lock()
	defer s.mu.Unlock()
	calls := s.calls
	s.calls = nil
	return slices.DeleteFunc(calls, func(c Call) bool { return len(ops) > 0 && !slices.Contains(ops, c.Op) })
}

// TakeOps is Take, but returns only each call's kind.
func (s *FS) TakeOps(ops ...string) []string {
	var names []string
	for _, c := range s.Take(ops...) {
		names = append(names, c.Op)
	}
	return names
}

func (s *FS) run(c Call, call func() error) error {
	s.mu.Lock()
	s.calls = append(s.calls, c)
	hook := s.before
	s.mu.Unlock()
	if hook != nil {
		if err := hook(c); err != nil {
			return err
		}
	}
	return call()
}

// OpenFile implements vfs.FS.
func (s *FS) OpenFile(path string, flag int, mode fs.FileMode) (vfs.Handle, error) {
	h := &handle{spy: s, path: path, flag: flag}
	err := h.run("open", 0, 0, func() (err error) {
		h.Handle, err = s.FS.OpenFile(path, flag, mode)
		return err
	})
	if err != nil {
		return nil, err
	}
	return h, nil
}

// Rename implements vfs.FS.
func (s *FS) Rename(oldpath, newpath string) error {
	return s.run(Call{Op: "rename", Path: newpath}, func() error { return s.FS.Rename(oldpath, newpath) })
}

// RenameNoReplace implements vfs.FS.
func (s *FS) RenameNoReplace(oldpath, newpath string) error {
	return s.run(Call{Op: "rename", Path: newpath}, func() error { return s.FS.RenameNoReplace(oldpath, newpath) })
}

// SyncDir implements vfs.FS.
func (s *FS) SyncDir(path string) error {
	return s.run(Call{Op: "syncdir", Path: path}, func() error { return s.FS.SyncDir(path) })
}

type handle struct {
	vfs.Handle
	spy  *FS
	path string
	flag int
}

func (h *handle) run(op string, off, n int64, call func() error) error {
	return h.spy.run(Call{op, h.path, h.flag, off, n}, call)
}

func (h *handle) transfer(op string, off int64, size int, call func() (int, error)) (n int, err error) {
	err = h.run(op, off, int64(size), func() error {
		n, err = call()
		return err
	})
	return n, err
}

func (h *handle) Pread(p []byte, off int64) (int, error) {
	return h.transfer("read", off, len(p), func() (int, error) { return h.Handle.Pread(p, off) })
}

func (h *handle) Pwrite(p []byte, off int64) (int, error) {
	return h.transfer("write", off, len(p), func() (int, error) { return h.Handle.Pwrite(p, off) })
}

func (h *handle) Pwritev(bufs [][]byte, off int64) (int, error) {
	return h.transfer("write", off, len(slices.Concat(bufs...)), func() (int, error) { return h.Handle.Pwritev(bufs, off) })
}

func (h *handle) Fsync() error     { return h.run("fsync", 0, 0, h.Handle.Fsync) }
func (h *handle) Fdatasync() error { return h.run("fdatasync", 0, 0, h.Handle.Fdatasync) }
func (h *handle) Close() error     { return h.run("close", 0, 0, h.Handle.Close) }

func (h *handle) Fallocate(off, n int64) error {
	return h.run("fallocate", off, n, func() error { return h.Handle.Fallocate(off, n) })
}

func (h *handle) Advise(off, n int64, advice vfs.Advice) error {
	if advice != vfs.DontNeed {
		return h.Handle.Advise(off, n, advice)
	}
	return h.run("drop", off, n, func() error { return h.Handle.Advise(off, n, advice) })
}

func (h *handle) Mmap(size int64, writable bool, native vfs.Mapper) (view *vfs.View, err error) {
	err = h.run("mmap", 0, size, func() error {
		view, err = h.Handle.Mmap(size, writable, native)
		return err
	})
	if err != nil {
		return nil, err
	}
	msync := view.Msync
	view.Msync = func(off, n int64) error {
		return h.run("msync", off, n, func() error { return msync(off, n) })
	}
	return view, nil
}
