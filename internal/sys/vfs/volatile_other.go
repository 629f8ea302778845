//go:build !linux

package vfs

import "os"

// Volatile reports whether path is known to be on a file system that lives in memory.
func Volatile(string) bool { return false }

// InMemory reports whether the file is known to be on a file system that has no storage behind its page cache.
func InMemory(*os.File) bool { return false }

func flushlessOption(string) string { return "" }
