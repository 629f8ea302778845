package cacheline

import (
	"encoding/binary"
	"hash/crc32"
)

// A frame is a header, data, and zeros to the end of a line. Its first four bytes hold the
// CRC-32C of the rest of the header and the data.
const (
	FrameHeader = 32
	// MaxFrameData is the most data that a frame takes.
	MaxFrameData = piece
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// FrameSize returns the size of a frame with n bytes of data.
func FrameSize(n int) int { return (FrameHeader + n + Size - 1) &^ (Size - 1) }

// Fuses reports whether the CPU can checksum a frame as it copies it, which makes frames fast.
func Fuses() bool { return fuses }

// CopyFrame stores a frame at the start of dst, which starts on a line, and begins to write it back,
// without a fence. seed is the initial CRC. The CRC is of the bytes that are stored, even if data changes meanwhile.
func CopyFrame(dst []byte, header *[FrameHeader]byte, data []byte, seed uint32) {
	copyFrame(dst, header, data, seed, false)
}

// PersistFrame is CopyFrame and Fence on one CPU.
func PersistFrame(dst []byte, header *[FrameHeader]byte, data []byte, seed uint32) {
	copyFrame(dst, header, data, seed, true)
}

func copyFrame(dst []byte, header *[FrameHeader]byte, data []byte, seed uint32, fence bool) {
	if len(data) > MaxFrameData || len(dst) < FrameSize(len(data)) || lineOffset(dst) != 0 {
		panic("cacheline: a frame is too long, or does not start on a line")
	}
	switch {
	case !fuses:
		storeFrameGo(dst, header, data, seed)
		flushPieces(dst[:FrameSize(len(data))], fence)
	case folds:
		storeFrameAVX512(&dst[0], header, data, seed, fence)
	default:
		storeFrameSSE(&dst[0], header, data, seed, fence)
	}
}

// PrefetchPages is for a writer that goes through the page-aligned b in order, and has just stored from start
// to end. It has the CPU look up the next pages while those stores drain, which saves a TLB miss in each.
func PrefetchPages(b []byte, start, end int) {
	const page, lead = 4096, 2 * 4096
	// A page's last line is the one that is stored to latest.
	for at := (max(start+lead, end)+page-1)&^(page-1) + page - Size; at < min(end+lead+page-Size, len(b)); at += page {
		prefetch(&b[at])
	}
}

// Checksum is crc32.Update for CRC-32C, and faster with VPCLMULQDQ.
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
