package perm

import (
	"os"

	"golang.org/x/sys/unix"
)

const aclAttribute = "system.posix_acl_access"

// aclOf returns nil for a file whose mode says all.
func aclOf(path string) []byte {
	size, err := unix.Getxattr(path, aclAttribute, nil)
	if err != nil {
		return nil
	}
	acl := make([]byte, size)
	_, _ = unix.Getxattr(path, aclAttribute, acl) // setACL refuses one that is left as zeros
	return acl
}

// setACL replaces the list that a new file has inherited. A nil one removes it.
func setACL(f *os.File, acl []byte) error {
	if acl != nil {
		return unix.Fsetxattr(int(f.Fd()), aclAttribute, acl, 0)
	}
	if aclOf(f.Name()) == nil {
		return nil
	}
	return unix.Fremovexattr(int(f.Fd()), aclAttribute)
}
