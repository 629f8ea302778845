package walfile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"syscall"

	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// MaxSize is the largest file that Create makes, 1 TiB. On a 32-bit system,
// Msync and PmemDrain are further limited by the address space.
const MaxSize int64 = 1 << 40

const (
	defaultMode fs.FileMode = 0o600
	// trialSize is enough of a file to try a method on.
	trialSize = 4096
)

// Options say how to create or open a file. A nil *Options means the defaults.
type Options struct {
	// Method is Auto by default. One that the file system refuses is an error;
	// PmemDrain on a medium that is neither pmem nor forced matches pmem.ErrNotPmem.
	Method Method
	// Mode holds a new file's permissions, before the umask. The default is 0600.
	Mode fs.FileMode
	// ReadOnly makes Open change nothing, and refuses writes. Create rejects it.
	ReadOnly bool
	// RequirePmem fails with pmem.ErrNotPmem unless the file is on real pmem.
	RequirePmem bool
	// KeepCache leaves durable bytes in the page cache. By default they go, all
	// but the last few MiB, and those go at Close.
	KeepCache bool
	// Populate makes Create, Open and Grow fault in every page of a file on pmem,
	// so that no write waits for that. Off pmem it does nothing.
	Populate bool
}

func (o *Options) forFile() fileio.Options {
	return fileio.Options{
		Method:      fileio.Method(o.Method),
		ReadOnly:    o.ReadOnly,
		RequirePmem: o.RequirePmem,
		KeepCache:   o.KeepCache,
		Populate:    o.Populate,
		Grows:       true,
		Public:      true,
	}
}

// Open opens an existing file, which must not be empty. To write through a
// mapping it first allocates any holes, and fails if the disk has no room for them.
// A writer also makes the file's name durable, and a second one may get [ErrLocked].
func Open(path string, opts *Options) (*File, error) {
	opts = cmp.Or(opts, &Options{})
	f, err := openLocked(path, opts)
	if err != nil {
		return nil, err
	}
	if !opts.ReadOnly {
		// Whoever named the file may have been killed before its sync. No Create succeeds where that is not permitted.
		if err := vfs.SyncDir(vfs.Parent(path)); err != nil && !errors.Is(err, fs.ErrPermission) {
			_ = f.Close() // nothing was written
			return nil, err
		}
	}
	if f.Method().Mapped() && !opts.ReadOnly {
		// Where allocation is refused, a store into a hole on a full disk fails its write.
		if err := vfs.IfSupported(f.Handle().Allocate(0, f.Size())); err != nil {
			_ = f.Close() // nothing was written
			return nil, err
		}
	}
	return &File{f}, nil
}

// Create makes and opens a zeroed file of size bytes, from 1 to MaxSize. It
// matches fs.ErrExist if path exists. Even after a crash, path is either absent
// or whole, zeroed and durable. A crash can leave a hidden file beside it, named
// .walfile-*.tmp, which is safe to delete.
func Create(path string, size int64, opts *Options) (*File, error) {
	f, err := create(path, size, cmp.Or(opts, &Options{}))
	if err != nil {
		return nil, &fs.PathError{Op: "create", Path: path, Err: withoutPath(err)}
	}
	return &File{f}, nil
}

func create(path string, size int64, opts *Options) (*fileio.File, error) {
	if err := checkCreate(path, size, opts); err != nil {
		return nil, err
	}
	dir, _ := filepath.Split(path)
	temp := dir + ".walfile-" + vfs.RandomText(path) + ".tmp"
	handle, err := vfs.Open(temp, os.O_RDWR|os.O_CREATE|os.O_EXCL, cmp.Or(opts.Mode, defaultMode))
	if err != nil {
		return nil, err
	}
	// The zeros are durable before the file takes its name, so that no crash shows less.
	if err = cmp.Or(fill(handle, size, opts), handle.Close()); err == nil {
		err = vfs.RenameNoReplace(temp, path)
	}
	if err != nil {
		return nil, discard(temp, err)
	}
	if err := vfs.SyncDir(vfs.Parent(path)); err != nil {
		return nil, discard(path, err)
	}
	f, err := openLocked(path, opts)
	// A writer that got in since the rename keeps the file.
	if err != nil && !errors.Is(err, ErrLocked) {
		return nil, discard(path, err)
	}
	return f, err
}

func checkCreate(path string, size int64, opts *Options) error {
	switch {
	case size < 1 || size > MaxSize:
		return fmt.Errorf("size %d is not between 1 and %d: %w", size, MaxSize, fs.ErrInvalid)
	case size > math.MaxInt && fileio.Method(opts.Method).Mapped():
		return fmt.Errorf("size %d is too large to map on this system: %w", size, fs.ErrInvalid)
	case opts.ReadOnly:
		return fmt.Errorf("a new file cannot be read-only: %w", fs.ErrInvalid)
	}
	// The rename has the last word; this spares zeroing a file in vain.
	_, err := vfs.Stat(path)
	if err == nil {
		return syscall.EEXIST
	}
	if _, name := filepath.Split(path); name == "" || !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// fill zeroes a new file and syncs it, after a trial that refuses a wrong method quickly.
func fill(handle *vfs.File, size int64, opts *Options) error {
	if err := handle.Truncate(min(size, trialSize)); err != nil {
		return err
	}
	if _, _, err := fileio.Resolve(handle.Name(), opts.forFile()); err != nil {
		return err
	}
	if err := handle.Reserve(context.Background(), size, true); err != nil {
		return err
	}
	return handle.Sync()
}

// discard removes the file of a Create that failed with cause.
func discard(path string, cause error) error {
	if err := vfs.Remove(path); err != nil {
		return fmt.Errorf("%w, and a file is left behind: %w", withoutPath(cause), err)
	}
	return cause
}

// withoutPath drops the temporary name from err, as it means nothing to the caller.
func withoutPath(err error) error {
	switch outer := err.(type) { //nolint:errorlint // only the outermost layer is redundant
	case *fs.PathError:
		return outer.Err
	case *os.LinkError:
		return outer.Err
	}
	return err
}
