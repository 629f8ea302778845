//go:build libpmem && cgo

package libpmem

/*
#cgo pkg-config: libpmem

// Together, noescape and nocallback keep the callers' buffers off the heap.
#cgo noescape go_msync
#cgo nocallback go_msync
#cgo noescape go_deep_drain
#cgo nocallback go_deep_drain
#cgo noescape go_deep_persist
#cgo nocallback go_deep_persist
#cgo noescape go_has_auto_flush
#cgo nocallback go_has_auto_flush
#cgo noescape go_is_pmem
#cgo nocallback go_is_pmem
#cgo noescape go_flush
#cgo nocallback go_flush
#cgo noescape go_deep_flush
#cgo nocallback go_deep_flush
#cgo noescape go_persist
#cgo nocallback go_persist
#cgo noescape go_memcpy
#cgo nocallback go_memcpy
#cgo noescape go_memcpy_nodrain
#cgo nocallback go_memcpy_nodrain
#cgo noescape go_memcpy_persist
#cgo nocallback go_memcpy_persist
#cgo noescape go_memmove
#cgo nocallback go_memmove
#cgo noescape go_memmove_nodrain
#cgo nocallback go_memmove_nodrain
#cgo noescape go_memmove_persist
#cgo nocallback go_memmove_persist
#cgo noescape go_memset
#cgo nocallback go_memset
#cgo noescape go_memset_nodrain
#cgo nocallback go_memset_nodrain
#cgo noescape go_memset_persist
#cgo nocallback go_memset_persist

#include "calls.h"
*/
import "C"

import (
	"io/fs"
	"syscall"
	"unsafe"

	"github.com/pmemkit/pmem/internal/sys/cgather"
)

const available = true

func mapFile(path string, size int64, flags MapFlags, mode fs.FileMode) ([]byte, bool, error) {
	cpath := C.CString(path)
	defer C.free(unsafe.Pointer(cpath))
	m := C.go_map_file(cpath, C.size_t(size), C.int(flags), C.mode_t(mode))
	if err := toError(opMapFile, path, m.failure); err != nil {
		return nil, false, err
	}
	return unsafe.Slice((*byte)(m.addr), m.len), m.is_pmem != 0, nil
}

func unmap(b []byte) error { return toError(opUnmap, "", C.go_unmap(addr(b), length(b))) }
func msync(b []byte) error { return toError("pmem_msync", "", C.go_msync(addr(b), length(b))) }

func deepDrain(b []byte) error {
	return toError("pmem_deep_drain", "", C.go_deep_drain(addr(b), length(b)))
}

func deepPersist(b []byte) error {
	return toError("pmem_deep_persist", "", C.go_deep_persist(addr(b), length(b)))
}

func hasAutoFlush() (bool, error) {
	var answer C.int
	err := toError("pmem_has_auto_flush", "", C.go_has_auto_flush(&answer))
	return answer > 0, err
}

func checkVersion(major, minor uint32) error {
	return toError("pmem_check_version", "", C.go_check_version(C.uint(major), C.uint(minor)))
}

func errorMsg() string     { return C.GoString(C.pmem_errormsg()) }
func hasHWDrain() bool     { return C.pmem_has_hw_drain() != 0 }
func isPmem(b []byte) bool { return C.go_is_pmem(addr(b), length(b)) != 0 }

func flush(b []byte)     { C.go_flush(addr(b), length(b)) }
func deepFlush(b []byte) { C.go_deep_flush(addr(b), length(b)) }
func persist(b []byte)   { C.go_persist(addr(b), length(b)) }
func drain()             { C.pmem_drain() }

func memcpy(dst, src []byte, f MemFlags) { C.go_memcpy(addr(dst), addr(src), length(dst), C.uint(f)) }
func memcpyNodrain(dst, src []byte)      { C.go_memcpy_nodrain(addr(dst), addr(src), length(dst)) }
func memcpyPersist(dst, src []byte)      { C.go_memcpy_persist(addr(dst), addr(src), length(dst)) }

func memmove(dst, src []byte, f MemFlags) { C.go_memmove(addr(dst), addr(src), length(dst), C.uint(f)) }
func memmoveNodrain(dst, src []byte)      { C.go_memmove_nodrain(addr(dst), addr(src), length(dst)) }
func memmovePersist(dst, src []byte)      { C.go_memmove_persist(addr(dst), addr(src), length(dst)) }

func gatherPersist(dst []byte, srcs [][]byte) { cgather.Persist(dst, srcs, nil) }

func memset(dst []byte, c byte, f MemFlags) { C.go_memset(addr(dst), C.int(c), length(dst), C.uint(f)) }
func memsetNodrain(dst []byte, c byte)      { C.go_memset_nodrain(addr(dst), C.int(c), length(dst)) }
func memsetPersist(dst []byte, c byte)      { C.go_memset_persist(addr(dst), C.int(c), length(dst)) }

// addr is nil for an empty slice: given an unaligned address, libpmem flushes
// its line even when the length is 0.
func addr(b []byte) *C.char {
	if len(b) == 0 {
		return nil
	}
	return (*C.char)(unsafe.Pointer(&b[0]))
}

func length(b []byte) C.size_t {
	return C.size_t(len(b))
}

func toError(op, path string, f C.failure) error {
	if f.errnum == 0 {
		return nil
	}
	defer C.free(unsafe.Pointer(f.message))
	return &Error{Op: op, Path: path, Errno: syscall.Errno(f.errnum), Message: C.GoString(f.message)}
}
