package mapping

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"syscall"
	"unsafe"
)

// ErrFault is matched by the error of an access that faulted. It matches EIO in turn.
var ErrFault = fmt.Errorf("memory fault (the file shrank, the disk is full or the medium is bad): %w", syscall.EIO)

// addressError is what the runtime panics with on a fault.
type addressError interface {
	runtime.Error
	Addr() uintptr
}

// guard turns a fault into *err, and lets any other panic go on. Use it as
//
//	defer m.guard("write", debug.SetPanicOnFault(true), &err)
func (m *Mapping) guard(op string, previous bool, err *error) {
	debug.SetPanicOnFault(previous)
	switch reason := recover().(type) {
	case nil:
	case addressError:
		*err = m.faultAt(op, reason.Addr())
	default:
		panic(reason)
	}
}

// checkFault converts a back end's result: 0, or the address that faulted.
func (m *Mapping) checkFault(op string, addr uintptr) error {
	if addr == 0 {
		return nil
	}
	return m.faultAt(op, addr)
}

func (m *Mapping) faultAt(op string, addr uintptr) error {
	if off := addr - address(m.data); off < uintptr(len(m.data)) {
		return m.pathError(op, fmt.Errorf("at offset %d: %w", off, ErrFault))
	}
	return m.pathError(op, fmt.Errorf("in the caller's buffer: %w", ErrFault))
}

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

func word(b []byte) *uint64 { return (*uint64)(unsafe.Pointer((*[8]byte)(b))) }
