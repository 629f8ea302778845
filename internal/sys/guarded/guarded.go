//go:build libpmem && cgo

package guarded

/*
#cgo pkg-config: libpmem
#cgo noescape pmemkit_guard_copy
#cgo nocallback pmemkit_guard_copy
#cgo noescape pmemkit_guard_flush
#cgo nocallback pmemkit_guard_flush
#include <libpmem.h>
#include "guard.h"
*/
import "C"

import "unsafe"

const lineSize = 64

func init() { C.pmemkit_guard_install() }

// Copy copies src to dst, which must not overlap it, flushes, and drains if asked.
// It returns 0, or the address that faulted.
func Copy(dst, src []byte, drain bool) (fault uintptr) {
	dst = dst[:len(src)]
	var flags C.unsigned
	if !drain {
		flags |= C.PMEM_F_MEM_NODRAIN
	}
	// Whole lines are cheaper streamed, even below libpmem's own threshold.
	if (uintptr(unsafe.Pointer(pointer(dst)))|uintptr(len(dst)))%lineSize == 0 {
		flags |= C.PMEM_F_MEM_NONTEMPORAL
	}
	return uintptr(C.pmemkit_guard_copy(pointer(dst), pointer(src), C.size_t(len(src)), flags))
}

// Flush flushes b, and drains if asked. It returns 0, or the address that faulted.
func Flush(b []byte, drain bool) (fault uintptr) {
	var drainFlag C.int
	if drain {
		drainFlag = 1
	}
	return uintptr(C.pmemkit_guard_flush(pointer(b), C.size_t(len(b)), drainFlag))
}

func pointer(b []byte) *C.char { return (*C.char)(unsafe.Pointer(unsafe.SliceData(b))) }
