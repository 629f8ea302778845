package vfs

import (
	"io/fs"
	"os"
	"syscall"

	"github.com/pmemkit/pmem/internal/sys/dax"
)

// OS is the real file system, for a test's FS to wrap.
var OS FS = osFS{}

// FromOS returns a File for an open file. Closing either closes both.
func FromOS(file *os.File) *File { return &File{name: file.Name(), handle: newHandle(file)} }

// osFS finds the paths under dir through it, if it is set.
type osFS struct {
	dir   *os.File
	maker *Dir // whose model new files take after; may be nil
}

func (o osFS) OpenFile(path string, flag int, mode fs.FileMode) (Handle, error) {
	h, err := o.openHandle(path, flag, mode)
	if err != nil {
		return nil, err
	}
	if err := checkKind(h.file); err != nil {
		_ = h.Close() // nothing was written
		return nil, err
	}
	return h, nil
}

func checkKind(file *os.File) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if info.IsDir() {
		return syscall.EISDIR
	}
	_, err = sizeOf(info)
	return err
}

// sizeOf returns the size of a regular file or a DAX device, and refuses anything else.
func sizeOf(info fs.FileInfo) (int64, error) {
	if info.Mode().IsRegular() {
		return info.Size(), nil
	}
	size, isDevice, err := dax.DeviceSize(info)
	if err == nil && !isDevice {
		err = errNotRegular
	}
	return size, err
}

func (o osFS) ReadDir(path string) ([]string, error) {
	dir, err := o.openDir(path)
	if err != nil {
		return nil, err
	}
	defer dir.Close() //nolint:errcheck // only read
	return dir.Readdirnames(-1)
}

func (h *osHandle) Truncate(size int64) error  { return h.file.Truncate(size) }
func (h *osHandle) Stat() (fs.FileInfo, error) { return statFile(h.file) }
func (h *osHandle) Close() error               { return h.file.Close() }

func (h *osHandle) Mmap(size int64, writable bool, native Mapper) (*View, error) {
	return native(h.file, size, writable)
}
