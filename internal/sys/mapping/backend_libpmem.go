//go:build libpmem && cgo

package mapping

// The calls that can fault reach libpmem through guard.c, and not through raw. Go cannot recover
// from a signal inside C, so the point to jump back to must be set within the same C call. The
// guard's SIGBUS handler goes in front of Go's, and passes on every signal that is not its own.

/*
#cgo pkg-config: libpmem
#cgo noescape pmemkit_guard_copy
#cgo nocallback pmemkit_guard_copy
#cgo noescape pmemkit_guard_persist
#cgo nocallback pmemkit_guard_persist
#include "guard.h"
*/
import "C"

import (
	"unsafe"

	"github.com/pmemkit/pmem/internal/sys/cacheline"
	"github.com/pmemkit/pmem/internal/sys/cgather"
	"github.com/pmemkit/pmem/raw"
)

// Backend names the code that maps, copies and flushes: "libpmem", or "go" without
// that build tag.
const Backend = "libpmem"

// faultsPanic is false because this back end returns the address that faulted.
const faultsPanic = false

// streamsFrames is false because under this tag libpmem makes every durable store.
const streamsFrames = false

func init() { C.pmemkit_guard_install() }

func streamAndDrain(dst, src []byte) (fault uintptr) {
	dst = dst[:len(src)]
	var flags raw.MemFlags
	// Whole lines are cheaper streamed, even below libpmem's own threshold.
	if (address(dst)|uintptr(len(dst)))%cacheline.Size == 0 {
		flags = raw.MemNontemporal
	}
	return uintptr(C.pmemkit_guard_copy(pointer(dst), pointer(src), C.size_t(len(src)), C.unsigned(flags)))
}

func gatherAndDrain(dst []byte, srcs [][]byte) (fault uintptr) {
	return cgather.Persist(dst, srcs, C.pmemkit_guard_run)
}

func flushAndDrain(data []byte, ranges ...Range) (fault uintptr) {
	for _, r := range ranges {
		_ = data[r.Off : r.Off+r.N] // C checks no bounds
	}
	words := (*C.int64_t)(unsafe.Pointer(unsafe.SliceData(ranges)))
	return uintptr(C.pmemkit_guard_persist(pointer(data), words, C.size_t(len(ranges))))
}

func pointer(b []byte) *C.char { return (*C.char)(unsafe.Pointer(unsafe.SliceData(b))) }
