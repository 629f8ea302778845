//go:build unix && !linux && !darwin && !freebsd

package vfs

import "os"

func freeBytes(*os.File) (free uint64, known bool) { return 0, false }
