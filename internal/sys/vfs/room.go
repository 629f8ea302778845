package vfs

import (
	"fmt"
	"syscall"
)

// CheckRoom fails with ENOSPC if the file system clearly lacks room for n more bytes.
// Finding that out by allocating would fill the disk first, for everyone.
func (f *File) CheckRoom(n int64) error {
	return f.doRange("allocate", 0, n, func(h Handle) error {
		native, ok := h.(*osHandle)
		if !ok {
			return nil
		}
		if free, known := freeBytes(native.file); known && uint64(n) > free {
			return fmt.Errorf("%d bytes are needed and %d are free: %w", n, free, syscall.ENOSPC)
		}
		return nil
	})
}
