package cacheline

import "golang.org/x/sys/cpu"

const (
	storeSSE2 = iota
	storeAVX2
	storeAVX512
)

const (
	flushCLFLUSH = iota
	flushCLFLUSHOPT
	flushCLWB
)

var (
	storeNames = [...]string{storeSSE2: "sse2", storeAVX2: "avx2", storeAVX512: "avx512"}
	flushNames = [...]string{flushCLFLUSH: "clflush", flushCLFLUSHOPT: "clflushopt", flushCLWB: "clwb"}
)

// choose picks the best instructions that the CPU has and the environment
// allows. As in libpmem, each switch rules out one instruction and no other.
func choose(getenv func(string) string) level {
	var l level
	switch {
	case cpu.X86.HasAVX512F && getenv("PMEM_AVX512F") != "0":
		l.store = storeAVX512
	case cpu.X86.HasAVX2 && getenv("PMEM_AVX") != "0":
		l.store = storeAVX2
	}
	switch hasCLFLUSHOPT, hasCLWB := flushFeatures(); {
	case hasCLWB && getenv("PMEM_NO_CLWB") != "1":
		l.flush = flushCLWB
	case hasCLFLUSHOPT && getenv("PMEM_NO_CLFLUSHOPT") != "1":
		l.flush = flushCLFLUSHOPT
	}
	return l
}

// flushFeatures reads the two CPUID bits that x/sys/cpu leaves out.
func flushFeatures() (hasCLFLUSHOPT, hasCLWB bool) {
	const extendedFeatures = 7
	if highest, _ := cpuid(0); highest < extendedFeatures {
		return false, false
	}
	_, ebx := cpuid(extendedFeatures)
	return ebx&(1<<23) != 0, ebx&(1<<24) != 0
}

func cpuid(leaf uint32) (eax, ebx uint32)
