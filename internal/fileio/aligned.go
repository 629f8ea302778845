package fileio

import "unsafe"

// alignedBuffer returns n bytes at an address that is a multiple of align, a power of two.
func alignedBuffer(n, align int64) []byte {
	// The allocator aligns most sizes that are powers of two, which saves the padding.
	if b := make([]byte, n); gapToAlignment(b, align) == 0 {
		return b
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
