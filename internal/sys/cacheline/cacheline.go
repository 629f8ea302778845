// Package cacheline moves bytes out of the CPU's caches, which is what makes
// them durable on persistent memory.
//
// A fence orders only the work of the CPU that runs it. Copy or Flush and the
// Fence after them therefore belong under runtime.LockOSThread. CopyPersist and
// Persist need no lock: they fence inside the assembly, where the scheduler
// cannot move the goroutine.
//
// Nothing here allocates or lets a slice escape, and debug.SetPanicOnFault
// makes a fault recoverable.
package cacheline

import "unsafe"

// Size is the length of a cache line in bytes.
const Size = 64

// piece bounds one call into assembly, which holds up the garbage collector
// because it cannot be preempted.
const piece = 256 << 10

// Copy copies src to the start of dst and begins to write it back, without a
// fence. On amd64, whole lines bypass the cache. The slices must not overlap.
// Copy panics, having stored nothing, if dst is shorter than src.
func Copy(dst, src []byte) {
	copyPieces(dst, src, false)
}

// CopyPersist is Copy and Fence on one CPU. It is fastest when dst starts on a
// line and src is a whole number of lines.
func CopyPersist(dst, src []byte) {
	n := len(src)
	if n == 0 || n > piece || n > len(dst) || (lineOffset(dst)|n)%Size != 0 {
		copyPieces(dst, src, true)
		return
	}
	storeLines(&dst[0], &src[0], n, nil, nil, true)
}

// Flush begins to write back every line that b touches, without a fence.
func Flush(b []byte) {
	flushPieces(b, false)
}

// Persist is Flush and Fence on one CPU.
func Persist(b []byte) {
	flushPieces(b, true)
}

// Fence waits for the copies and flushes that this CPU has begun.
func Fence() {
	storeFence()
}

// Supported reports whether this platform can flush from user space. Where it
// cannot, the copies still copy, but nothing becomes durable.
func Supported() bool {
	return supported
}

// Instructions names what was chosen for this CPU. The store is "avx512",
// "avx2", "sse2", "stp" or "go"; the flush is "clwb", "clflushopt", "clflush",
// "dc cvap", "dc cvac" or "none".
func Instructions() (store, flush string) {
	return storeNames[active.store], flushNames[active.flush]
}

// level is a choice of instructions, as indexes into storeNames and flushNames.
type level struct {
	store, flush uint8
}

func copyPieces(dst, src []byte, fence bool) {
	if len(dst) < len(src) {
		panic("cacheline: dst is shorter than src")
	}
	// The goroutine may change CPUs between pieces, so each has its own fence.
	for {
		n := min(len(src), piece-lineOffset(dst))
		copyPiece(dst[:n], src[:n], fence)
		if n == len(src) {
			return
		}
		dst, src = dst[n:], src[n:]
	}
}

// copyPiece stays out of line because its prologue is where a long copy yields.
//
//go:noinline
func copyPiece(dst, src []byte, fence bool) {
	start := min(len(dst), (Size-lineOffset(dst))%Size)
	end := start + (len(dst)-start)&^(Size-1)

	// A flush reaches a line in any CPU's cache, so the ragged edges may be
	// stored here and flushed by whichever CPU runs the assembly.
	var head, tail, to, from *byte
	if start > 0 {
		copy(dst[:start], src)
		head = &dst[0]
	}
	if end < len(dst) {
		copy(dst[end:], src[end:])
		tail = &dst[end]
	}
	if start < end {
		to, from = &dst[start], &src[start]
	}
	storeLines(to, from, end-start, head, tail, fence)
}

func flushPieces(b []byte, fence bool) {
	for len(b) > piece {
		n := piece - lineOffset(b)
		flushPiece(b[:n], fence)
		b = b[n:]
	}
	flushPiece(b, fence)
}

// flushPiece stays out of line because its prologue is where a long flush yields.
//
//go:noinline
func flushPiece(b []byte, fence bool) {
	flushLines(unsafe.SliceData(b), len(b), fence)
}

// lineOffset returns how far into a line b starts.
func lineOffset(b []byte) int {
	return int(uintptr(unsafe.Pointer(unsafe.SliceData(b))) % Size)
}
