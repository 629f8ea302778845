//go:build linux || darwin || freebsd

package vfs

import (
	"os"

	"golang.org/x/sys/unix"
)

func freeBytes(file *os.File) (free uint64, known bool) {
	var stat unix.Statfs_t
	// A file system without a limit reports no blocks at all.
	if unix.Fstatfs(int(file.Fd()), &stat) != nil || stat.Blocks == 0 {
		return 0, false
	}
	return stat.Bfree * uint64(stat.Bsize), true //nolint:unconvert // the type varies by system
}
