package fallback

import (
	"runtime"
	"unsafe"

	"github.com/pmemkit/pmem/internal/sys/cacheline"
	"github.com/pmemkit/pmem/internal/sys/simulated"
)

// MemFlags tune [Memcpy], [Memmove] and [Memset]. With none, those persist.
type MemFlags uint32

const (
	// MemNodrain leaves the drain to the caller.
	MemNodrain MemFlags = 1 << iota
	// MemNontemporal asks for stores that bypass the cache, which is the default.
	MemNontemporal
	// MemTemporal asks for ordinary stores and a flush.
	MemTemporal
	// MemWC is MemNontemporal.
	MemWC
	// MemWB is MemTemporal.
	MemWB
	// MemNoflush neither flushes nor drains.
	MemNoflush
)

// cached reports whether the flags ask for ordinary stores.
func (f MemFlags) cached() bool {
	return f&MemNoflush != 0 || f&(MemTemporal|MemWB) != 0 && f&(MemNontemporal|MemWC) == 0
}

// finish does what the flags ask for after ordinary stores to b.
func (f MemFlags) finish(b []byte) {
	if f&(MemNoflush|MemNodrain) == 0 {
		cacheline.Persist(b)
	} else if f&MemNoflush == 0 {
		cacheline.Flush(b)
	}
}

// Memcpy is [MemcpyPersist], as the flags amend it.
func Memcpy(dst, src []byte, flags MemFlags) { Memmove(dst, src, flags) }

// Memmove is [Memcpy] for slices that may overlap.
func Memmove(dst, src []byte, flags MemFlags) {
	switch {
	case flags.cached():
		flags.finish(dst[:copy(fit(dst, src), src)])
		simulated.Copied(dst, src, uint32(flags))
	case flags&MemNodrain != 0:
		MemmoveNodrain(dst, src)
	default:
		MemmovePersist(dst, src)
	}
}

// Memset is [MemsetPersist], as the flags amend it.
func Memset(dst []byte, c byte, flags MemFlags) {
	switch {
	case flags.cached():
		fill(dst, c)
		flags.finish(dst)
		simulated.Stored(dst, uint32(flags))
	case flags&MemNodrain != 0:
		MemsetNodrain(dst, c)
	default:
		MemsetPersist(dst, c)
	}
}

// MemcpyNodrain copies src to the start of dst, which it must not overlap, and
// begins to write it back. Like every copy here, it panics if dst is shorter
// than src.
func MemcpyNodrain(dst, src []byte) {
	MemmoveNodrain(dst, src)
}

// MemcpyPersist is [MemcpyNodrain] and [Drain].
func MemcpyPersist(dst, src []byte) {
	MemmovePersist(dst, src)
}

// MemmoveNodrain is [MemcpyNodrain] for slices that may overlap.
func MemmoveNodrain(dst, src []byte) {
	move(fit(dst, src), src)
	simulated.Copied(dst, src, simulated.Nodrain)
}

// move copies src to dst, which is as long, and begins to write it back.
func move(dst, src []byte) {
	if overlap(dst, src) {
		copy(dst, src)
		cacheline.Flush(dst)
	} else {
		cacheline.Copy(dst, src)
	}
}

// MemmovePersist is [MemmoveNodrain] and [Drain].
func MemmovePersist(dst, src []byte) {
	dst = fit(dst, src)
	if overlap(dst, src) {
		copy(dst, src)
		cacheline.Persist(dst)
	} else {
		cacheline.CopyPersist(dst, src)
	}
	simulated.Copied(dst, src, 0)
}

// GatherPersist copies srcs back to back to the start of dst, in order and each as by
// [MemmoveNodrain], and makes them all durable with one drain. It panics, having stored
// nothing, if dst is shorter than their sum.
func GatherPersist(dst []byte, srcs [][]byte) {
	dst = fitAll(dst, srcs)
	gather(dst, srcs)
	simulated.Stored(dst, 0)
}

func gather(dst []byte, srcs [][]byte) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer cacheline.Fence() // even after a fault, so that no earlier store lands on top of a later write
	for _, src := range srcs {
		move(dst[:len(src)], src)
		dst = dst[len(src):]
	}
}

// MemsetNodrain fills dst with c and begins to write it back.
func MemsetNodrain(dst []byte, c byte) {
	var block [16 * cacheline.Size]byte
	if c != 0 {
		fill(block[:min(len(dst), len(block))], c)
	}
	for rest := dst; len(rest) > 0; {
		// Each block ends on a line, so that no line is written twice.
		n := min(len(rest), len(block)-int(address(rest)%cacheline.Size))
		cacheline.Copy(rest, block[:n])
		rest = rest[n:]
	}
	simulated.Stored(dst, simulated.Nodrain)
}

// MemsetPersist is [MemsetNodrain] and [Drain].
func MemsetPersist(dst []byte, c byte) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	MemsetNodrain(dst, c)
	Drain()
}

func fill(b []byte, c byte) {
	for n := copy(b, []byte{c}); n < len(b); {
		n += copy(b[n:], b[:n])
	}
}

// fit cuts dst to the length of src. Spare capacity does not count as room.
func fit(dst, src []byte) []byte {
	if len(dst) < len(src) {
		panic("fallback: dst is shorter than src")
	}
	return dst[:len(src)]
}

// fitAll is fit for srcs back to back.
func fitAll(dst []byte, srcs [][]byte) []byte {
	n := 0
	for _, src := range srcs {
		n += len(fit(dst[n:], src))
	}
	return dst[:n]
}

func overlap(a, b []byte) bool {
	return address(a) < address(b)+uintptr(len(b)) && address(b) < address(a)+uintptr(len(a))
}

func address(b []byte) uintptr {
	return uintptr(unsafe.Pointer(unsafe.SliceData(b)))
}
