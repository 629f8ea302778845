//go:build !unix

package main

import (
	"errors"
	"os"
)

func lockDirectory(string) (*os.File, error) {
	return nil, errors.New("pgreceivewal runs only on Unix systems")
}

func readSocket(uintptr, []byte) (int, error) { return 0, errors.ErrUnsupported }
