//go:build !unix

package pebblefs

import (
	"errors"
	"io/fs"

	"github.com/cockroachdb/pebble/v2/wal"
)

// isNative is false where directories have no locks or modes.
func isNative(wal.Dir) bool { return false }

func lockDir(string) (unlock func(), err error) { return nil, errors.ErrUnsupported }

func narrowDir(_, _, _ string) (withheld fs.FileMode, err error) { return 0, errors.ErrUnsupported }
