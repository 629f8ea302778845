//go:build !linux

package vfs

// Volatile reports whether path is known to be on a file system that lives in memory.
func Volatile(string) bool { return false }
