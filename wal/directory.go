package wal

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
)

// resolve returns dir as an absolute path without links. Cleaning it as text would not do: ".."
// after a link leads from the link's target.
func resolve(dir string) (string, error) {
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
		parent := vfs.Parent(dir)
		if len(parent) >= len(dir) {
			return filepath.Join(dir, missing), nil
		}
		dir, missing = parent, filepath.Join(filepath.Base(dir), missing)
	}
}

// holdsLog reports whether dir holds a log. It is an error if a new one must not be started there.
func holdsLog(dir *vfs.Dir) (bool, error) {
	names, err := dir.ReadDir(dir.Path())
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil || slices.Contains(names, format.ControlName) {
		return err == nil, err
	}
	if slices.Contains(names, format.PartialName) {
		return false, fmt.Errorf("there is no log here, but a backup that is not finished; make it again: %w", fs.ErrNotExist)
	}
	controlPath := dir.Join(format.ControlName)
	if at := slices.IndexFunc(names, format.IsSegmentName); at >= 0 {
		// A listing is no snapshot: it can miss a control file that another process has just made.
		if _, err := dir.Stat(controlPath); err == nil {
			return true, nil
		}
		return false, &format.Damage{Path: controlPath, Reason: "segment " + names[at] + " has no control file"}
	}
	if name, program := format.ForeignLog(names); name != "" {
		return false, fmt.Errorf("%q looks like part of a log of %s; choose another directory", name, program)
	}
	return false, nil
}

// syncAncestors makes the path to dir durable, whoever made it and however recently. A directory
// that cannot be opened or synced at all is not one that this user has just changed.
func syncAncestors(dir string) error {
	for ; !vfs.IsRoot(dir); dir = filepath.Dir(dir) {
		err := vfs.SyncDir(filepath.Dir(dir))
		if err != nil && !errors.Is(err, fs.ErrPermission) && !errors.Is(err, errors.ErrUnsupported) &&
			!errors.Is(err, syscall.EINVAL) && !errors.Is(err, syscall.EROFS) {
			return err
		}
	}
	return nil
}
