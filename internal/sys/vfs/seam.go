// Package vfs is the seam between pmemkit and the operating system.
//
// Below the seam, [FS] and [Handle] have one method for each system call and no
// policy. Above it, [File] and the package's functions retry interrupted and short
// calls and name the path in errors. Tests [Mount] another FS to run the real code
// over storage that refuses, fails or loses power.
package vfs

import (
	"io/fs"
	"os"
)

// Flags for [Open], to combine with os.O_*.
const (
	// Direct bypasses the page cache. Alone it is not durable.
	Direct = 1 << 28
	// Dsync makes each write durable, as if Datasync followed it.
	Dsync = 1 << 29
	// Sync makes each write durable, as if Sync followed it.
	Sync = 1 << 30
)

// MaxGather is the most buffers that [Handle.Pwritev] is given (IOV_MAX).
const MaxGather = 1024

// FS is a file system. Its methods may return bare errnos, EINTR included.
type FS interface {
	// OpenFile opens a regular file or a DAX device, and refuses anything else.
	OpenFile(path string, flag int, mode fs.FileMode) (Handle, error)
	Mkdir(path string, mode fs.FileMode) error
	// Remove removes a file or an empty directory.
	Remove(path string) error
	Rename(oldpath, newpath string) error
	// RenameNoReplace fails with an error matching fs.ErrExist if newpath exists.
	RenameNoReplace(oldpath, newpath string) error
	// ReadDir returns the names in a directory, in any order.
	ReadDir(path string) ([]string, error)
	Stat(path string) (fs.FileInfo, error)
	SyncDir(path string) error
}

// Handle is an open file. Its methods may be called concurrently, though never
// during or after Close. They may return bare errnos, EINTR included, and reads and
// writes may be short. They do not keep a buffer once they have returned.
type Handle interface {
	// Pread returns 0 and either nil or io.EOF at the end of the file.
	Pread(p []byte, off int64) (int, error)
	Pwrite(p []byte, off int64) (int, error)
	Pwritev(bufs [][]byte, off int64) (int, error)
	Fsync() error
	Fdatasync() error
	// Fallocate reserves blocks and extends the file to cover them.
	Fallocate(off, n int64) error
	Truncate(size int64) error
	Stat() (fs.FileInfo, error)
	// Advise is posix_fadvise: n == 0 means up to the end of the file.
	Advise(off, n int64, advice Advice) error
	// Uncached returns, in order, the parts of a range that are not in the page cache, or fails if
	// it cannot tell. off is a multiple of the page size.
	Uncached(off, n int64) ([]Span, error)
	// SyncRange starts writeback and may wait for it. It makes nothing durable.
	SyncRange(off, n int64, wait bool) error
	// DirectAlign returns the alignment for direct I/O, or 0 if it is unknown.
	DirectAlign() (int, error)
	TryLock(exclusive bool) (bool, error)
	Unlock() error
	// Locked reports whether another open file holds an exclusive lock.
	Locked() (bool, error)
	// Mmap maps the first size bytes. The operating system's handle leaves that to
	// native; a simulated one ignores native and so decides its own medium. A size of
	// 0 only asks for the medium: the view then needs just IsPmem and Forced.
	Mmap(size int64, writable bool, native Mapper) (*View, error)
	Close() error
}

// Span is the bytes of a file from Start up to End.
type Span struct{ Start, End int64 }

// Advice tells the kernel how a range will be used.
type Advice int

// The kinds of advice.
const (
	DontNeed Advice = iota
	Random
	WillNeed
)

// Mapper maps a real file. It keeps the choice of back end out of this package.
type Mapper func(f *os.File, size int64, writable bool) (*View, error)

// View is a mapped file. It outlives the handle that made it.
type View struct {
	Data []byte
	// IsPmem says that a flush and a fence make stores durable.
	IsPmem bool
	// Forced says to flush and fence as on pmem, although that is not durable.
	Forced bool
	// Cached says that a Forced view is the page cache of a disk, which Msync reaches.
	Cached bool
	// Msync writes back the pages that cover a range, which need not be aligned.
	Msync func(off, n int64) error
	Unmap func() error
	// Prefault populates a range for writing. It may be nil.
	Prefault func(off, n int64) error
	// Hooks is nil for a real mapping.
	Hooks *Hooks
}

// Hooks follow the CPU's stores and cache instructions in a simulated mapping; a
// simulator sees msync through [View.Msync]. They take offsets, so that no caller's
// slice escapes to the heap. Only Storing and Copied may be nil.
type Hooks struct {
	// Stored follows the stores of a durable write, before its flush or msync.
	Stored func(off, n int64)
	// Flush starts to write back the cache lines that cover a range.
	Flush func(off, n int64)
	// Fence waits for the flushes that the calling goroutine started, in any mapping.
	Fence func()
	// Storing precedes a store, and may hold the goroutine back.
	Storing func()
	// Copied follows stores that are left for a later call to make durable.
	Copied func(off, n int64)
}
