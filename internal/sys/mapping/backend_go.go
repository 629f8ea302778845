//go:build !libpmem || !cgo

package mapping

import (
	"runtime"

	"github.com/pmemkit/pmem/raw"
)

// Backend names the code that maps, copies and flushes: "go", or "libpmem" under
// that build tag.
const Backend = "go"

// faultsPanic says that this back end reports a fault by a panic, which guard
// catches, and never by its result.
const faultsPanic = true

// streamsFrames says that this back end may use the assembly that checksums as it stores.
const streamsFrames = true

func streamAndDrain(dst, src []byte) (fault uintptr) {
	raw.MemmovePersist(dst, src)
	return 0
}

func gatherAndDrain(dst []byte, srcs [][]byte) (fault uintptr) {
	raw.GatherPersist(dst, srcs)
	return 0
}

func flushAndDrain(data []byte, ranges ...Range) (fault uintptr) {
	if len(ranges) == 1 {
		raw.Persist(data[ranges[0].Off:][:ranges[0].N])
		return 0
	}
	// A drain orders only the flushes of its own thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for _, r := range ranges {
		raw.Flush(data[r.Off:][:r.N])
	}
	raw.Drain()
	return 0
}
