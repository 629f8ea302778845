package spyfs

import (
	"errors"
	"io/fs"

	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// hookedFS is the operating system's file system behind a hook. It and handle embed
// nothing, so that a call added to the seam cannot pass unseen.
type hookedFS struct {
	hook callHook
	base vfs.FS
}

func (f hookedFS) Over(base vfs.FS) vfs.FS { return hookedFS{f.hook, base} }

type callHook func(Call) error

func (hook callHook) run(c Call, call func() error) error {
	if err := hook(c); err != nil {
		return err
	}
	return call()
}

func result[T any](hook callHook, c Call, call func() (T, error)) (none T, err error) {
	if err := hook(c); err != nil {
		return none, err
	}
	return call()
}

func (f hookedFS) OpenFile(path string, flag int, mode fs.FileMode) (vfs.Handle, error) {
	file, err := result(f.hook, Call{Op: "open", Path: path, Flag: flag}, func() (vfs.Handle, error) { return f.base.OpenFile(path, flag, mode) })
	if err != nil {
		return nil, err
	}
	return &handle{file, f.hook, path, flag}, nil
}

func (f hookedFS) Mkdir(path string, mode fs.FileMode) error {
	return f.hook.run(Call{Op: "mkdir", Path: path}, func() error { return f.base.Mkdir(path, mode) })
}

func (f hookedFS) Remove(path string) error {
	return f.hook.run(Call{Op: "remove", Path: path}, func() error { return f.base.Remove(path) })
}

func (f hookedFS) Rename(old, path string) error {
	return f.hook.run(Call{Op: "rename", Path: path}, func() error { return f.base.Rename(old, path) })
}

func (f hookedFS) RenameNoReplace(old, path string) error {
	return f.hook.run(Call{Op: "rename", Path: path}, func() error { return f.base.RenameNoReplace(old, path) })
}

func (f hookedFS) ReadDir(path string) ([]string, error) {
	return result(f.hook, Call{Op: "readdir", Path: path}, func() ([]string, error) { return f.base.ReadDir(path) })
}

func (f hookedFS) Stat(path string) (fs.FileInfo, error) {
	return result(f.hook, Call{Op: "stat", Path: path}, func() (fs.FileInfo, error) { return f.base.Stat(path) })
}

func (f hookedFS) SyncDir(path string) error {
	return f.hook.run(Call{Op: "syncdir", Path: path}, func() error { return f.base.SyncDir(path) })
}

type handle struct {
	file vfs.Handle
	hook callHook
	path string
	flag int
}

func (h *handle) call(op string, off, n int64) Call { return Call{op, h.path, h.flag, off, n} }

func (h *handle) Pread(p []byte, off int64) (int, error) {
	return result(h.hook, h.call("read", off, int64(len(p))), func() (int, error) { return h.file.Pread(p, off) })
}

func (h *handle) Pwrite(p []byte, off int64) (int, error) {
	return result(h.hook, h.call("write", off, int64(len(p))), func() (int, error) { return h.file.Pwrite(p, off) })
}

func (h *handle) Pwritev(bufs [][]byte, off int64) (int, error) {
	var size int64
	for _, buf := range bufs {
		size += int64(len(buf))
	}
	return result(h.hook, h.call("write", off, size), func() (int, error) { return h.file.Pwritev(bufs, off) })
}

func (h *handle) Fsync() error {
	return h.hook.run(h.call("fsync", 0, 0), h.file.Fsync)
}

func (h *handle) Fdatasync() error {
	return h.hook.run(h.call("fdatasync", 0, 0), h.file.Fdatasync)
}

func (h *handle) Fallocate(off, n int64) error {
	return h.hook.run(h.call("fallocate", off, n), func() error { return h.file.Fallocate(off, n) })
}

func (h *handle) Truncate(size int64) error {
	return h.hook.run(h.call("truncate", 0, size), func() error { return h.file.Truncate(size) })
}

func (h *handle) Stat() (fs.FileInfo, error) {
	return result(h.hook, h.call("stat", 0, 0), h.file.Stat)
}

func (h *handle) Uncached(off, n int64) ([]vfs.Span, error) {
	return result(h.hook, h.call("mincore", off, n), func() ([]vfs.Span, error) { return h.file.Uncached(off, n) })
}

func (h *handle) SyncRange(off, n int64, wait bool) error {
	return h.hook.run(h.call("syncrange", off, n), func() error { return h.file.SyncRange(off, n, wait) })
}

func (h *handle) DirectAlign() (int, error) {
	return result(h.hook, h.call("directalign", 0, 0), h.file.DirectAlign)
}

func (h *handle) TryLock(exclusive bool) (bool, error) {
	return result(h.hook, h.call("trylock", 0, 0), func() (bool, error) { return h.file.TryLock(exclusive) })
}

func (h *handle) Unlock() error {
	return h.hook.run(h.call("unlock", 0, 0), h.file.Unlock)
}

func (h *handle) Locked() (bool, error) {
	return result(h.hook, h.call("locked", 0, 0), h.file.Locked)
}

func (h *handle) Advise(off, n int64, advice vfs.Advice) error {
	op := "advise"
	if advice == vfs.DontNeed {
		op = "drop"
	}
	return h.hook.run(h.call(op, off, n), func() error { return h.file.Advise(off, n, advice) })
}

func (h *handle) Mmap(size int64, writable bool, native vfs.Mapper) (*vfs.View, error) {
	view, err := result(h.hook, h.call("mmap", 0, size), func() (*vfs.View, error) { return h.file.Mmap(size, writable, native) })
	if err != nil {
		return nil, err
	}
	msync := view.Msync
	view.Msync = func(off, n int64) error {
		return h.hook.run(h.call("msync", off, n), func() error { return msync(off, n) })
	}
	return view, nil
}

// Close releases the descriptor even when it fails, as close(2) does. It unlocks first, since
// the child of a parallel test, between fork and exec, would keep the lock of a failed Unlock.
func (h *handle) Close() error {
	err := h.hook(h.call("close", 0, 0))
	_ = h.file.Unlock() // most files hold no lock
	return errors.Join(err, h.file.Close())
}
