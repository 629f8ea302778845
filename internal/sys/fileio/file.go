// Package fileio writes a preallocated file and makes it durable, by any of
// the eight sync methods. Package walfile is its public face.
package fileio

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"sync/atomic"

	"github.com/pmemkit/pmem/internal/sys/mapping"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

var (
	errReadOnly       = fmt.Errorf("the file is open read-only: %w", fs.ErrPermission)
	errNegativeOffset = fmt.Errorf("the offset is negative: %w", fs.ErrInvalid)
)

// File is an open file and its method. It is safe for concurrent use. Under
// direct I/O it must be the file's only writer, as it remembers blocks.
type File struct {
	name      atomic.Pointer[string]
	dir       *vfs.Dir
	method    Method
	medium    mapping.Medium
	readOnly  bool
	evicts    bool
	tunes     bool
	grows     bool
	populates bool

	handle  *vfs.File
	mapping *mapping.Mapping // under the mapped methods
	blocks  *blockIO         // under the direct methods

	failure    atomic.Pointer[error]
	sharedSize atomic.Int64 // size, for Size, which takes no lock

	// The locks are taken in this order.

	growMu sync.Mutex // held throughout Grow and Close

	life   sync.RWMutex // shared by every call, so that Close and a change of size wait for them
	closed bool
	size   int64

	blocksMu sync.Mutex // serialises direct writes

	// The kernel reports a write-back error once, to whichever call asks first.
	// So the calls that ask take turns, and note a failure before the next begins.
	syncMu sync.Mutex
	cached extent // durable, and maybe still in the page cache

	dirtyMu sync.Mutex
	dirty   extent // written since the last Sync began
}

// Method returns the method in use, never Auto.
func (f *File) Method() Method { return f.method }

// Medium returns what the file is stored on.
func (f *File) Medium() mapping.Medium { return f.medium }

// Size returns the file's size.
func (f *File) Size() int64 { return f.sharedSize.Load() }

// Name returns the path that errors name.
func (f *File) Name() string { return *f.name.Load() }

// SetName changes the path that errors name, after a rename.
func (f *File) SetName(path string) { f.name.Store(&path) }

// Handle returns the descriptor, for locks and allocation. Sync does not cover
// writes made through it.
func (f *File) Handle() *vfs.File { return f.handle }

// Mapping returns the file's mapping under PmemDrain, and nil under any other
// method. It is valid until Close or Grow.
func (f *File) Mapping() *mapping.Mapping {
	if f.method != PmemDrain {
		return nil
	}
	return f.mapping
}

// ReadAt implements io.ReaderAt. It works after a write or sync has failed.
func (f *File) ReadAt(p []byte, off int64) (int, error) {
	f.life.RLock()
	defer f.life.RUnlock()
	switch {
	case f.closed:
		return 0, f.pathError("read", fs.ErrClosed)
	case off < 0:
		return 0, f.pathError("read", errNegativeOffset)
	case len(p) == 0:
		return 0, nil
	case off >= f.size:
		return 0, io.EOF
	}
	n, err := f.read(p[:min(int64(len(p)), f.size-off)], off)
	switch {
	case errors.Is(err, io.EOF):
		return n, f.pathError("read", errShrunk)
	case err != nil:
		return n, f.pathError("read", err)
	case n < len(p):
		return n, io.EOF
	}
	return n, nil
}

func (f *File) read(p []byte, off int64) (int, error) {
	switch {
	case f.blocks != nil:
		return f.blocks.read(p, off)
	case f.mapping != nil:
		if err := f.mapping.ReadAt(p, off); err != nil {
			return 0, err
		}
		return len(p), nil
	default:
		return f.handle.ReadAt(p, off)
	}
}

// Close waits for the calls in progress and releases the file. It does not sync.
func (f *File) Close() error {
	f.growMu.Lock()
	defer f.growMu.Unlock()
	f.life.Lock()
	defer f.life.Unlock()
	if f.closed {
		return f.pathError("close", fs.ErrClosed)
	}
	f.closed = true
	f.dropFolios(f.cached.start, f.cached.end)
	return f.pathError("close", f.release())
}

func (f *File) release() error {
	var err error
	if f.mapping != nil {
		err = f.mapping.Close()
	}
	if f.blocks != nil && f.blocks.ragged != nil {
		err = errors.Join(err, f.blocks.ragged.Close())
	}
	if f.handle != nil {
		err = errors.Join(err, f.handle.Close())
	}
	return err
}

func (f *File) onPmem() bool { return f.medium != mapping.File }

// checkRange reports why [off, off+n) cannot be used. The caller holds life.
func (f *File) checkRange(off, n int64) error {
	if f.closed {
		return fs.ErrClosed
	}
	if off < 0 || n < 0 || n > f.size-off {
		return fmt.Errorf("%d bytes at offset %d do not fit in the file's %d bytes: %w", n, off, f.size, fs.ErrInvalid)
	}
	return nil
}

// pathError names the file's current path in err, which may be nil.
func (f *File) pathError(op string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: f.Name(), Err: cause(err)}
}
