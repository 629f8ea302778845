package cacheline

import (
	"encoding/binary"
	"hash/crc32"
)

// A frame is a header, data, and zeros to the end of a line. Its first four bytes hold the
// CRC-32C of the rest of the header and the data.
const (
	FrameHeader = 32
	// MaxFrameData is the most data that PersistFrame takes.
	MaxFrameData = piece
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// FrameSize returns the size of a frame with n bytes of data.
func FrameSize(n int) int { return (FrameHeader + n + Size - 1) &^ (Size - 1) }

// Folds reports whether the CPU can checksum vectors as it copies them, which makes PersistFrame fast.
func Folds() bool { return folds }

// PersistFrame stores a frame at the start of dst, which starts on a line, and fences. seed is the
// initial CRC. The CRC is of the bytes that are stored, even if data changes meanwhile. Where the CPU Folds,
// each vector is checksummed while its store is on the way.
func PersistFrame(dst []byte, header *[FrameHeader]byte, data []byte, seed uint32) {
	if len(data) > MaxFrameData || len(dst) < FrameSize(len(data)) || lineOffset(dst) != 0 {
		panic("cacheline: PersistFrame's conditions are not met")
	}
	if !folds {
		storeFrameGo(dst, header, data, seed)
		Persist(dst[:FrameSize(len(data))])
		return
	}
	storeFrame(&dst[0], header, data, seed)
}

// Checksum is crc32.Update for CRC-32C, and faster where the CPU Folds.
func Checksum(crc uint32, p []byte) uint32 {
	if !folds || len(p) > piece {
		return checksumLong(crc, p)
	}
	return checksum(crc, p)
}

func checksumLong(crc uint32, p []byte) uint32 {
	if !folds {
		return checksumGo(crc, p)
	}
	for len(p) > piece {
		crc, p = Checksum(crc, p[:piece]), p[piece:]
	}
	return checksum(crc, p)
}

// checksumGo and storeFrameGo are the plain Go twins of the assembly.

func checksumGo(crc uint32, p []byte) uint32 { return crc32.Update(crc, castagnoli, p) }

func storeFrameGo(dst []byte, header *[FrameHeader]byte, data []byte, seed uint32) {
	copy(dst, header[:])
	end := FrameHeader + copy(dst[FrameHeader:], data)
	clear(dst[end:FrameSize(len(data))])
	binary.LittleEndian.PutUint32(dst, checksumGo(seed, dst[4:end]))
}
