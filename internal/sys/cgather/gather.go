//go:build libpmem && cgo

package cgather

/*
#cgo pkg-config: libpmem
#cgo noescape pmemkit_gather
#cgo nocallback pmemkit_gather
#cgo noescape pmemkit_gather_short
#cgo nocallback pmemkit_gather_short
#include "gather.h"
*/
import "C"

import (
	"runtime"
	"unsafe"
)

// Persist copies srcs back to back to dst, which must have room, and drains once. No slice escapes.
// guard is nil or a guard_func of gather.h, whose result Persist returns.
func Persist(dst []byte, srcs [][]byte, guard unsafe.Pointer) (fault uintptr) {
	if len(srcs) > C.SHORT_LIST {
		return persistPinned(dst, srcs, guard)
	}
	// Passed by value, the pointers are arguments of the call, and so need no pins.
	var list C.short_list
	for i, src := range srcs {
		list.pieces[i].data = pointer(src)
		list.pieces[i].len = C.size_t(len(src))
	}
	return uintptr(C.pmemkit_gather_short(pointer(dst), list, C.size_t(len(srcs)), C.guard_func(guard)))
}

// persistPinned lets C read srcs itself, for which cgo wants each slice pinned.
func persistPinned(dst []byte, srcs [][]byte, guard unsafe.Pointer) (fault uintptr) {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	for _, src := range srcs {
		pinner.Pin(withoutEscape(src))
	}
	list := (*C.char)(unsafe.Pointer(&srcs[0]))
	return uintptr(C.pmemkit_gather(pointer(dst), list, C.size_t(len(srcs)), C.guard_func(guard)))
}

// withoutEscape hides b's address from escape analysis, or Pin would move every caller's buffers to the
// heap. Pin keeps only pointers into the heap, and a stack cannot move during a call that has no callback.
//
//go:nosplit
func withoutEscape(b []byte) *byte {
	address := uintptr(unsafe.Pointer(unsafe.SliceData(b)))
	return *(**byte)(unsafe.Pointer(&address))
}

func pointer(b []byte) *C.char { return (*C.char)(unsafe.Pointer(unsafe.SliceData(b))) }
