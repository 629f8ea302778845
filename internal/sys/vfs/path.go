package vfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// Remove removes a file or an empty directory. It is durable after [SyncDir].
func Remove(path string) error {
	return pathError("remove", path, retry(func() error { return route(path).fsys.Remove(path) }))
}

// Rename moves oldpath over newpath. It is durable after [SyncDir].
func Rename(oldpath, newpath string) error {
	return rename(FS.Rename, oldpath, newpath)
}

// RenameNoReplace is [Rename], but fails with fs.ErrExist if newpath exists.
func RenameNoReplace(oldpath, newpath string) error {
	return rename(FS.RenameNoReplace, oldpath, newpath)
}

func rename(move func(FS, string, string) error, oldpath, newpath string) error {
	var err error = syscall.EXDEV
	if m := route(oldpath); m == route(newpath) {
		err = retry(func() error { return move(m.fsys, oldpath, newpath) })
	}
	if err != nil {
		return &os.LinkError{Op: "rename", Old: oldpath, New: newpath, Err: cause(err)}
	}
	return nil
}

// ReadDir returns the sorted names in a directory.
func ReadDir(path string) (names []string, err error) {
	err = retry(func() error {
		names, err = route(path).fsys.ReadDir(path)
		return err
	})
	slices.Sort(names)
	return names, pathError("readdir", path, err)
}

// Stat describes a file, following symbolic links.
func Stat(path string) (info fs.FileInfo, err error) {
	err = retry(func() error {
		info, err = route(path).fsys.Stat(path)
		return err
	})
	return info, pathError("stat", path, err)
}

// SyncDir makes the creations, renames and removals in a directory durable.
func SyncDir(path string) error {
	return pathError("sync", path, retry(func() error { return route(path).fsys.SyncDir(path) }))
}

// MkdirAll makes a directory and any missing parents, each of them durably.
func MkdirAll(path string, mode fs.FileMode) error {
	err := checkDir(path)
	parent := Parent(path)
	if !errors.Is(err, fs.ErrNotExist) || parent == path {
		return err
	}
	if err := MkdirAll(parent, mode); err != nil {
		return err
	}
	err = retry(func() error { return route(path).fsys.Mkdir(path, mode) })
	// Whoever won a race to make it may not have synced the parent yet.
	if err != nil && checkDir(path) != nil {
		return pathError("mkdir", path, err)
	}
	return SyncDir(parent)
}

func checkDir(path string) error {
	info, err := Stat(path)
	if err == nil && !info.IsDir() {
		err = syscall.ENOTDIR
	}
	return pathError("mkdir", path, err)
}

// Parent returns the directory that holds path's last element. Unlike filepath.Dir
// it keeps "..", whose meaning depends on symbolic links, and ignores a trailing
// separator.
func Parent(path string) string {
	dir, _ := filepath.Split(trimSeparators(path))
	if dir == "" {
		return "."
	}
	return trimSeparators(dir)
}

func trimSeparators(path string) string {
	root := len(filepath.VolumeName(path)) + 1
	for len(path) > root && os.IsPathSeparator(path[len(path)-1]) {
		path = path[:len(path)-1]
	}
	return path
}
