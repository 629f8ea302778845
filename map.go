// Package pmem maps a file into memory and writes to it durably: with cache flushes on
// persistent memory, and with msync on any other storage.
//
// [Map] returns a [Region], whose methods check bounds and return an error where a
// bare mapping would raise SIGBUS. The default build is pure Go; the libpmem build
// tag has PMDK do the work instead. The files are the same under both.
//
// [Inspect] says what a path is stored on, and how healthy that is.
//
// PMEM_IS_PMEM_FORCE=1 in the environment has every file treated as persistent
// memory, which is for tests: see [MediumForced]. With 0, none is.
//
// For a write-ahead log see package wal, and for one preallocated file with a choice
// of sync method, package walfile. For libpmem's own calls, see package raw.
package pmem

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/pmemkit/pmem/internal/sys/mapping"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// Backend names the code that maps, copies and flushes: "go", or "libpmem" under
// that build tag. Package raw's Backend calls the first "fallback".
const Backend = mapping.Backend

// ErrNotPmem is matched by the error of a call that required persistent memory and
// found another medium.
var ErrNotPmem = mapping.ErrNotPmem

// Options adjust [Map]. The zero value, or nil, maps an existing file for writing.
type Options struct {
	// Size, if positive, creates the file or grows it to this many bytes, with zeros.
	// A longer file keeps its length, and all of it is mapped.
	Size int64
	// Mode is a new file's permissions, before the umask. The default is 0600.
	Mode fs.FileMode
	// Excl fails with fs.ErrExist if the file exists. It needs a Size.
	Excl bool
	// ReadOnly changes nothing: the file must exist and have at least Size bytes, and
	// writes fail with fs.ErrPermission.
	ReadOnly bool
	// RequirePmem fails with [ErrNotPmem] unless the medium is [MediumPmem].
	RequirePmem bool
}

// Map maps the whole of a file or DAX device.
//
// With a Size, the file's blocks are allocated, and its length and name are durable,
// before Map returns. If Map fails, it removes a file that it created and restores
// the length of one that it grew. A Region holds no lock on its file.
func Map(path string, opts *Options) (*Region, error) {
	opts = cmp.Or(opts, &Options{})
	if err := opts.check(); err != nil {
		return nil, opError("map", path, err)
	}
	f, created, err := openFile(path, opts)
	if err != nil {
		return nil, packageError(err)
	}
	m, err := mapFile(f, opts)
	if err != nil && created {
		// Before Close unlocks it, so that a Map that waits to grow it sees it gone.
		err = errors.Join(err, vfs.Remove(path))
	}
	_ = f.Close() // whatever was written through it has been synced or undone
	if err != nil {
		return nil, packageError(err)
	}
	return &Region{
		path:     path,
		size:     int64(len(m.Bytes())),
		medium:   Medium(m.Medium()),
		readOnly: opts.ReadOnly,
		msyncs:   m.Msyncs(),
		mapping:  m,
	}, nil
}

func (o *Options) check() error {
	switch {
	case o.Size < 0:
		return invalidf("size %d is negative", o.Size)
	case o.Size > mapping.MaxSize:
		return fmt.Errorf("size %d exceeds the address space: %w", o.Size, syscall.EFBIG)
	case o.Excl && (o.Size == 0 || o.ReadOnly):
		return invalidf("the Excl option creates a file, so it needs a Size and cannot be ReadOnly")
	}
	return nil
}

func openFile(path string, opts *Options) (f *vfs.File, created bool, err error) {
	flag := os.O_RDWR
	if opts.ReadOnly {
		flag = os.O_RDONLY
	} else if opts.Size > 0 {
		f, err = vfs.Open(path, flag|os.O_CREATE|os.O_EXCL, cmp.Or(opts.Mode, 0o600))
		if opts.Excl || !errors.Is(err, fs.ErrExist) {
			return f, err == nil, err
		}
	}
	f, err = vfs.Open(path, flag, 0)
	return f, false, err
}

func mapFile(f *vfs.File, opts *Options) (*mapping.Mapping, error) {
	if opts.RequirePmem {
		if err := requirePmem(f); err != nil {
			return nil, err
		}
	}
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if opts.Size > 0 && !opts.ReadOnly && info.Mode().IsRegular() {
		return growAndMap(f, opts.Size)
	}
	size, err := f.Size()
	switch {
	case err != nil:
		return nil, err
	case size < opts.Size:
		err = invalidf("it has %d bytes, and being read-only or a device cannot grow to %d", size, opts.Size)
	case size == 0:
		err = invalidf("the file is empty; a Size would grow it")
	default:
		return mapping.Map(f, size, !opts.ReadOnly)
	}
	return nil, &fs.PathError{Op: "map", Path: f.Name(), Err: err}
}

func requirePmem(f *vfs.File) error {
	medium, err := mapping.Probe(f)
	switch {
	case err != nil || medium == mapping.Pmem:
		return err
	case medium == mapping.Forced:
		err = fmt.Errorf("%w: %s, which is not power-safe", ErrNotPmem, mapping.WhyForced())
	default:
		err = ErrNotPmem
	}
	return &fs.PathError{Op: "map", Path: f.Name(), Err: err}
}

const (
	growthWait  = 5 * time.Second // for another Map that is growing the same file
	growthRetry = time.Millisecond
)

// growAndMap maps f with at least size allocated bytes, or leaves its length alone.
func growAndMap(f *vfs.File, size int64) (*mapping.Mapping, error) {
	have, err := lockIfShort(f, size)
	if err != nil {
		return nil, err
	}
	var m *mapping.Mapping
	err = allocate(f, have, size)
	if err == nil {
		m, err = mapping.Map(f, max(have, size), true)
	}
	if err != nil && have < size {
		err = errors.Join(err, f.Truncate(have))
	}
	return m, err
}

// lockIfShort returns f's length. If that is below size, f stays locked until it is
// closed: of two calls that grew one file at once, the slower could zero or cut off
// what the faster's caller had already written.
func lockIfShort(f *vfs.File, size int64) (int64, error) {
	for deadline := time.Now().Add(growthWait); time.Now().Before(deadline); time.Sleep(growthRetry) {
		if have, err := f.Size(); err != nil || have >= size {
			return have, err
		}
		locked, err := f.TryLock(true)
		if locked || errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.ENOLCK) {
			if _, err := vfs.Stat(f.Name()); err != nil {
				return 0, err // its creator failed meanwhile, and removed it
			}
			return f.Size()
		}
		if err != nil {
			return 0, err
		}
	}
	err := fmt.Errorf("cannot grow a file that is locked: %w", syscall.EBUSY)
	return 0, &fs.PathError{Op: "map", Path: f.Name(), Err: err}
}

// allocate gives the first size bytes real blocks, so that no store finds the disk
// full. It syncs even a file that was long enough, whose maker may have died first.
func allocate(f *vfs.File, have, size int64) error {
	if err := f.Extend(have, size); err != nil {
		return err
	}
	if err := f.Sync(); err != nil {
		return err
	}
	return vfs.SyncDir(vfs.Parent(f.Name()))
}
