package vfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
)

// Resolve returns dir as an absolute path without links. Cleaning it as text would not do: ".."
// after a link leads from the link's target.
func Resolve(dir string) (string, error) {
	if dir == "" {
		return "", fmt.Errorf("%w: no directory was given", fs.ErrInvalid)
	}
	if runtime.GOOS == "windows" { // which itself cleans paths as text
		return filepath.Abs(dir)
	}
	if !filepath.IsAbs(dir) {
		wd, err := os.Getwd()
		if err != nil {
			return "", err
		}
		dir = wd + "/" + dir
	}
	missing := ""
	for {
		target, err := filepath.EvalSymlinks(dir)
		if err == nil {
			return filepath.Join(target, missing), nil
		}
		parent := Parent(dir)
		if len(parent) >= len(dir) {
			return filepath.Join(dir, missing), nil
		}
		dir, missing = parent, filepath.Join(filepath.Base(dir), missing)
	}
}

// SyncAncestors makes the path to dir durable, whoever made it and however recently. dir is as [Resolve] returns it.
func SyncAncestors(dir string) error {
	for ; !IsRoot(dir); dir = filepath.Dir(dir) {
		if err := IfSyncable(SyncDir(filepath.Dir(dir))); err != nil {
			return err
		}
	}
	return nil
}

// IfSyncable drops the error of a directory that cannot be opened or synced at all, which is not
// one that this user has just changed.
func IfSyncable(err error) error {
	for _, never := range []error{fs.ErrPermission, errors.ErrUnsupported, syscall.EINVAL, syscall.EROFS} {
		if errors.Is(err, never) {
			return nil
		}
	}
	return err
}
