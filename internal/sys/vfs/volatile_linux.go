package vfs

import "golang.org/x/sys/unix"

// Volatile reports whether path is known to be on a file system that lives in memory.
func Volatile(path string) bool {
	var stat unix.Statfs_t
	if unix.Statfs(path, &stat) != nil {
		return false
	}
	kind := uint32(stat.Type) //nolint:unconvert // the field's type differs between architectures
	return kind == unix.TMPFS_MAGIC || kind == unix.RAMFS_MAGIC
}
