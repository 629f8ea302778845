// Package dax makes shared mappings of files and device-DAX nodes, knows which
// of them are persistent memory, and syncs them. It uses no cgo.
package dax

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"syscall"

	"github.com/pmemkit/pmem/internal/sys/cacheline"
)

// MaxSize is the largest mapping that Map attempts. It leaves room in an int
// for alignment.
const MaxSize = math.MaxInt - math.MaxInt/4

// device describes a device-DAX node.
type device struct {
	size, align int64
	sysfs       string // its directory there
}

// Map maps the first size bytes of f, a regular file or a device-DAX node,
// which must be at least that long. The mapping outlives f.
//
// isPmem says whether flushing cache lines makes stores durable, whatever
// PMEM_IS_PMEM_FORCE says. Errors are of type *fs.PathError.
func Map(f *os.File, size int64, writable bool) (data []byte, isPmem bool, err error) {
	fi, err := f.Stat()
	if err != nil {
		return nil, false, err
	}
	m, err := newMapping(f, fi, size, writable)
	if err != nil {
		return nil, false, &fs.PathError{Op: "mmap", Path: f.Name(), Err: err}
	}
	mappings.add(m)
	return m.data, m.isPmem, nil
}

func newMapping(f *os.File, fi fs.FileInfo, size int64, writable bool) (*mapping, error) {
	dev, err := findDevice(fi)
	if err != nil {
		return nil, err
	}
	if err := checkMappable(fi, dev, size); err != nil {
		return nil, err
	}
	conn, err := f.SyscallConn()
	if err != nil {
		return nil, err
	}
	m := &mapping{path: f.Name(), device: dev, writable: writable}
	var mapErr error
	if err := conn.Control(func(fd uintptr) { mapErr = m.mmap(fd, int(size)) }); err != nil {
		return nil, err
	}
	return m, mapErr
}

func checkMappable(fi fs.FileInfo, dev *device, size int64) error {
	length := fi.Size()
	switch {
	case dev != nil && !cacheline.Supported():
		return fmt.Errorf("device DAX needs cache flushes, which this architecture lacks: %w", syscall.ENOTSUP)
	case dev != nil:
		length = dev.size
	case fi.IsDir():
		return syscall.EISDIR
	case !fi.Mode().IsRegular():
		return fmt.Errorf("neither a regular file nor device DAX: %w", syscall.EINVAL)
	}
	switch {
	case size <= 0:
		return fmt.Errorf("size %d is not positive: %w", size, syscall.EINVAL)
	case size > length:
		return fmt.Errorf("size %d is more than the %d bytes there: %w", size, length, syscall.EINVAL)
	case size > MaxSize:
		return fmt.Errorf("size %d does not fit the address space: %w", size, syscall.ENOMEM)
	}
	return nil
}

// Unmap removes a mapping. Anything but a whole slice from Map that is still
// mapped is EINVAL.
func Unmap(data []byte) error {
	// The entry goes first: once unmapped, the address may be given out again.
	m := mappings.remove(data)
	if m == nil {
		return fmt.Errorf("munmap: not a whole, live mapping: %w", syscall.EINVAL)
	}
	err := m.munmap()
	if m.file != nil {
		err = errors.Join(err, m.file.Close())
	}
	if err != nil {
		return &fs.PathError{Op: "munmap", Path: m.path, Err: err}
	}
	return nil
}

// Msync makes b, any part of a mapping, durable on any medium. On Linux and
// FreeBSD the mapping need not come from Map.
func Msync(b []byte) error {
	if len(b) == 0 {
		return nil
	}
	m := mappings.find(b)
	switch {
	case m == nil && syncNeedsFile:
		return fmt.Errorf("msync: not part of a live mapping: %w", syscall.EINVAL)
	case m == nil:
		return os.NewSyscallError("msync", msync(b))
	case m.device != nil:
		// The kernel tracks no dirty pages on device DAX, and refuses msync.
		cacheline.Persist(b)
		return nil
	}
	err := msync(b)
	if err == nil && m.file != nil {
		err = m.file.Sync()
	}
	if err != nil {
		return &fs.PathError{Op: "msync", Path: m.path, Err: err}
	}
	return nil
}

// IsPmem reports whether b is not empty and lies within one mapping that Map
// found to be persistent memory.
func IsPmem(b []byte) bool {
	m := mappings.find(b)
	return m != nil && m.isPmem
}

// DeviceSize reports whether fi describes a device-DAX node and, if so, the
// device's size, which stat gives as 0.
func DeviceSize(fi fs.FileInfo) (size int64, isDevDax bool, err error) {
	dev, err := findDevice(fi)
	if dev == nil {
		return 0, false, err
	}
	return dev.size, true, nil
}

// Errno returns the error number in err, or EIO if it has none.
func Errno(err error) syscall.Errno {
	errno := syscall.EIO
	errors.As(err, &errno)
	return errno
}
