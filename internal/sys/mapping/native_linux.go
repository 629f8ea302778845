package mapping

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem/internal/sys/dax"
)

// mapSync is MAP_SHARED_VALIDATE|MAP_SYNC, which x/sys lacks on some architectures.
const mapSync = 0x3 | 0x80000

// probePmem reports whether f is truly pmem. Linux lets a page be mapped beyond the
// end of a file, so an empty one will do.
func probePmem(f *os.File) (bool, error) {
	info, err := f.Stat()
	if err != nil {
		return false, err
	}
	if _, isDevice, err := dax.DeviceSize(info); isDevice || err != nil {
		return isDevice, err
	}
	page, err := unix.Mmap(int(f.Fd()), 0, os.Getpagesize(), unix.PROT_READ, mapSync)
	switch {
	case err == nil:
		return true, unix.Munmap(page)
	case errors.Is(err, unix.EOPNOTSUPP), errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENODEV):
		return false, nil
	}
	return false, err
}

// adviseRandom keeps page faults from building large folios, which one store would
// dirty and msync would write whole.
func adviseRandom(data []byte) {
	_ = unix.Madvise(data, unix.MADV_RANDOM) // only a hint
}

func prefault(data []byte, off, n int64) error {
	pages := data[off-off%int64(os.Getpagesize()) : off+n]
	err := uninterrupted(func() error { return unix.Madvise(pages, unix.MADV_POPULATE_WRITE) })
	switch {
	case errors.Is(err, unix.EFAULT), errors.Is(err, unix.EHWPOISON):
		return fmt.Errorf("in %d bytes at offset %d: %w", n, off, ErrFault)
	case errors.Is(err, unix.EINVAL), errors.Is(err, unix.EPERM), errors.Is(err, errors.ErrUnsupported):
		return nil // before Linux 5.14, or in a sandbox
	}
	return err
}
