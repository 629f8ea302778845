package fileio

import "unsafe"

const (
	hugePage = 2 << 20
	// hugeFrom is the size from which a buffer is worth huge pages. The device gets a write as one
	// piece for each run of contiguous memory, and many pieces are slower.
	hugeFrom = 64 << 10
)

// NewBuffer returns an empty buffer with room for n bytes, from which WriteTailIn need not copy.
func NewBuffer(n int) []byte {
	if n < hugeFrom {
		return alignedBuffer(alignUp(int64(n), minBlock), minBlock)[:0]
	}
	b := alignedBuffer(alignUp(int64(n), hugePage), hugePage)
	adviseHuge(b)
	return b[:0]
}

// NewSectorBuffer returns n bytes whose address and capacity suit the largest sector that Linux allows.
func NewSectorBuffer(n int) []byte {
	const sector = 64 << 10
	if n > 2*sector {
		return NewBuffer(n)[:n]
	}
	return alignedBuffer(alignUp(int64(n), sector), sector)[:n]
}

// BlockPrefix returns how many bytes WriteTailIn wants before data that goes to off.
func BlockPrefix(off int64) int { return int(off % minBlock) }

// alignedBuffer returns n bytes at an address that is a multiple of align, a power of two.
func alignedBuffer(n, align int64) []byte {
	// The allocator aligns most sizes that are powers of two, which saves the padding.
	if align < hugePage {
		if b := make([]byte, n); gapToAlignment(b, align) == 0 {
			return b
		}
	}
	b := make([]byte, n+align)
	gap := gapToAlignment(b, align)
	return b[gap : gap+n : gap+n]
}

func gapToAlignment(b []byte, align int64) int64 {
	return int64(-uintptr(unsafe.Pointer(unsafe.SliceData(b))) & uintptr(align-1))
}

func alignDown(n, align int64) int64 { return n &^ (align - 1) }

func alignUp(n, align int64) int64 { return alignDown(n+align-1, align) }
