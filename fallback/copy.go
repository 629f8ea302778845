package fallback

import (
	"fmt"
	"runtime"
	"unsafe"

	"github.com/pmemkit/pmem/internal/sys/cacheline"
	"github.com/pmemkit/pmem/internal/sys/dax"
)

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
	dst = fit(dst, src)
	if overlap(dst, src) {
		copy(dst, src)
		cacheline.Flush(dst)
		return
	}
	cacheline.Copy(dst, src)
}

// MemmovePersist is [MemmoveNodrain] and [Drain].
func MemmovePersist(dst, src []byte) {
	dst = fit(dst, src)
	if overlap(dst, src) {
		copy(dst, src)
		cacheline.Persist(dst)
		return
	}
	cacheline.CopyPersist(dst, src)
}

// MemsetNodrain fills dst with c and begins to write it back.
func MemsetNodrain(dst []byte, c byte) {
	var block [16 * cacheline.Size]byte
	if c != 0 {
		block[0] = c
		for n := 1; n < min(len(dst), len(block)); n *= 2 {
			copy(block[n:], block[:n])
		}
	}
	for len(dst) > 0 {
		// Each block ends on a line, so that no line is written twice.
		n := min(len(dst), len(block)-int(address(dst)%cacheline.Size))
		cacheline.Copy(dst, block[:n])
		dst = dst[n:]
	}
}

// MemsetPersist is [MemsetNodrain] and [Drain].
func MemsetPersist(dst []byte, c byte) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	MemsetNodrain(dst, c)
	Drain()
}

// Flush begins to write back the cache lines that b touches.
func Flush(b []byte) {
	cacheline.Flush(b)
}

// Drain waits for the flushes and Nodrain calls of this OS thread.
func Drain() {
	cacheline.Fence()
}

// Persist is [Flush] and [Drain].
func Persist(b []byte) {
	cacheline.Persist(b)
}

// Msync makes b, any part of a mapping from [MapFile], durable on any medium.
func Msync(b []byte) error {
	if err := dax.Msync(b); err != nil {
		return fmt.Errorf("fallback: %w", err)
	}
	return nil
}

// fit cuts dst to the length of src. Spare capacity does not count as room.
func fit(dst, src []byte) []byte {
	if len(dst) < len(src) {
		panic("fallback: dst is shorter than src")
	}
	return dst[:len(src)]
}

func overlap(a, b []byte) bool {
	return address(a) < address(b)+uintptr(len(b)) && address(b) < address(a)+uintptr(len(a))
}

func address(b []byte) uintptr {
	return uintptr(unsafe.Pointer(unsafe.SliceData(b)))
}
