//go:build unix

package vfs

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

var fullErrors = []error{unix.ENOSPC, unix.EDQUOT, unix.EFBIG}

// openFile takes the system's own flags. O_NONBLOCK keeps a FIFO from hanging the open.
func openFile(path string, flag int, mode fs.FileMode) (*os.File, error) {
	fd, err := unix.Open(path, flag|unix.O_CLOEXEC|unix.O_NOCTTY|unix.O_NONBLOCK, uint32(mode.Perm()))
	if err != nil {
		return nil, err
	}
	if err := unix.SetNonblock(fd, false); err != nil {
		_ = unix.Close(fd) // nothing was written
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}

func openDir(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
}

func (osFS) Rename(oldpath, newpath string) error { return unix.Rename(oldpath, newpath) }

func (osFS) SyncDir(path string) error {
	dir, err := openDir(path)
	if err != nil {
		return err
	}
	defer dir.Close() //nolint:errcheck // only read
	return dir.Sync()
}

// renameByLink is RenameNoReplace for file systems without an atomic one.
func renameByLink(oldpath, newpath string) error {
	if unix.Link(oldpath, newpath) == nil {
		return retry(func() error { return unix.Unlink(oldpath) })
	}
	// Directories, and some file systems, have no hard links: look first.
	_, err := os.Lstat(newpath)
	if err == nil {
		return unix.EEXIST
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return unix.Rename(oldpath, newpath)
}
