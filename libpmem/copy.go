package libpmem

import "github.com/pmemkit/pmem/internal/sys/simulated"

// MemFlags tune [Memcpy], [Memmove] and [Memset]. With none, those persist.
type MemFlags uint32

const (
	// MemNodrain leaves the drain to the caller.
	MemNodrain MemFlags = 1 << iota
	// MemNontemporal asks for stores that bypass the cache.
	MemNontemporal
	// MemTemporal asks for ordinary stores and a flush.
	MemTemporal
	// MemWC asks for write combining; on amd64 it is MemNontemporal.
	MemWC
	// MemWB asks for write-back stores; on amd64 it is MemTemporal.
	MemWB
	// MemNoflush neither flushes nor drains.
	MemNoflush
)

// Memcpy copies src to the start of dst, which it must not overlap. Like every
// copy here, it panics if dst is shorter than src, and flushes nothing if both
// start at the same address. It is pmem_memcpy.
func Memcpy(dst, src []byte, flags MemFlags) {
	memcpy(fit(dst, src), src, flags)
	simulated.Copied(dst, src, uint32(flags))
}

// MemcpyNodrain is [Memcpy] up to the drain. It is pmem_memcpy_nodrain.
func MemcpyNodrain(dst, src []byte) {
	memcpyNodrain(fit(dst, src), src)
	simulated.Copied(dst, src, simulated.Nodrain)
}

// MemcpyPersist is [MemcpyNodrain] and [Drain]. It is pmem_memcpy_persist.
func MemcpyPersist(dst, src []byte) {
	memcpyPersist(fit(dst, src), src)
	simulated.Copied(dst, src, 0)
}

// Memmove is [Memcpy] for slices that may overlap. It is pmem_memmove.
func Memmove(dst, src []byte, flags MemFlags) {
	memmove(fit(dst, src), src, flags)
	simulated.Copied(dst, src, uint32(flags))
}

// MemmoveNodrain is [Memmove] up to the drain. It is pmem_memmove_nodrain.
func MemmoveNodrain(dst, src []byte) {
	memmoveNodrain(fit(dst, src), src)
	simulated.Copied(dst, src, simulated.Nodrain)
}

// MemmovePersist is [MemmoveNodrain] and [Drain]. It is pmem_memmove_persist.
func MemmovePersist(dst, src []byte) {
	memmovePersist(fit(dst, src), src)
	simulated.Copied(dst, src, 0)
}

// GatherPersist copies srcs back to back to the start of dst, in order and each as by
// [MemmoveNodrain], and makes them all durable with one drain. It panics, having stored
// nothing, if dst is shorter than their sum. libpmem has no such function: this is a loop
// in C, so that all the pieces cost one cgo call.
func GatherPersist(dst []byte, srcs [][]byte) {
	dst = fitAll(dst, srcs)
	gatherPersist(dst, srcs)
	simulated.Stored(dst, 0)
}

// Memset fills dst with c. It is pmem_memset.
func Memset(dst []byte, c byte, flags MemFlags) {
	memset(dst, c, flags)
	simulated.Stored(dst, uint32(flags))
}

// MemsetNodrain is [Memset] up to the drain. It is pmem_memset_nodrain.
func MemsetNodrain(dst []byte, c byte) {
	memsetNodrain(dst, c)
	simulated.Stored(dst, simulated.Nodrain)
}

// MemsetPersist is [MemsetNodrain] and [Drain]. It is pmem_memset_persist.
func MemsetPersist(dst []byte, c byte) {
	memsetPersist(dst, c)
	simulated.Stored(dst, 0)
}

// fit cuts dst to the length of src. Spare capacity does not count as room.
func fit(dst, src []byte) []byte {
	if len(dst) < len(src) {
		panic("libpmem: dst is shorter than src")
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
