// Package simulated tells a mounted simulator what fallback and libpmem do on its files. With
// nothing mounted, a report costs one atomic load. No caller's slice escapes to the heap.
//
// Where the two back ends differ, it reports only what both of them promise.
package simulated

import (
	"bytes"
	"runtime"
	"syscall"
	"unsafe"

	"github.com/pmemkit/pmem/internal/sys/dax"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// Machine is a mounted file system whose mappings are simulated.
type Machine interface {
	vfs.FS
	// MapFile is pmem_map_file, for a request that is valid.
	MapFile(path string, size int64, flags int) (*vfs.View, error)
	// Unmap removes the mapping from MapFile that is exactly n bytes at addr, if there is one.
	Unmap(addr uintptr, n int) bool
	// ViewAt returns a mapping that holds n bytes at addr, and their offset in it, or else nil.
	ViewAt(addr uintptr, n int) (view *vfs.View, off int64)
	// Drain is a fence that names no mapping. It is ignored unless the goroutine has used this Machine.
	Drain(goroutine uint64)
	// Strict reports whether the Machine tests a user's code, for which a call should do no more than it promises.
	Strict() bool
}

// The flags of libpmem's copies that bear on durability.
const (
	Nodrain = 1 << 0
	Noflush = 1 << 5
)

// Holds reports whether path is on a Machine.
func Holds(path string) bool {
	_, ok := vfs.At(path).(Machine)
	return ok
}

// Strict reports whether path is on a Machine that is strict.
func Strict(path string) bool {
	machine, ok := vfs.At(path).(Machine)
	return ok && machine.Strict()
}

// MapFile maps a path for which Holds is true.
func MapFile(path string, size int64, flags int) (data []byte, isPmem bool, err error) {
	machine, ok := vfs.At(path).(Machine)
	if !ok {
		return nil, false, syscall.ENOENT // it has been unmounted since
	}
	if err := dax.CheckRequest(size, flags); err != nil {
		return nil, false, err
	}
	view, err := machine.MapFile(path, size, flags)
	if err != nil {
		return nil, false, err
	}
	return view.Data, view.IsPmem, nil
}

// Unmap removes data, and returns true, if it is a whole mapping from MapFile.
func Unmap(data []byte) bool {
	for fsys := range vfs.Mounts {
		if machine, ok := fsys.(Machine); ok && machine.Unmap(address(data), len(data)) {
			return true
		}
	}
	return false
}

// Range is part of a simulated mapping.
type Range struct {
	view   *vfs.View
	off, n int64
}

// Find returns b as a Range, if it is one and is not empty.
func Find(b []byte) (r Range, ok bool) {
	for fsys := range vfs.Mounts {
		if machine, ok := fsys.(Machine); ok && len(b) > 0 {
			if view, off := machine.ViewAt(address(b), len(b)); view != nil {
				return Range{view, off, int64(len(b))}, true
			}
		}
	}
	return Range{}, false
}

// IsPmem reports whether the range is on simulated pmem, whatever PMEM_IS_PMEM_FORCE says.
func (r Range) IsPmem() bool { return r.view.IsPmem }

// Msync is pmem_msync.
func (r Range) Msync() error { return r.view.Msync(r.off, r.n) }

// DeepDrain is pmem_deep_drain. On pmem it does not stand in for the flush, as on device DAX it would not.
func (r Range) DeepDrain() error {
	if !r.IsPmem() {
		return r.Msync()
	}
	r.view.Hooks.Fence()
	return nil
}

// DeepPersist is pmem_deep_persist.
func (r Range) DeepPersist() error {
	r.view.Hooks.Flush(r.off, r.n)
	return r.DeepDrain()
}

// Copied follows a copy of src to the start of dst.
func Copied(dst, src []byte, flags uint32) {
	if vfs.AnyMounted() {
		copied(dst, src, flags)
	}
}

func copied(dst, src []byte, flags uint32) {
	if address(dst) == address(src) {
		src = nil // libpmem flushes nothing then
	}
	stored(dst[:len(src)], flags)
}

// Stored follows stores to all of b, and the flush and the drain that flags allow.
func Stored(b []byte, flags uint32) {
	if vfs.AnyMounted() {
		stored(b, flags)
	}
}

func stored(b []byte, flags uint32) {
	if r, ok := Find(b); ok {
		copy(b, b) //nolint:gocritic,staticcheck // shows the race detector what assembly or C stored
		r.view.Hooks.Stored(r.off, r.n)
	}
	if flags&Noflush == 0 {
		flushed(b, flags)
	}
}

// Flushed follows a flush of b, and a drain unless flags has Nodrain.
func Flushed(b []byte, flags uint32) {
	if vfs.AnyMounted() {
		flushed(b, flags)
	}
}

func flushed(b []byte, flags uint32) {
	r, ok := Find(b)
	if ok {
		r.view.Hooks.Flush(r.off, r.n)
	}
	switch {
	case flags&Nodrain != 0:
	case ok:
		r.view.Hooks.Fence()
	default:
		drained() // a fence is not tied to an address
	}
}

// Drained follows a drain.
func Drained() {
	if vfs.AnyMounted() {
		drained()
	}
}

func drained() {
	var goroutine uint64
	for fsys := range vfs.Mounts {
		if machine, ok := fsys.(Machine); ok {
			if goroutine == 0 {
				goroutine = Goroutine()
			}
			machine.Drain(goroutine)
		}
	}
}

// Goroutine returns the caller's number, which is never 0 and never used again. It walks the stack.
func Goroutine() (id uint64) {
	var buf [32]byte
	for _, c := range bytes.TrimPrefix(buf[:runtime.Stack(buf[:], false)], []byte("goroutine ")) {
		if c == ' ' {
			break
		}
		id = id*10 + uint64(c-'0')
	}
	return id
}

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }
