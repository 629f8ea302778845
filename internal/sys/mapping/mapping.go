// Package mapping reads and durably writes a mapped file, on any medium and with
// either back end, and turns a fault in the mapping into an error.
//
// It maps, copies and flushes through package raw. The exceptions are WriteFrame, the
// C fault guard and the mappings that raw cannot make; each says why.
//
// It does no locking and no bounds checking: callers stay inside the mapping, and
// don't race Close.
package mapping

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"github.com/pmemkit/pmem/internal/sys/dax"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/raw"
)

// MaxSize is the most that Map takes.
const MaxSize = dax.MaxSize

// Medium says how stores to a mapping become durable.
type Medium int

// The media, with the values of pmem.Medium.
const (
	File   Medium = iota // by msync
	Pmem                 // by a cache flush and a fence
	Forced               // as on Pmem, which it is not (see WhyForced), and on a disk then by msync
)

// MediumNames has the name of each Medium.
var MediumNames = []string{File: "file", Pmem: "pmem", Forced: "forced"}

// Valid reports whether m is one of the media.
func (m Medium) Valid() bool { return m >= 0 && int(m) < len(MediumNames) }

// String returns the medium's name.
func (m Medium) String() string {
	if !m.Valid() {
		return fmt.Sprintf("Medium(%d)", int(m))
	}
	return MediumNames[m]
}

// ErrNotPmem is pmem.ErrNotPmem.
var ErrNotPmem = errors.New("not persistent memory")

// Mapping is a mapped file.
type Mapping struct {
	data     []byte
	medium   Medium
	writable bool
	streams  bool       // writable, and made durable by flushes
	msyncs   bool       // a durable write ends in msync
	hooks    *vfs.Hooks // nil unless simulated
	view     *vfs.View  // nil once closed
	path     string
}

// Map maps the first size bytes of f, which may then be closed or renamed.
func Map(f *vfs.File, size int64, writable bool) (*Mapping, error) {
	if size <= 0 || size > MaxSize {
		err := fmt.Errorf("cannot map %d bytes: %w", size, syscall.EINVAL)
		return nil, &fs.PathError{Op: "mmap", Path: f.Name(), Err: err}
	}
	view, err := f.Mmap(size, writable, mapNative)
	if err != nil {
		return nil, err
	}
	medium := mediumOf(view)
	return &Mapping{
		data:     view.Data[:size:size],
		medium:   medium,
		writable: writable,
		streams:  writable && medium != File,
		msyncs:   medium == File || view.Cached,
		hooks:    view.Hooks,
		view:     view,
		path:     f.Name(),
	}, nil
}

// Probe returns the medium that Map would report for f, which may be empty.
func Probe(f *vfs.File) (Medium, error) {
	view, err := f.Mmap(0, false, mapNative)
	if err != nil {
		return File, err
	}
	return mediumOf(view), nil
}

func mediumOf(view *vfs.View) Medium {
	switch {
	case view.IsPmem:
		return Pmem
	case view.Forced:
		return Forced
	}
	return File
}

// Medium returns the mapping's medium.
func (m *Mapping) Medium() Medium { return m.medium }

// Msyncs reports whether a durable write ends in msync, as it does on a File and on forced pmem on a disk. The kernel
// reports a failed write-back to only one of the calls that overlap it, and never again.
func (m *Mapping) Msyncs() bool { return m.msyncs }

// Bytes returns the mapping itself, unguarded, until Close.
func (m *Mapping) Bytes() []byte { return m.data }

// Prefault makes a range writable without page faults, where the system can.
func (m *Mapping) Prefault(off, n int64) error {
	if m.view.Prefault == nil || n == 0 {
		return nil
	}
	if err := m.view.Prefault(off, n); err != nil || !m.streams {
		return m.pathError("prefault", err)
	}
	return m.touch(off, n)
}

// Close unmaps the file. It makes nothing durable.
func (m *Mapping) Close() error {
	view := m.view
	if view == nil {
		return m.pathError("munmap", fs.ErrClosed)
	}
	m.view, m.data = nil, nil
	return m.pathError("munmap", view.Unmap())
}

func (m *Mapping) pathError(op string, err error) error {
	if err == nil {
		return nil
	}
	// The back end knows the file by another name, or says the same one again.
	switch outer := err.(type) { //nolint:errorlint // only the outermost layer is redundant
	case *fs.PathError:
		err = outer.Err
	case *raw.Error:
		err = outer.Errno
	}
	return &fs.PathError{Op: op, Path: m.path, Err: err}
}
