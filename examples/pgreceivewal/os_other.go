//go:build !unix

package main

import (
	"errors"
	"os"
	"time"
)

func lockDirectory(string) (*os.File, error) {
	return nil, errors.New("pgreceivewal runs only on Unix systems")
}

func unlockDirectory(dir *os.File) error { return dir.Close() }

func resetUmask() {}

func readSocket(uintptr, []byte, time.Duration) int { return 0 }
