package backup

import (
	"errors"
	"path/filepath"
	"slices"

	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// Discard removes a directory that Fill was given.
func Discard(dir string) error {
	if err := empty(dir, func(string) bool { return false }); err != nil {
		return err
	}
	return vfs.Remove(dir)
}

// empty removes the files of dir that are not to be kept.
func empty(dir string, keep func(name string) bool) error {
	names, err := vfs.ReadDir(dir)
	if slices.Contains(names, format.ControlName) { // first, so that what is left is no log
		err = vfs.Remove(filepath.Join(dir, format.ControlName))
	}
	for _, name := range names {
		if name != format.ControlName && !keep(name) {
			err = errors.Join(err, vfs.Remove(filepath.Join(dir, name)))
		}
	}
	return err
}
