//go:build !libpmem || !cgo

package mapping

import "github.com/pmemkit/pmem/raw"

// Backend names the code that maps, copies and flushes: "go", or "libpmem" under
// that build tag.
const Backend = "go"

// faultsPanic says that this back end reports a fault by a panic, which guard
// catches, and never by its result.
const faultsPanic = true

// streamsFrames says that this back end may use the assembly that checksums as it stores.
const streamsFrames = true

func stream(dst, src []byte) (fault uintptr)         { raw.MemmoveNodrain(dst, src); return 0 }
func streamAndDrain(dst, src []byte) (fault uintptr) { raw.MemmovePersist(dst, src); return 0 }
func flush(b []byte) (fault uintptr)                 { raw.Flush(b); return 0 }
func flushAndDrain(b []byte) (fault uintptr)         { raw.Persist(b); return 0 }
