//go:build unix

package sqlitevfs

import (
	"io/fs"
	"syscall"
)

const (
	isUnix   = true
	noFollow = syscall.O_NOFOLLOW
)

func ownerOf(info fs.FileInfo) (user, group int) {
	stat := info.Sys().(*syscall.Stat_t)
	return int(stat.Uid), int(stat.Gid)
}
