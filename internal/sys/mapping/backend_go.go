//go:build !libpmem || !cgo

package mapping

import (
	"os"

	"github.com/pmemkit/pmem/internal/sys/cacheline"
)

// Backend names the code that maps, copies and flushes: "go", or "libpmem" under
// that build tag.
const Backend = "go"

// faultsPanic says that this back end reports a fault by a panic, which guard
// catches, and never by its result.
const faultsPanic = true

// streamsFrames says that this back end may use the assembly that checksums as it stores.
const streamsFrames = true

func mapRegion(f *os.File, size int64, writable bool) (region, error) {
	return mapWithGo(f, size, writable)
}

func stream(dst, src []byte) (fault uintptr) {
	cacheline.Copy(dst, src)
	return 0
}

func streamAndDrain(dst, src []byte) (fault uintptr) {
	cacheline.CopyPersist(dst, src)
	return 0
}

func flush(b []byte) (fault uintptr) {
	cacheline.Flush(b)
	return 0
}

func flushAndDrain(b []byte) (fault uintptr) {
	cacheline.Persist(b)
	return 0
}

func drain() { cacheline.Fence() }
