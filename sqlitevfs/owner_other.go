//go:build !unix

package sqlitevfs

import "io/fs"

const (
	isUnix   = false
	noFollow = 0
)

func ownerOf(fs.FileInfo) (user, group int) { return noOwner, noOwner }
