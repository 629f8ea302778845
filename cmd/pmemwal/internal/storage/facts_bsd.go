//go:build darwin || freebsd

package storage

import (
	"os"

	"golang.org/x/sys/unix"
)

func systemFacts(file *os.File) Facts {
	var stat unix.Statfs_t
	if unix.Fstatfs(int(file.Fd()), &stat) != nil {
		return Facts{}
	}
	kind, point := unix.ByteSliceToString(stat.Fstypename[:]), unix.ByteSliceToString(stat.Mntonname[:])
	return Facts{
		FileSystem: &kind,
		MountPoint: &point,
		InMemory:   kind == "tmpfs",
	}
}
