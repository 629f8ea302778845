package vfs

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem/internal/sys/dax"
)

// Volatile reports whether path is known to be on a file system that lives in volatile memory.
func Volatile(path string) bool {
	if info, err := os.Stat(path); err == nil && dax.Volatile(info) {
		return true
	}
	var stat unix.Statfs_t
	if unix.Statfs(path, &stat) != nil {
		return false
	}
	kind := uint32(stat.Type) //nolint:unconvert // the field's type differs between architectures
	return kind == unix.TMPFS_MAGIC || kind == unix.RAMFS_MAGIC
}
