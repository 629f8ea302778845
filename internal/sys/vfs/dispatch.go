package vfs

import (
	"sync"
	"unsafe"
)

// A slice that may be passed to an interface method is moved to the heap, at a cost
// to every caller. So the operating system's handle is called by its concrete type,
// and any other handle is given a copy.

func (f *File) pread(p []byte, off int64) (int, error) {
	if h, ok := f.handle.(*osHandle); ok {
		return h.Pread(p, off)
	}
	memory := borrow()
	defer standIns.Put(memory)
	buf := f.standIn(p, memory)
	n, err := f.handle.Pread(buf, off)
	copy(p, buf[:max(n, 0)])
	return n, err
}

func (f *File) pwrite(p []byte, off int64) (int, error) {
	f.countWrite()
	if h, ok := f.handle.(*osHandle); ok {
		return h.Pwrite(p, off)
	}
	memory := borrow()
	defer standIns.Put(memory)
	buf := f.standIn(p, memory)
	copy(buf, p)
	return f.handle.Pwrite(buf, off)
}

func (f *File) pwritev(bufs [][]byte, off int64) (int, error) {
	f.countWrite()
	if h, ok := f.handle.(*osHandle); ok {
		return h.Pwritev(bufs, off)
	}
	copies := make([][]byte, len(bufs))
	for i, buf := range bufs {
		copies[i] = f.standIn(buf, new([]byte))
		copy(copies[i], buf)
	}
	return f.handle.Pwritev(copies, off)
}

func (f *File) countWrite() {
	if f.syncsWrites {
		f.dir.CountSync()
	}
}

// standIns holds the memory of the copies, as *[]byte.
var standIns sync.Pool

func borrow() *[]byte {
	if memory, ok := standIns.Get().(*[]byte); ok {
		return memory
	}
	return new([]byte)
}

// standIn returns as much of memory as p has, and grows it if need be. For direct I/O that part is as
// well or as badly aligned as p.
func (f *File) standIn(p []byte, memory *[]byte) []byte {
	var slack uintptr
	if f.direct {
		slack = defaultDirectAlign - 1
	}
	if size := len(p) + int(slack); len(*memory) < size {
		*memory = make([]byte, size)
	}
	return (*memory)[(address(p)-address(*memory))&slack:][:len(p)]
}

func address(p []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(p))) }
