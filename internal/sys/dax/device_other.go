//go:build !linux

package dax

import "io/fs"

// findDevice finds none: only Linux has device DAX.
func findDevice(fs.FileInfo) (*device, error) {
	return nil, nil
}

// NodeOf finds none: only Linux has sysfs.
func NodeOf(fs.FileInfo) Node { return "" }
