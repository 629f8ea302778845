package vfs

import (
	"crypto/rand"
	"encoding/binary"
)

// Random returns a number that no copy of the directory will draw too.
func (d *Dir) Random() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // cannot fail
	return binary.LittleEndian.Uint64(b[:])
}
