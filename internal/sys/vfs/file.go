package vfs

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"sync"
	"sync/atomic"
	"syscall"
)

// defaultDirectAlign suits every common device.
const defaultDirectAlign = 4096

// File is an open file, safe for concurrent use. Its errors are *fs.PathError, and
// match fs.ErrClosed after Close.
type File struct {
	name        string
	dir         *Dir // counts its barriers; may be nil
	direct      bool
	syncsWrites bool
	locked      atomic.Bool // a lock was taken at some time

	mu     sync.RWMutex // read-held across each call, so that Close cannot free a descriptor in use
	handle Handle       // nil once closed
}

// Open is [Dir.Open] by path alone.
func Open(path string, flag int, mode fs.FileMode) (*File, error) {
	return byPath.Open(path, flag, mode)
}

// Open opens a regular file or a DAX device. flag combines os.O_* with [Direct],
// [Dsync] and [Sync]. Direct matches errors.ErrUnsupported on systems other than Linux.
func (d *Dir) Open(path string, flag int, mode fs.FileMode) (*File, error) {
	f := &File{name: path, dir: d, direct: flag&Direct != 0, syncsWrites: flag&(Dsync|Sync) != 0}
	err := retryOpening(func() (err error) {
		f.handle, err = d.fsys(path).OpenFile(path, flag, mode)
		return err
	})
	if err != nil {
		return nil, pathError("open", path, err)
	}
	return f, nil
}

// Name returns the path that the file was opened by.
func (f *File) Name() string { return f.name }

// do runs one call on the open handle, again if a signal interrupts it.
func (f *File) do(op string, call func(Handle) error) error {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if f.handle == nil {
		return pathError(op, f.name, fs.ErrClosed)
	}
	return pathError(op, f.name, retry(func() error { return call(f.handle) }))
}

// doRange is do for a call on a range, which it checks first.
func (f *File) doRange(op string, off, n int64, call func(Handle) error) error {
	if err := checkRange(off, n); err != nil {
		return pathError(op, f.name, err)
	}
	return f.do(op, call)
}

func checkRange(off, n int64) error {
	if off < 0 || n < 0 || n > math.MaxInt64-off {
		return fmt.Errorf("%d bytes at offset %d: %w", n, off, syscall.EINVAL)
	}
	return nil
}

// Sync makes the file's data and metadata durable.
func (f *File) Sync() error {
	f.dir.CountSync()
	return f.do("fsync", Handle.Fsync)
}

// Datasync makes the file's data durable, with the metadata needed to read it.
func (f *File) Datasync() error {
	f.dir.CountSync()
	return f.do("fdatasync", Handle.Fdatasync)
}

// Allocate reserves blocks for a range and extends the file to cover it. The error
// matches errors.ErrUnsupported where the file system cannot.
func (f *File) Allocate(off, n int64) error {
	return f.doRange("fallocate", off, n, func(h Handle) error {
		if n == 0 {
			return nil
		}
		err := h.Fallocate(off, n)
		if errors.Is(err, syscall.EINVAL) { // the range is valid, so the file system lacks the call
			return fmt.Errorf("%w (%w)", errors.ErrUnsupported, err)
		}
		return err
	})
}

// Truncate sets the file's size.
func (f *File) Truncate(size int64) error {
	return f.doRange("truncate", 0, size, func(h Handle) error { return h.Truncate(size) })
}

// Stat describes the file.
func (f *File) Stat() (info fs.FileInfo, err error) {
	err = f.do("stat", func(h Handle) error {
		info, err = h.Stat()
		return err
	})
	return info, err
}

// Links returns how many names the file has, or 0 if it cannot tell.
func (f *File) Links() uint64 {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if f.handle == nil {
		return 0
	}
	if links, ok := quickLinks(f.handle); ok {
		return links
	}
	info, err := f.handle.Stat()
	if err != nil {
		return 0
	}
	return Identify(info).Links
}

// Size returns the length of the file, or the capacity of a DAX device.
func (f *File) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	size, err := sizeOf(info)
	return size, pathError("stat", f.name, err)
}

// DropCache forgets the clean, unmapped pages of a range. Here and in the other
// hints, n == 0 means up to the end of the file.
func (f *File) DropCache(off, n int64) error { return f.advise(off, n, DontNeed) }

// Uncached is [Handle.Uncached].
func (f *File) Uncached(off, n int64) (spans []Span, err error) {
	err = f.doRange("mincore", off, n, func(h Handle) error {
		spans, err = h.Uncached(off, n)
		return err
	})
	return spans, err
}

// AdviseRandom turns readahead off.
func (f *File) AdviseRandom() error { return f.advise(0, 0, Random) }

// Prefetch starts to read a range into the page cache.
func (f *File) Prefetch(off, n int64) error { return f.advise(off, n, WillNeed) }

func (f *File) advise(off, n int64, advice Advice) error {
	return f.doRange("fadvise", off, n, func(h Handle) error { return h.Advise(off, n, advice) })
}

// StartWriteback starts to write a range's dirty pages. It makes nothing durable.
func (f *File) StartWriteback(off, n int64) error { return f.syncRange(off, n, false) }

// AwaitWriteback writes a range's dirty pages and waits. It makes nothing durable,
// but its error counts as a failed sync: a later Sync may not report it again.
func (f *File) AwaitWriteback(off, n int64) error { return f.syncRange(off, n, true) }

func (f *File) syncRange(off, n int64, wait bool) error {
	return f.doRange("sync_file_range", off, n, func(h Handle) error { return h.SyncRange(off, n, wait) })
}

// DirectAlign returns the alignment that direct I/O needs of memory, offsets and
// lengths alike, or 4096 if the file system doesn't say. The error matches
// errors.ErrUnsupported if it says that the file has no direct I/O.
func (f *File) DirectAlign() (align int, err error) {
	err = f.do("statx", func(h Handle) error {
		align, err = h.DirectAlign()
		return err
	})
	if err == nil && align <= 0 {
		align = defaultDirectAlign
	}
	return align, err
}

// TryLock locks the whole file without waiting, and reports whether it could. The
// lock belongs to this File, so it also excludes others in the same process. An
// exclusive lock needs a file open for writing, a shared one for reading.
func (f *File) TryLock(exclusive bool) (ok bool, err error) {
	err = f.do("lock", func(h Handle) error {
		if ok, err = h.TryLock(exclusive); ok {
			f.locked.Store(true)
		}
		return err
	})
	return ok, err
}

// Unlock releases the lock, if there is one.
func (f *File) Unlock() error { return f.do("unlock", Handle.Unlock) }

// Locked reports whether another open file holds an exclusive lock. On systems other
// than Linux it finds out by holding a shared lock for an instant.
func (f *File) Locked() (locked bool, err error) {
	err = f.do("lock", func(h Handle) error {
		locked, err = h.Locked()
		return err
	})
	return locked, err
}

// Mmap is [Handle.Mmap]. Package mapping is the way to use it.
func (f *File) Mmap(size int64, writable bool, native Mapper) (view *View, err error) {
	err = f.doRange("mmap", 0, size, func(h Handle) error {
		view, err = h.Mmap(size, writable, native)
		return err
	})
	return view, err
}

// Close waits for calls in progress, releases the lock and closes the file.
func (f *File) Close() error {
	f.mu.Lock()
	return f.closeAndUnlock()
}

// Discard is Close for a file that was only read. If a call is in progress, it leaves the wait to another goroutine.
func (f *File) Discard() {
	if f.mu.TryLock() {
		_ = f.closeAndUnlock()
		return
	}
	go f.Close() //nolint:errcheck // nothing can be lost
}

func (f *File) closeAndUnlock() error {
	defer f.mu.Unlock()
	h := f.handle
	if h == nil {
		return pathError("close", f.name, fs.ErrClosed)
	}
	f.handle = nil
	var unlockErr error
	if f.locked.Load() {
		// A mapping, or a child between fork and exec, would keep the lock alive.
		unlockErr = retry(h.Unlock)
	}
	// An interrupted close has freed the descriptor, so it must not be repeated.
	if err := h.Close(); err != nil && !interrupted(err) {
		return pathError("close", f.name, err)
	}
	return pathError("unlock", f.name, unlockErr)
}
