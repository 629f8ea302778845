package fileio

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"github.com/pmemkit/pmem/internal/sys/mapping"
	"github.com/pmemkit/pmem/internal/sys/simulated"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

var (
	errEmpty      = fmt.Errorf("the file is empty: %w", fs.ErrInvalid)
	errNotRegular = fmt.Errorf("not a regular file: %w", fs.ErrInvalid)
)

// Options say how to open a file.
type Options struct {
	Dir         *vfs.Dir // through which to open it; may be nil
	Method      Method
	ReadOnly    bool
	RequirePmem bool // refuse any medium but real pmem
	KeepCache   bool // leave durable bytes in the page cache
	Grows       bool // allow Grow, which under direct I/O takes a second descriptor
	Populate    bool // on pmem, fault in every page of the mapping at once
	// Tune lets OpenDirect follow each write with fdatasync in place of O_DSYNC, on a device where
	// that is faster. Auto implies it.
	Tune bool
	// Public says that the caller is a user's code. On a strict simulator, Auto then picks a method
	// that leaves durability to Sync, as it may on some other machine.
	Public bool
}

// Resolve returns the method and medium that Open would give an existing file,
// or Open's error. It changes nothing.
func Resolve(path string, opts Options) (Method, mapping.Medium, error) {
	f, err := Open(path, opts)
	if err != nil {
		return Auto, mapping.File, err
	}
	return f.method, f.medium, f.Close()
}

// Open opens an existing file that is not empty. The File holds one descriptor,
// or two under direct I/O if it grows or its size is not a whole number of blocks.
func Open(path string, opts Options) (*File, error) {
	f := &File{dir: opts.Dir, method: opts.Method, readOnly: opts.ReadOnly, grows: opts.Grows && !opts.ReadOnly}
	f.SetName(path)
	if err := f.open(opts); err != nil {
		_ = f.release() // nothing was written
		return nil, f.pathError("open", err)
	}
	f.evicts = !opts.KeepCache && !f.onPmem() && !f.method.Direct()
	f.populate()
	return f, nil
}

func (f *File) open(opts Options) (err error) {
	if !f.method.Valid() {
		return fmt.Errorf("unknown sync method %d: %w", int(f.method), fs.ErrInvalid)
	}
	// Opening without direct I/O first tells a lack of it from every other error.
	if f.handle, err = f.dir.Open(f.Name(), f.flags(f.method)&^vfs.Direct, 0); err != nil {
		return err
	}
	if err := f.inspect(); err != nil {
		return err
	}
	if err := f.checkMedium(opts.RequirePmem); err != nil {
		return err
	}
	f.populates = opts.Populate && f.onPmem() && !f.readOnly
	if f.tunes = opts.Tune || f.method == Auto; f.method == Auto {
		return f.choose(opts.Public && simulated.Strict(f.Name()))
	}
	return f.start()
}

func (f *File) flags(m Method) int {
	flags := os.O_RDWR
	if f.readOnly {
		flags = os.O_RDONLY
	}
	if m.Direct() {
		flags |= vfs.Direct
	}
	switch m {
	case OpenSync:
		flags |= vfs.Sync
	case OpenDatasync, OpenDirect:
		flags |= vfs.Dsync
	}
	return flags
}

func (f *File) inspect() error {
	info, err := f.handle.Stat()
	switch {
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return errNotRegular
	case info.Size() == 0:
		return errEmpty
	}
	f.size = info.Size()
	f.sharedSize.Store(f.size)
	f.medium, err = mapping.Probe(f.handle)
	if unsupported(err) {
		// A file that cannot be mapped is not on pmem, and the other methods suit it.
		f.medium, err = mapping.File, nil
	}
	return err
}

func (f *File) checkMedium(requirePmem bool) error {
	switch {
	case requirePmem && f.medium == mapping.Forced:
		return fmt.Errorf("%s, which is not power-safe: %w", mapping.WhyForced(), mapping.ErrNotPmem)
	case requirePmem && f.medium != mapping.Pmem:
		return fmt.Errorf("the file system refuses MAP_SYNC: %w", mapping.ErrNotPmem)
	case f.method == PmemDrain && !f.onPmem():
		return fmt.Errorf("method %v needs a file system that takes MAP_SYNC; use auto: %w", f.method, mapping.ErrNotPmem)
	}
	return nil
}

// choose starts the fastest method that works, or the fastest of those that need Sync.
func (f *File) choose(needSync bool) error {
	mapped, direct := PmemDrain, OpenDirect
	if needSync {
		mapped, direct = Msync, FsyncDirect
	}
	if f.onPmem() {
		f.method = mapped
		return f.start()
	}
	// A reader has no commit to speed up, and gains from the page cache.
	if !f.readOnly {
		f.method = direct
		if err := f.start(); !unsupported(err) {
			return err
		}
	}
	f.method = Fdatasync
	return nil
}

// start readies f.method. If it fails, f.handle is as it was.
func (f *File) start() (err error) {
	switch {
	case f.method.Direct():
		if err = f.startDirect(); unsupported(err) {
			return fmt.Errorf("method %v needs O_DIRECT, which the file system refuses; use auto: %w", f.method, cause(err))
		}
	case f.method.Mapped():
		if err = f.startMapped(f.size); err != nil {
			return fmt.Errorf("method %v needs a mapping: %w", f.method, cause(err))
		}
	}
	return err
}

func (f *File) startMapped(size int64) error {
	m, err := mapping.Map(f.handle, size, !f.readOnly)
	if err != nil {
		return err
	}
	// Only this mapping's own medium says whether a drain makes its stores durable.
	if m.Medium() != f.medium {
		return errors.Join(errors.New("the file's medium has changed"), m.Close())
	}
	f.mapping = m
	return nil
}

func (f *File) startDirect() error {
	flags := f.flags(f.method)
	flushes := f.tunes && f.method == OpenDirect && !f.readOnly && devices.prefersFlush(f)
	if flushes {
		flags &^= vfs.Dsync
	}
	direct, err := f.dir.Open(f.Name(), flags, 0)
	if err != nil {
		return err
	}
	blocks, err := newBlockIO(direct, f.size)
	if err == nil && (f.grows || blocks.whole < f.size) {
		blocks.ragged, err = f.dir.Open(f.Name(), f.flags(f.method)&^vfs.Direct, 0)
	}
	if err != nil {
		_ = direct.Close() // nothing was written
		return err
	}
	_ = f.handle.Close() // nothing was written
	f.handle, f.blocks, blocks.flushes = direct, blocks, flushes
	return nil
}

// unsupported reports whether err says that the file system lacks a feature.
func unsupported(err error) bool {
	return errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.ENODEV) || errors.Is(err, errors.ErrUnsupported)
}

// cause strips err of its path, for a message that names the path already.
func cause(err error) error {
	if outer, ok := err.(*fs.PathError); ok { //nolint:errorlint // only the outermost layer is redundant
		return outer.Err
	}
	return err
}
