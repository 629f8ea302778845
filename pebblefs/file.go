package pebblefs

import (
	"errors"
	"io"
	"io/fs"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/pmemkit/pmem/walfile"
)

// slowThreshold is Pebble's own.
const slowThreshold = 5 * time.Second

// file is a WAL that is being written. A write is durable when it returns, so a sync only reports an earlier failure.
type file struct {
	dir    *directory
	name   string
	wal    *walfile.File
	length atomic.Int64
	closed atomic.Bool
}

func (f *file) Write(p []byte) (int, error) {
	n, err := f.WriteAt(p, f.length.Load())
	f.length.Add(int64(n))
	return n, err
}

func (f *file) WriteAt(p []byte, off int64) (int, error) {
	if f.closed.Load() { // the mapping may be another WAL's by now
		return 0, fs.ErrClosed
	}
	err := f.wal.GrowFor(off + int64(len(p)))
	if errors.Is(err, syscall.ENOSPC) && f.dir.dropSpare() {
		err = f.wal.GrowFor(off + int64(len(p)))
	}
	if err != nil {
		return 0, err
	}
	return f.wal.WriteAt(p, off)
}

func (f *file) Close() error {
	if f.closed.Swap(true) {
		return fs.ErrClosed
	}
	f.dir.untrack(f)
	return nil
}

func (f *file) Sync() error                             { return f.wal.Sync() }
func (f *file) SyncData() error                         { return f.wal.Sync() }
func (f *file) SyncTo(int64) (full bool, err error)     { return true, f.wal.Sync() }
func (f *file) Read([]byte) (int, error)                { return 0, errors.ErrUnsupported }
func (f *file) ReadAt(p []byte, off int64) (int, error) { return f.wal.ReadAt(p, off) }
func (f *file) Stat() (vfs.FileInfo, error)             { return f.dir.fs.Stat(f.name) }
func (f *file) Preallocate(_, _ int64) error            { return nil }
func (f *file) Prefetch(_, _ int64) error               { return nil }

// Fd turns off Pebble's own preallocation.
func (f *file) Fd() uintptr { return vfs.InvalidFd }

// prefix is the start of a file.
type prefix struct {
	vfs.File
	section *io.SectionReader
}

func (p *prefix) Read(b []byte) (int, error)              { return p.section.Read(b) }
func (p *prefix) ReadAt(b []byte, off int64) (int, error) { return p.section.ReadAt(b, off) }

// timed gives a file disk-health checks, as its writes pass by those of the inner file system.
func timed(f vfs.File, name string, onSlow func(vfs.DiskSlowInfo)) (vfs.File, error) {
	if onSlow == nil {
		return f, nil
	}
	checked, closer := vfs.WithDiskHealthChecks(oneFile{file: f}, slowThreshold, nil, onSlow)
	defer closer.Close() //nolint:errcheck // it stops a goroutine; the file has its own
	return checked.Create(name, walCategory)
}

// oneFile hands a file to Pebble's checks, which only wrap a file system.
type oneFile struct {
	vfs.FS
	file vfs.File
}

func (o oneFile) Create(string, vfs.DiskWriteCategory) (vfs.File, error) { return o.file, nil }
