package crashsim

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"syscall"

	"github.com/pmemkit/pmem/internal/sys/vfs"
)

type handle struct {
	m    *Machine
	n    *node
	path string
	flag int
}

func (h *handle) direct() bool   { return h.flag&vfs.Direct != 0 }
func (h *handle) writable() bool { return h.flag&(os.O_WRONLY|os.O_RDWR) != 0 }

func (h *handle) misaligned(p []byte, off int64) bool {
	return h.direct() && (reflect.ValueOf(p).Pointer()|uintptr(len(p))|uintptr(off))%sectorSize != 0
}

// part returns how much of n bytes a transfer moves if it stops early.
func (h *handle) part(n int) int {
	unit := 1
	if h.direct() {
		unit = pageSize
	}
	if n <= unit {
		return n
	}
	return unit * (1 + h.m.chance.IntN((n-1)/unit))
}

func (h *handle) Pread(p []byte, off int64) (int, error) {
	h.m.enter()
	defer h.m.leave()
	switch {
	case h.flag&os.O_WRONLY != 0:
		return 0, syscall.EBADF
	case h.misaligned(p, off):
		return 0, syscall.EINVAL
	}
	outcome := h.m.before(OpRead, h.path)
	if err := outcome.err(); err != nil {
		return 0, err
	}
	if p = p[:max(0, min(int64(len(p)), h.n.Size-off))]; outcome == Short {
		p = p[:h.part(len(p))]
	}
	h.n.read(p, off, h.direct())
	return len(p), nil
}

func (h *handle) Pwrite(p []byte, off int64) (int, error) { return h.Pwritev([][]byte{p}, off) }

func (h *handle) Pwritev(bufs [][]byte, off int64) (int, error) {
	h.m.enter()
	defer h.m.leave()
	if !h.writable() {
		return 0, syscall.EBADF
	}
	for _, buf := range bufs {
		if h.misaligned(buf, off) {
			return 0, syscall.EINVAL
		}
	}
	p := bufs[0]
	if len(bufs) > 1 {
		p = bytes.Join(bufs, nil)
	}
	outcome := h.m.before(OpWrite, h.path)
	switch outcome {
	case Interrupt, FailWhole:
		return 0, outcome.err()
	case Short, FailIO, FailFull:
		p = p[:h.part(len(p))]
	}
	if err := h.grow(off + int64(len(p))); err != nil {
		return 0, err
	}
	if h.m.noting() {
		h.m.watcher.willWrite(h.n, p, off)
	}
	h.n.write(p, off, h.direct())
	err := outcome.err()
	if err == nil {
		err = h.writeThrough(off, int64(len(p)))
	}
	if err != nil {
		return 0, err
	}
	return len(p), nil
}

// writeThrough makes durable what one write covers, and no more.
func (h *handle) writeThrough(off, length int64) error {
	op := OpDsync
	if h.flag&vfs.Sync != 0 {
		op = OpSync
	} else if h.flag&vfs.Dsync == 0 {
		return nil
	}
	done, err := h.sync(op, off, length)
	if done {
		for i, size := range h.n.OldSizes {
			h.n.OldSizes[i] = max(size, off+length)
		}
	}
	return err
}

// sync runs a barrier over a range's pages, and reports whether it took effect.
func (h *handle) sync(op Op, off, length int64) (done bool, err error) {
	first, end := h.n.span(off, length)
	outcome := h.m.before(op, h.path)
	switch outcome {
	case Proceed, Short:
		h.n.syncPages(first, end)
		return true, nil
	case FailIO, FailFull, FailWhole:
		h.n.failWriteback(first, end, h.m.chance, outcome == FailWhole)
	}
	return false, outcome.err()
}

func (h *handle) syncFile(op Op) error {
	h.m.enter()
	defer h.m.leave()
	done, err := h.sync(op, 0, 0)
	if done {
		h.n.OldSizes = nil
	}
	return err
}

func (h *handle) Fsync() error     { return h.syncFile(OpFsync) }
func (h *handle) Fdatasync() error { return h.syncFile(OpFdatasync) }

// grow gives the file at least size bytes. There are no holes: all of them take room.
func (h *handle) grow(size int64) error {
	if size <= h.n.Size {
		return nil
	}
	s := h.m.state
	more := int64(pagesFor(size)-pagesFor(h.n.Size)) * pageSize
	if limit, ok := s.Capacity[h.n.Volume]; ok && more > 0 && s.used(s.Nodes[rootID].Entries[h.n.Volume])+more > limit {
		return syscall.ENOSPC
	}
	h.n.resize(size)
	return nil
}

func (h *handle) Fallocate(off, n int64) error { return h.setSize(off+n, false) }
func (h *handle) Truncate(size int64) error    { return h.setSize(size, true) }

func (h *handle) setSize(size int64, shrink bool) error {
	h.m.enter()
	defer h.m.leave()
	if !h.writable() {
		return syscall.EBADF
	}
	if size == h.n.Size || size < h.n.Size && !shrink {
		return nil
	}
	if err := h.m.before(OpResize, h.path).err(); err != nil {
		return err
	}
	if size < h.n.Size {
		h.n.resize(size)
	}
	return h.grow(size)
}

func (h *handle) Stat() (fs.FileInfo, error) {
	h.m.enter()
	defer h.m.leave()
	return info{name: filepath.Base(h.path), size: h.n.Size, id: h.n.ID}, nil
}

func (h *handle) Advise(off, n int64, advice vfs.Advice) error {
	h.m.enter()
	defer h.m.leave()
	if advice == vfs.DontNeed {
		h.n.evict(h.n.span(off, n))
	}
	return nil
}

// Uncached finds nothing: a page that only a read would cache is the same as the disk's.
func (h *handle) Uncached(_, _ int64) ([]vfs.Span, error) { return nil, nil }

func (h *handle) SyncRange(off, n int64, wait bool) error {
	h.m.enter()
	defer h.m.leave()
	if !wait {
		return nil
	}
	first, end := h.n.span(off, n)
	outcome := h.m.before(OpWriteback, h.path)
	switch outcome {
	case FailIO, FailFull, FailWhole:
		h.n.failWriteback(first, end, h.m.chance, outcome == FailWhole)
	case Proceed:
		for _, i := range h.n.pendingIn(first, end) {
			h.n.Pending[i][len(h.n.Pending[i])-1].Sent = true
		}
	}
	return outcome.err()
}

func (h *handle) DirectAlign() (int, error) { return sectorSize, nil }

func (h *handle) TryLock(exclusive bool) (bool, error) {
	h.m.enter()
	defer h.m.leave()
	if h.excluded(exclusive) {
		return false, nil
	}
	if h.n.locks == nil {
		h.n.locks = map[*handle]bool{}
	}
	h.n.locks[h] = exclusive
	return true, nil
}

func (h *handle) excluded(exclusive bool) bool {
	for other, theirs := range h.n.locks {
		if other != h && (theirs || exclusive) {
			return true
		}
	}
	return false
}

func (h *handle) Locked() (bool, error) {
	h.m.enter()
	defer h.m.leave()
	return h.excluded(false), nil
}

func (h *handle) Unlock() error {
	h.m.enter()
	defer h.m.leave()
	delete(h.n.locks, h)
	return nil
}

func (h *handle) Close() error { return h.Unlock() }
