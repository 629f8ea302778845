//go:build unix

package perm

import (
	"io/fs"
	"syscall"
)

// Supported says whether files have owners and modes here. NoFollow is the flag that refuses to open a link.
const (
	Supported = true
	NoFollow  = syscall.O_NOFOLLOW
)

func ownerOf(info fs.FileInfo) (user, group int) {
	stat := info.Sys().(*syscall.Stat_t)
	return int(stat.Uid), int(stat.Gid)
}
