//go:build unix

package main

import (
	"io/fs"
	"syscall"
)

func ownedByRoot(file fs.FileInfo) bool { return file.Sys().(*syscall.Stat_t).Uid == 0 }
