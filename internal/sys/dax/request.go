package dax

import (
	"fmt"
	"syscall"
)

// The flags of pmem_map_file.
const (
	FileCreate = 1 << iota
	FileExcl
	FileSparse
	FileTmpfile

	allFlags = FileCreate | FileExcl | FileSparse | FileTmpfile
)

// CheckRequest checks the size and flags of a pmem_map_file, for anything but a device.
func CheckRequest(size int64, flags int) error {
	create := flags&FileCreate != 0
	switch {
	case flags&^allFlags != 0:
		return fmt.Errorf("unknown flags %#x: %w", flags&^allFlags, syscall.EINVAL)
	case create && size <= 0:
		return fmt.Errorf("FileCreate needs a positive size, not %d: %w", size, syscall.EINVAL)
	case !create && size != 0:
		return fmt.Errorf("size must be 0 without FileCreate, not %d: %w", size, syscall.EINVAL)
	case !create && flags&FileTmpfile != 0:
		return fmt.Errorf("FileTmpfile needs FileCreate: %w", syscall.EINVAL)
	case size > MaxSize:
		return fmt.Errorf("size %d does not fit the address space: %w", size, syscall.EFBIG)
	}
	return nil
}
