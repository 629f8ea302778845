//go:build unix

package vfs

import (
	"math"

	"golang.org/x/sys/unix"
)

// MaxOpenFiles returns how many descriptors the process may have.
func MaxOpenFiles() int {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxInt32
	}
	return int(min(limit.Cur, math.MaxInt32))
}
