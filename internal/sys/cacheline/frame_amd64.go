package cacheline

import (
	"hash/crc32"

	"golang.org/x/sys/cpu"
)

// fuses says that the CPU can run the SSE routine, and folds that it can run those for AVX-512 too.
var (
	fuses = cpu.X86.HasSSE41 && cpu.X86.HasSSE42 && cpu.X86.HasPCLMULQDQ
	folds = active.store == storeAVX512 && cpu.X86.HasAVX512VPCLMULQDQ && cpu.X86.HasAVX512BW &&
		cpu.X86.HasAVX512VL && cpu.X86.HasAVX512DQ && cpu.X86.HasAVX512VBMI2 && cpu.X86.HasBMI2 && cpu.X86.HasSSE42
)

// multipliers is read by the assembly: pairs that carry 16 bytes forward by two lines, by one, and
// from each lane of a line to its last.
var multipliers = [6][2]uint64{forward(128), forward(64), forward(48), forward(32), forward(16), {}}

var _ = &multipliers // linters do not read assembly

// forward returns what to multiply the halves of 16 bytes by, without carries, so that the sum
// adds as much to a CRC when it lies n bytes later.
func forward(n int) [2]uint64 { return [2]uint64{power(8*n + 31), power(8*n - 33)} }

// power returns x^n modulo the polynomial, bit-reflected.
func power(n int) uint64 {
	r := uint32(1) << 31
	for range n {
		r = r>>1 ^ crc32.Castagnoli*(r&1)
	}
	return uint64(r)
}

//go:noescape
func checksum(crc uint32, p []byte) uint32

//go:noescape
func storeFrameAVX512(dst *byte, header *[FrameHeader]byte, data []byte, seed uint32, fence bool)

//go:noescape
func storeFrameSSE(dst *byte, header *[FrameHeader]byte, data []byte, seed uint32, fence bool)

//go:noescape
func prefetch(p *byte)
