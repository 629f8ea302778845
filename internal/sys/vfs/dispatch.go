package vfs

import "unsafe"

// A slice that may be passed to an interface method is moved to the heap, at a cost
// to every caller. So the operating system's handle is called by its concrete type,
// and any other handle is given a copy.

func (f *File) pread(p []byte, off int64) (int, error) {
	if h, ok := f.handle.(*osHandle); ok {
		return h.Pread(p, off)
	}
	buf := f.standIn(p)
	n, err := f.handle.Pread(buf, off)
	copy(p, buf[:max(n, 0)])
	return n, err
}

func (f *File) pwrite(p []byte, off int64) (int, error) {
	f.countWrite()
	if h, ok := f.handle.(*osHandle); ok {
		return h.Pwrite(p, off)
	}
	return f.handle.Pwrite(f.standIn(p), off)
}

func (f *File) pwritev(bufs [][]byte, off int64) (int, error) {
	f.countWrite()
	if h, ok := f.handle.(*osHandle); ok {
		return h.Pwritev(bufs, off)
	}
	copies := make([][]byte, len(bufs))
	for i, buf := range bufs {
		copies[i] = f.standIn(buf)
	}
	return f.handle.Pwritev(copies, off)
}

func (f *File) countWrite() {
	if f.syncsWrites {
		f.dir.CountSync()
	}
}

// standIn copies p. For direct I/O the copy is as well or as badly aligned as p.
func (f *File) standIn(p []byte) []byte {
	var slack uintptr
	if f.direct {
		slack = defaultDirectAlign - 1
	}
	buf := make([]byte, len(p)+int(slack))
	buf = buf[(address(p)-address(buf))&slack:]
	return buf[:copy(buf, p)]
}

func address(p []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(p))) }
