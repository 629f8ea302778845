package vfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"syscall"
)

var errNotRegular = fmt.Errorf("not a regular file or a DAX device: %w", syscall.EINVAL)

// IsFull reports whether err means that there is no room: a full disk, a quota or a
// limit on the size of files.
func IsFull(err error) bool {
	return slices.ContainsFunc(fullErrors, func(full error) bool { return errors.Is(err, full) })
}

func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ESTALE)
}

func interrupted(err error) bool {
	return err != nil && errors.Is(err, syscall.EINTR)
}

// retry repeats call until no signal interrupts it.
func retry(call func() error) error {
	for {
		if err := call(); !interrupted(err) {
			return err
		}
	}
}

func pathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: path, Err: cause(err)}
}

// cause strips package os's wrapper, so that a message names its path once.
func cause(err error) error {
	switch wrapper := err.(type) { //nolint:errorlint // only the outermost layer is redundant
	case *fs.PathError:
		return wrapper.Err
	case *os.LinkError:
		return wrapper.Err
	}
	return err
}
