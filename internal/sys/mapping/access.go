package mapping

import (
	"encoding/binary"
	"runtime/debug"
	"sync/atomic"
	"syscall"

	"github.com/pmemkit/pmem/internal/sys/cacheline"
)

// Range is N bytes at offset Off.
type Range struct{ Off, N int64 }

func (m *Mapping) slice(off, n int64) []byte { return m.data[off : off+n] }

// ReadAt fills p from off.
func (m *Mapping) ReadAt(p []byte, off int64) (err error) {
	defer m.guard("read", debug.SetPanicOnFault(true), &err)
	copy(p, m.slice(off, int64(len(p))))
	return nil
}

// ReadOptimistic is ReadAt for a caller that finds out afterwards whether it met a store. The race
// detector cannot see a real mapping, and is not shown such a read of a simulated one.
func (m *Mapping) ReadOptimistic(p []byte, off int64) error {
	if m.hooks == nil {
		return m.ReadAt(p, off)
	}
	copyUnwatched(p, m.slice(off, int64(len(p))))
	return nil
}

// copyUnwatched assigns, because the detector is told of a call to copy even here.
//
//go:norace
func copyUnwatched(dst, src []byte) {
	type block = [64]byte
	for ; len(src) >= len(block{}); dst, src = dst[len(block{}):], src[len(block{}):] {
		*(*block)(dst) = block(src)
	}
	for i, b := range src { //nolint:staticcheck // it would have this be a call to copy
		dst[i] = b
	}
}

// Copy stores p at off, with no flush or barrier.
func (m *Mapping) Copy(p []byte, off int64) (err error) {
	if !m.writable {
		return m.pathError("write", syscall.EBADF)
	}
	defer m.guard("write", debug.SetPanicOnFault(true), &err)
	m.beforeStore()
	copy(m.slice(off, int64(len(p))), p)
	m.reportCopy(off, int64(len(p)))
	return nil
}

// CopyWords is Copy for a few words that the caller has just written. A wider load of them would
// have to wait for any fence before those writes.
func (m *Mapping) CopyWords(p []byte, off int64) (err error) {
	defer m.guard("write", debug.SetPanicOnFault(true), &err)
	for dst := m.data[off:]; len(p) >= 8; dst, p = dst[8:], p[8:] {
		binary.NativeEndian.PutUint64(dst, binary.NativeEndian.Uint64(p))
	}
	return nil
}

// Write stores p at off, durably. On pmem it makes no system call.
func (m *Mapping) Write(p []byte, off int64) (err error) {
	n := int64(len(p))
	if !m.streams {
		if err := m.store(p, off); err != nil {
			return err
		}
		return m.Persist(off, n)
	}
	if faultsPanic {
		defer m.guard("write", debug.SetPanicOnFault(true), &err)
	}
	if m.hooks == nil {
		return m.thenMsync(m.checkFault("write", streamAndDrain(m.slice(off, n), p)), off, n)
	}
	m.beforeStore()
	if copy(m.slice(off, n), p) > 0 {
		m.reportStream(off, n)
		m.reportFence()
	}
	return nil
}

// TakesFrames reports whether WriteFrame can be used, and is worth it. On simulated pmem it always
// is, so that the path is crash-tested on any CPU and under either tag.
func (m *Mapping) TakesFrames() bool {
	return m.streams && !m.msyncs && (m.hooks != nil || streamsFrames && cacheline.Fuses())
}

// WriteFrame is Write for cacheline.PersistFrame's frame, at an offset that starts a line. It does
// not go through raw, as libpmem has no call that checksums what it copies, in one pass. Without fence,
// the frame is durable only after a later one with it, and both belong under runtime.LockOSThread.
func (m *Mapping) WriteFrame(header *[cacheline.FrameHeader]byte, data []byte, seed uint32, off int64, fence bool) (err error) {
	defer m.guard("write", debug.SetPanicOnFault(true), &err)
	if fence {
		cacheline.PersistFrame(m.data[off:], header, data, seed)
	} else {
		cacheline.CopyFrame(m.data[off:], header, data, seed)
	}
	size := cacheline.FrameSize(len(data))
	cacheline.PrefetchPages(m.data, int(off), int(off)+size)
	if m.hooks != nil {
		m.reportStream(off, int64(size))
		if fence {
			m.reportFence()
		}
	}
	return nil
}

// WriteGather stores bufs back to back at off, durably, with one barrier.
func (m *Mapping) WriteGather(bufs [][]byte, off int64) error {
	if m.streams {
		var n int64
		for _, buf := range bufs {
			n += int64(len(buf))
		}
		return m.thenMsync(m.streamGather(bufs, off, n), off, n)
	}
	end := off
	for _, buf := range bufs {
		if err := m.store(buf, end); err != nil {
			return err
		}
		end += int64(len(buf))
	}
	return m.Persist(off, end-off)
}

func (m *Mapping) streamGather(bufs [][]byte, off, total int64) (err error) {
	defer m.guard("write", debug.SetPanicOnFault(true), &err)
	if m.hooks == nil {
		return m.checkFault("write", gatherAndDrain(m.slice(off, total), bufs))
	}
	m.beforeStore()
	for _, buf := range bufs {
		n := int64(len(buf))
		copy(m.slice(off, n), buf)
		m.reportStream(off, n)
		off += n
	}
	m.reportFence()
	return nil
}

// StoreUint64 stores v at off, a multiple of 8, atomically and durably, in the
// machine's byte order.
func (m *Mapping) StoreUint64(off int64, v uint64) (err error) {
	if !m.writable {
		return m.pathError("write", syscall.EBADF)
	}
	defer m.guard("write", debug.SetPanicOnFault(true), &err)
	m.beforeStore()
	atomic.StoreUint64(word(m.slice(off, 8)), v)
	m.reportStore(off, 8)
	return m.Persist(off, 8)
}

// LoadUint64 atomically loads the word at off, a multiple of 8.
func (m *Mapping) LoadUint64(off int64) (v uint64, err error) {
	defer m.guard("read", debug.SetPanicOnFault(true), &err)
	return atomic.LoadUint64(word(m.slice(off, 8))), nil
}

// touch stores to each page of a range, changing nothing. Under a hypervisor the first store to
// a page can take microseconds even after the kernel has populated it.
func (m *Mapping) touch(off, n int64) (err error) {
	const page = 4096
	defer m.guard("prefault", debug.SetPanicOnFault(true), &err)
	for at := off &^ (page - 1); at+8 <= off+n; at += page {
		atomic.AddUint64(word(m.slice(at, 8)), 0)
	}
	return nil
}

// store is the first half of a durable write that goes through the cache.
func (m *Mapping) store(p []byte, off int64) error {
	err := m.Copy(p, off)
	if err == nil {
		m.reportStore(off, int64(len(p)))
	}
	return err
}

// Persist makes a range durable, whichever goroutines stored to it.
func (m *Mapping) Persist(off, n int64) (err error) {
	switch {
	case n == 0:
		return nil
	case m.medium == File:
		return m.Msync(off, n)
	}
	defer m.guard("flush", debug.SetPanicOnFault(true), &err)
	if m.hooks != nil {
		m.reportFlush(off, n)
		m.reportFence()
		return nil
	}
	return m.thenMsync(m.checkFault("flush", flushAndDrain(m.data, Range{off, n})), off, n)
}

// thenMsync follows a fence that ended in err. On forced pmem on a disk, that has reached only the page cache.
func (m *Mapping) thenMsync(err error, off, n int64) error {
	if err != nil || !m.msyncs {
		return err
	}
	return m.Msync(off, n)
}

// PersistRanges is Persist for scattered ranges, with one barrier.
func (m *Mapping) PersistRanges(ranges []Range) error {
	if len(ranges) == 0 {
		return nil
	}
	if m.medium != File {
		if err := m.flushRanges(ranges); err != nil || !m.msyncs {
			return err
		}
	}
	all := ranges[0]
	for _, r := range ranges[1:] {
		all = all.Union(r)
	}
	return m.Msync(all.Off, all.N)
}

// Union returns the smallest range that covers r and other.
func (r Range) Union(other Range) Range {
	off := min(r.Off, other.Off)
	return Range{off, max(r.Off+r.N, other.Off+other.N) - off}
}

func (m *Mapping) flushRanges(ranges []Range) (err error) {
	defer m.guard("flush", debug.SetPanicOnFault(true), &err)
	if m.hooks == nil {
		return m.checkFault("flush", flushAndDrain(m.data, ranges...))
	}
	for _, r := range ranges {
		m.reportFlush(r.Off, r.N)
	}
	m.reportFence()
	return nil
}

// Msync makes a range durable by msync, whatever the medium. A DAX device has no
// msync, and is flushed instead.
func (m *Mapping) Msync(off, n int64) (err error) {
	if n == 0 {
		return nil
	}
	defer m.guard("msync", debug.SetPanicOnFault(true), &err)
	return m.pathError("msync", uninterrupted(func() error { return m.view.Msync(off, n) }))
}
