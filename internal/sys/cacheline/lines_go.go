package cacheline

import (
	"sync/atomic"
	"unsafe"
)

// These are the plain Go twins of the assembly. They serve the platforms that
// have none, and tests hold the assembly to them.

func storeLinesGo(dst, src *byte, n int, fence bool) {
	copy(unsafe.Slice(dst, n), unsafe.Slice(src, n))
	if fence {
		storeFenceGo()
	}
}

func flushLinesGo(p *byte, n int, fence bool) (covered int) {
	if fence {
		storeFenceGo()
	}
	if n == 0 {
		return 0
	}
	return (lineOffset(unsafe.Slice(p, n)) + n + Size - 1) &^ (Size - 1)
}

var barrier atomic.Uint32

// storeFenceGo orders earlier stores before later ones, as any atomic
// read-modify-write does.
func storeFenceGo() {
	barrier.Add(1)
}
