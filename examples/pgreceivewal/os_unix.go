//go:build unix

package main

import (
	"errors"
	"fmt"
	"os"
	"syscall"
)

// lockDirectory opens a directory, and keeps other receivers out of it until it is closed.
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

// readSocket never waits, since Go's sockets are non-blocking.
func readSocket(fd uintptr, p []byte) (int, error) { return syscall.Read(int(fd), p) }
