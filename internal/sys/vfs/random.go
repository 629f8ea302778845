package vfs

import (
	"crypto/rand"
	"encoding/base32"
	"encoding/binary"
)

// Seeded is a simulated FS that supplies the random bytes for its files, so that a run can be repeated.
type Seeded interface {
	FillRandom(b []byte)
}

// FillRandom fills b with bytes that no copy of the directory will draw too.
func (d *Dir) FillRandom(b []byte) {
	if d == nil || d.mount == nil {
		fillRandom(OS, b)
		return
	}
	fillRandom(d.mount.fsys, b)
}

// Random is FillRandom for a number.
func (d *Dir) Random() uint64 {
	var b [8]byte
	d.FillRandom(b[:])
	return binary.LittleEndian.Uint64(b[:])
}

// RandomText returns 32 random characters of the base32 alphabet, to name a file beside path.
func RandomText(path string) string {
	var b [20]byte
	fillRandom(At(path), b[:])
	return base32.StdEncoding.EncodeToString(b[:])
}

func fillRandom(fsys FS, b []byte) {
	if seeded, ok := fsys.(Seeded); ok {
		seeded.FillRandom(b)
		return
	}
	_, _ = rand.Read(b) // cannot fail
}
