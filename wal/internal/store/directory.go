package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
)

// HoldsLog reports whether dir holds a log. It is an error if a new one must not be started there.
func HoldsLog(dir *vfs.Dir) (bool, error) {
	names, err := dir.ReadDir(dir.Path())
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil || slices.Contains(names, format.ControlName) {
		return err == nil, err
	}
	if slices.Contains(names, format.PartialName) {
		return false, fmt.Errorf("there is no log here, but a backup that is not finished; make it again: %w",
			fs.ErrNotExist)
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

// OpenDir opens the directory of a log or of a backup, so that new files there take after its control file.
// With keepsMode they get its mode too.
func OpenDir(path string, keepsMode bool) (*vfs.Dir, error) {
	dir, err := vfs.OpenDir(path)
	if err != nil {
		return nil, err
	}
	model := format.ControlName
	if _, err := dir.Stat(dir.Join(model)); errors.Is(err, fs.ErrNotExist) {
		names, _ := dir.ReadDir(path) // the caller is about to meet any error
		if at := slices.IndexFunc(names, format.IsSegmentName); at >= 0 {
			model = names[at] // it stands in for a control file that is lost
		}
	}
	dir.Imitate(dir.Join(model), keepsMode)
	return dir, nil
}

// RemoveKept removes what repairs, salvages and updates have kept. The caller syncs dir.
func RemoveKept(ctx context.Context, dir *vfs.Dir) error {
	return removeEach(ctx, dir, dir.Path(), format.IsKeptName)
}

// removeEach removes the chosen files and trees in parent. It follows no symbolic link.
func removeEach(ctx context.Context, dir *vfs.Dir, parent string, chosen func(name string) bool) error {
	names, err := dir.ReadDir(parent)
	if err != nil {
		return err
	}
	for _, name := range names {
		if !chosen(name) {
			continue
		}
		path := filepath.Join(parent, name)
		err := dir.Remove(path)
		if errors.Is(err, fs.ErrExist) { // which a directory that is not empty matches
			err = cmp.Or(removeEach(ctx, dir, path, func(string) bool { return true }), dir.Remove(path))
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}
