//go:build !unix

package main

import "io/fs"

func ownedByRoot(fs.FileInfo) bool { return false }
