//go:build !unix

package perm

import "io/fs"

// Supported says whether files have owners and modes here. NoFollow is the flag that refuses to open a link.
const (
	Supported = false
	NoFollow  = 0
)

func ownerOf(fs.FileInfo) (user, group int) { return noOwner, noOwner }
