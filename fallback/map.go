package fallback

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"syscall"

	"github.com/pmemkit/pmem/internal/sys/dax"
	"github.com/pmemkit/pmem/internal/sys/simulated"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// Available is true: unlike libpmem, this package works in every build.
const Available = true

// MapFlags say how [MapFile] opens or creates a file.
type MapFlags int

const (
	// FileCreate creates the file if it is missing, sets its length to size,
	// cutting it if it is longer, and allocates its blocks. Without Linux's
	// fallocate, holes that the file already had stay holes.
	FileCreate MapFlags = 1 << iota
	// FileExcl makes FileCreate fail if the file exists.
	FileExcl
	// FileSparse makes FileCreate allocate no blocks.
	FileSparse
	// FileTmpfile makes FileCreate create a nameless file in the directory path.
	FileTmpfile

	deviceFlags = FileCreate | FileSparse
)

// MapFile maps a whole file or device-DAX node for reading and writing, until
// [Unmap]. A large mapping is aligned to 2 MiB or 1 GiB, except on Windows.
//
// size must be positive with [FileCreate] and 0 without; for a device it is 0 or
// the device's size. A new file gets the permissions in mode, or 0600 if there
// are none. Neither the file nor its directory is synced. A failed call takes
// back any growth, and removes a file that it created.
//
// Errors are of type [*fs.PathError].
func MapFile(path string, size int64, flags MapFlags, mode fs.FileMode) (data []byte, isPmem bool, err error) {
	if mode.Perm() == 0 {
		mode = 0o600
	}
	if simulated.Holds(path) {
		data, _, err = simulated.MapFile(path, size, int(flags))
	} else {
		data, err = mapPath(path, size, flags, mode.Perm())
	}
	if err != nil {
		if inner, ok := err.(*fs.PathError); ok && inner.Path == path { //nolint:errorlint // Only an outermost one repeats the path.
			err = inner.Err
		}
		return nil, false, record(&fs.PathError{Op: "fallback: map", Path: path, Err: err})
	}
	return data, IsPmem(data), nil
}

// Unmap removes a mapping. Anything but a whole slice from [MapFile] that is
// still mapped is EINVAL, so that a slip cannot unmap the Go heap.
func Unmap(data []byte) error {
	if simulated.Unmap(data) {
		return nil
	}
	if err := dax.Unmap(data); err != nil {
		return record(fmt.Errorf("fallback: %w", err))
	}
	return nil
}

// IsPmem reports whether all of b is persistent memory within one mapping from
// [MapFile], unless PMEM_IS_PMEM_FORCE gives the answer. An empty slice never is.
func IsPmem(b []byte) bool {
	if r, ok := simulated.Find(b); ok {
		return r.IsPmem()
	}
	if value, set := dax.Forced(); set {
		return value && len(b) > 0
	}
	return dax.IsPmem(b)
}

func mapPath(path string, size int64, flags MapFlags, mode fs.FileMode) ([]byte, error) {
	// If stat fails, so will open, with the better error.
	if fi, err := os.Stat(path); err == nil {
		deviceSize, isDevice, err := dax.DeviceSize(fi)
		if err != nil {
			return nil, err
		}
		if isDevice {
			return mapDevice(path, deviceSize, size, flags)
		}
	}
	if err := dax.CheckRequest(size, int(flags)); err != nil {
		return nil, err
	}
	f, created, err := open(path, flags, mode)
	if err != nil {
		return nil, err
	}
	data, err := resizeAndMap(f, size, flags)
	// Nothing unsynced hangs on Close: the mapping holds the file.
	_ = f.Close()
	if err != nil && created {
		if removeErr := os.Remove(path); removeErr != nil {
			err = errors.Join(err, removeErr)
		}
	}
	return data, err
}

func mapDevice(path string, deviceSize, size int64, flags MapFlags) ([]byte, error) {
	switch {
	case flags&^deviceFlags != 0:
		return nil, fmt.Errorf("flags %#x do not apply to device DAX: %w", int(flags), syscall.EINVAL)
	case size != 0 && size != deviceSize:
		return nil, fmt.Errorf("size %d is neither 0 nor the device's %d: %w", size, deviceSize, syscall.EINVAL)
	}
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close() //nolint:errcheck // The mapping holds the device.
	data, _, err := dax.Map(f, deviceSize, true)
	return data, err
}

// open also reports whether it made a new file at path.
func open(path string, flags MapFlags, mode fs.FileMode) (f *os.File, created bool, err error) {
	switch {
	case flags&FileTmpfile != 0 && path == "":
		return nil, false, syscall.ENOENT
	case flags&FileTmpfile != 0:
		f, err = openNameless(path)
		return f, false, err
	case flags&FileCreate == 0:
		f, err = os.OpenFile(path, os.O_RDWR, 0)
		return f, false, err
	}
	f, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, mode)
	if flags&FileExcl != 0 || !errors.Is(err, fs.ErrExist) {
		return f, err == nil, err
	}
	f, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE, mode)
	return f, false, err
}

func resizeAndMap(f *os.File, size int64, flags MapFlags) (data []byte, err error) {
	fi, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if flags&FileCreate == 0 {
		data, _, err = dax.Map(f, fi.Size(), true)
		return data, err
	}
	if err = resize(f, fi.Size(), size, flags); err == nil {
		data, _, err = dax.Map(f, size, true)
	}
	if err != nil && size > fi.Size() {
		if undoErr := f.Truncate(fi.Size()); undoErr != nil {
			err = errors.Join(err, undoErr)
		}
	}
	return data, err
}

func resize(f *os.File, from, to int64, flags MapFlags) error {
	// Linux truncates first, to fail as libpmem does. Elsewhere growing a file may take its
	// blocks, so that must wait for Extend's check for room.
	if sparse := flags&FileSparse != 0; sparse || to < from || runtime.GOOS == "linux" {
		if err := f.Truncate(to); err != nil || sparse {
			return err
		}
	}
	return vfs.FromOS(f).Extend(from, to)
}
