//go:build !linux

package vfs

// Unnamed is a flag that only Linux has. Here the Open of a directory fails.
const Unnamed = 0

// HasFUA reports whether the file's block device is known to have a write-back cache, and writes
// that go through it (force unit access).
func (*File) HasFUA() bool { return false }
