package vfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// Remove removes a file or an empty directory. It is durable after [Dir.SyncDir].
func (d *Dir) Remove(path string) error {
	return pathError("remove", path, retry(func() error { return d.fsys(path).Remove(path) }))
}

// Rename moves oldpath over newpath. It is durable after [Dir.SyncDir].
func (d *Dir) Rename(oldpath, newpath string) error {
	return d.rename(FS.Rename, oldpath, newpath)
}

// RenameNoReplace is [Dir.Rename], but fails with fs.ErrExist if newpath exists.
func (d *Dir) RenameNoReplace(oldpath, newpath string) error {
	return d.rename(FS.RenameNoReplace, oldpath, newpath)
}

func (d *Dir) rename(move func(FS, string, string) error, oldpath, newpath string) error {
	var err error = syscall.EXDEV
	if route(oldpath) == route(newpath) && (d == nil || d.holds(oldpath) == d.holds(newpath)) {
		err = retry(func() error { return move(d.fsys(oldpath), oldpath, newpath) })
	}
	if err != nil {
		return &os.LinkError{Op: "rename", Old: oldpath, New: newpath, Err: cause(err)}
	}
	return nil
}

// ReadDir returns the sorted names in a directory.
func (d *Dir) ReadDir(path string) (names []string, err error) {
	err = retryOpening(func() error {
		names, err = d.fsys(path).ReadDir(path)
		return err
	})
	slices.Sort(names)
	return names, pathError("readdir", path, err)
}

// Stat describes a file, following symbolic links.
func (d *Dir) Stat(path string) (info fs.FileInfo, err error) {
	err = retry(func() error {
		info, err = d.fsys(path).Stat(path)
		return err
	})
	return info, pathError("stat", path, err)
}

// SyncDir makes the creations, renames and removals in a directory durable.
func (d *Dir) SyncDir(path string) error {
	d.CountSync()
	return pathError("sync", path, retryOpening(func() error { return d.fsys(path).SyncDir(path) }))
}

// MkdirAll makes a directory and any missing parents, each of them durably.
func (d *Dir) MkdirAll(path string, mode fs.FileMode) error {
	err := d.checkDir(path)
	parent := Parent(path)
	if !errors.Is(err, fs.ErrNotExist) || parent == path {
		return err
	}
	if err := d.MkdirAll(parent, mode); err != nil {
		return err
	}
	err = retry(func() error { return d.fsys(path).Mkdir(path, mode) })
	// Whoever won a race to make it may not have synced the parent yet.
	if err != nil && d.checkDir(path) != nil {
		return pathError("mkdir", path, err)
	}
	return d.SyncDir(parent)
}

func (d *Dir) checkDir(path string) error {
	info, err := d.Stat(path)
	if err == nil && !info.IsDir() {
		err = errNotDir
	}
	return pathError("mkdir", path, err)
}

// Remove is [Dir.Remove] by path alone.
func Remove(path string) error { return byPath.Remove(path) }

// Rename is [Dir.Rename] by path alone.
func Rename(oldpath, newpath string) error { return byPath.Rename(oldpath, newpath) }

// RenameNoReplace is [Dir.RenameNoReplace] by path alone.
func RenameNoReplace(oldpath, newpath string) error { return byPath.RenameNoReplace(oldpath, newpath) }

// ReadDir is [Dir.ReadDir] by path alone.
func ReadDir(path string) ([]string, error) { return byPath.ReadDir(path) }

// ReadEntries is os.ReadDir for any FS.
func ReadEntries(path string) ([]fs.DirEntry, error) {
	if route(path) == osMount { // only here are there symbolic links, which Stat would follow
		return os.ReadDir(path)
	}
	names, err := ReadDir(path)
	var entries []fs.DirEntry
	for _, name := range names {
		info, err := Stat(filepath.Join(path, name))
		if err == nil {
			entries = append(entries, fs.FileInfoToDirEntry(info))
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return entries, err
}

// Stat is [Dir.Stat] by path alone.
func Stat(path string) (fs.FileInfo, error) { return byPath.Stat(path) }

// SyncDir is [Dir.SyncDir] by path alone.
func SyncDir(path string) error { return byPath.SyncDir(path) }

// MkdirAll is [Dir.MkdirAll] by path alone.
func MkdirAll(path string, mode fs.FileMode) error { return byPath.MkdirAll(path, mode) }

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
