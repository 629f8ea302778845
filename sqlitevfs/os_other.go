//go:build !linux

package sqlitevfs

import "os"

func datasync(f *os.File) error { return f.Sync() }
