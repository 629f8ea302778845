//go:build !linux

package sqlitevfs

import "os"

func datasync(f *os.File) error { return f.Sync() }

func aclOf(string) []byte { return nil }

func setACL(*os.File, []byte) error { return nil }
