package cacheline

import "golang.org/x/sys/cpu"

const (
	flushCVAC = iota
	flushCVAP
)

var (
	// STNP is only a hint and promises no write-back, so lines are stored in
	// the ordinary way and then cleaned.
	storeNames = [...]string{"stp"}
	flushNames = [...]string{flushCVAC: "dc cvac", flushCVAP: "dc cvap"}
)

// stride is how many bytes one DC instruction is sure to clean. CTR_EL0 has the
// smallest data line as a power of two, in words. The assembly reads stride.
var stride = min(Size, 4<<(cacheType()>>16&0xf))

// choose heeds no switch: DC CVAC on a CPU that has DC CVAP may stop short of
// the point of persistence.
func choose(func(string) string) level {
	if cpu.ARM64.HasDCPOP && !underUserModeQEMU() {
		return level{flush: flushCVAP}
	}
	return level{flush: flushCVAC}
}

// underUserModeQEMU recognises qemu-aarch64's default CPU, which in QEMU 7.2
// advertises DC CVAP and then raises SIGILL for it. No hardware can match:
// implementer 0 is reserved for software.
func underUserModeQEMU() bool {
	const userModeCacheType = 0x80038003
	return cacheType() == userModeCacheType && cpu.ARM64.HasCPUID && mainID()>>24&0xff == 0
}

func cacheType() uint64

func mainID() uint64
