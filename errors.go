package pmem

import (
	"fmt"
	"io/fs"
)

var errReadOnly = fmt.Errorf("the region is read-only: %w", fs.ErrPermission)

// invalidf describes a bad argument.
func invalidf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), fs.ErrInvalid)
}

func opError(op, path string, err error) error {
	return packageError(&fs.PathError{Op: op, Path: path, Err: err})
}

func packageError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("pmem: %w", err)
}
