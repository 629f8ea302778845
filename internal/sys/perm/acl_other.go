//go:build !linux

package perm

import "os"

func aclOf(string) []byte { return nil }

func setACL(*os.File, []byte) error { return nil }
