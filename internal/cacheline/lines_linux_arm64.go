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
	if cpu.ARM64.HasDCPOP {
		return level{flush: flushCVAP}
	}
	return level{flush: flushCVAC}
}

func cacheType() uint64
