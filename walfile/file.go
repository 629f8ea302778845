// Package walfile is one preallocated write-ahead log file, made durable by any
// of eight sync methods. The file has exactly the size asked for and no header:
// it is for engines that bring their own format. Package wal is a whole log.
//
// Write, then call Sync; the same code is right under every method. Errors name
// the path and keep the errno for errors.Is.
package walfile

import (
	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/internal/sys/fileio"
)

// File is an open WAL file. It is safe for concurrent use. Under direct I/O it
// is the file's only writer; see [ErrLocked].
//
// A write or Sync that fails in the storage is final: every later one returns
// that cause, and reads still work. Reopen the file and write again whatever had
// not been synced. After Close, calls match fs.ErrClosed.
type File struct{ file *fileio.File }

// WriteAt writes p at any offset, and keeps the bytes around it. They are
// durable once Sync returns. A write that does not fit in the file changes
// nothing and matches fs.ErrInvalid; one to a read-only File matches
// fs.ErrPermission.
func (f *File) WriteAt(p []byte, off int64) (int, error) { return f.file.WriteAt(p, off) }

// WriteGather is WriteAt for several slices, back to back. It takes one system
// call or one barrier; direct I/O takes one call for every 4 MiB.
func (f *File) WriteGather(bufs [][]byte, off int64) (int, error) {
	return f.file.WriteGather(bufs, off)
}

// Sync makes durable all earlier writes to f, by any goroutine. It makes no
// system call if they already are, so concurrent callers share one.
func (f *File) Sync() error { return f.file.Sync() }

// ReadAt implements io.ReaderAt. It sees earlier writes, synced or not.
func (f *File) ReadAt(p []byte, off int64) (int, error) { return f.file.ReadAt(p, off) }

// DropCache asks the system to forget the clean cached pages of the n bytes at
// off, which must lie in the file. It never costs data.
func (f *File) DropCache(off, n int64) error { return f.file.DropCache(off, n) }

// Method returns the method in use, never Auto.
func (f *File) Method() Method { return Method(f.file.Method()) }

// Medium returns what the file is stored on.
func (f *File) Medium() pmem.Medium { return pmem.Medium(f.file.Medium()) }

// Size returns the file's size, which only Grow changes.
func (f *File) Size() int64 { return f.file.Size() }

// Close waits for the calls in progress and releases the file. It does not sync.
func (f *File) Close() error { return f.file.Close() }
