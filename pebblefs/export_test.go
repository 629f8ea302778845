package pebblefs

import (
	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// Wrap returns the file system that Open gives to Pebble.
func Wrap(inner vfs.FS) vfs.FS {
	o := &pebble.Options{FS: inner}
	o.EnsureDefaults()
	return wrapFor(o, inner, nil)
}
