//go:build unix

package main

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// lockDirectory opens a directory, and keeps other receivers out of it until unlockDirectory.
func lockDirectory(path string) (*os.File, error) {
	dir, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return nil, errors.Join(fmt.Errorf("lock %s, which another pgreceivewal may be writing: %w", path, err), dir.Close())
	}
	return dir, nil
}

// unlockDirectory closes dir. That alone would leave the lock with any child process that is starting.
func unlockDirectory(dir *os.File) error {
	return errors.Join(syscall.Flock(int(dir.Fd()), syscall.LOCK_UN), dir.Close())
}

// resetUmask lets files have the server's modes, which are 0640 at most.
func resetUmask() { syscall.Umask(0o027) }

// readSocket returns 0 if nothing comes in time, and leaves any error for an ordinary read to find.
func readSocket(fd uintptr, p []byte, wait time.Duration) int {
	if wait > 0 {
		ready := [1]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
		_, _ = unix.Poll(ready[:], int(wait.Milliseconds()))
	}
	n, _ := unix.Read(int(fd), p) // Go's sockets do not block
	return max(n, 0)
}
