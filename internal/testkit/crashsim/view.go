package crashsim

import (
	"fmt"
	"sync"
	"syscall"

	"github.com/pmemkit/pmem/internal/sys/simulated"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// view is one mapping. All of a file's have the same address.
type view struct {
	*handle
	vfs.View
	fromMapFile bool
}

// flush is a range of whole lines on its way to the medium, as they were at a time.
type flush struct {
	n        *node
	off, end int64
	time     int
}

func (h *handle) Mmap(size int64, writable bool, _ vfs.Mapper) (*vfs.View, error) {
	h.m.enter()
	defer h.m.leave()
	if size == 0 {
		return &vfs.View{IsPmem: h.n.pmem()}, nil
	}
	return (&view{handle: h}).open(size, writable)
}

func (v *view) open(size int64, writable bool) (*vfs.View, error) {
	n := v.n
	switch {
	case writable && !v.writable():
		return nil, syscall.EACCES
	case size > n.Size:
		return nil, fmt.Errorf("the simulator cannot map past the end of a file: %w", syscall.ENOMEM)
	case n.views > 0 && size > int64(len(n.mapped)):
		return nil, fmt.Errorf("the simulator cannot map a grown file until its older mappings are closed: %w", syscall.ENOMEM)
	}
	if n.views++; n.views == 1 {
		mapped := v.m.allocate(pagesFor(n.Size) * pageSize)
		n.read(mapped, 0, false)
		n.mapped = mapped
	}
	v.View = vfs.View{
		Data: n.mapped[:size:size], IsPmem: n.pmem(), Msync: v.msync, Unmap: v.unmap,
		Hooks: &vfs.Hooks{Stored: v.stored, Flush: v.flush, Fence: v.fence},
	}
	if v.m.watcher != nil {
		v.Hooks.Storing, v.Hooks.Copied = v.m.pause, v.stored
	}
	if v.m.lasting {
		v.Hooks = unfollowed
	}
	v.m.memory.add(v)
	return &v.View, nil
}

// unfollowed are the hooks of a lasting Machine. Reads find its stores all the same.
var unfollowed = &vfs.Hooks{Stored: func(_, _ int64) {}, Flush: func(_, _ int64) {}, Fence: func() {}}

// unmapped holds the memory that lasting Machines have finished with, as *[]byte.
var unmapped sync.Pool

// allocate returns the memory for a mapping, with any contents.
func (m *Machine) allocate(size int) []byte {
	if m.lasting {
		old, _ := unmapped.Get().(*[]byte)
		if old != nil && cap(*old) >= size {
			return (*old)[:size]
		}
	}
	return make([]byte, size)
}

func (m *Machine) release(memory []byte) {
	if m.lasting {
		unmapped.Put(&memory)
	}
}

func (v *view) stored(off, length int64) {
	if v.m.watcher == nil {
		v.m.enter()
	} else {
		v.m.mu.Lock() // a pause here would show others the store before its writer is noted
	}
	defer v.m.leave()
	v.n.absorb(v.n.span(off, length))
	if v.m.noting() {
		v.m.watcher.stored(v.n, off, length)
		v.m.before(OpStored, v.path)
	}
}

func (v *view) msync(off, length int64) error {
	v.m.enter()
	defer v.m.leave()
	_, err := v.sync(OpMsync, off, length)
	return err
}

func (v *view) flush(off, length int64) {
	goroutine := simulated.Goroutine()
	v.m.memory.use(goroutine, v)
	v.m.enter()
	defer v.m.leave()
	if v.m.before(OpFlush, v.path) == Drop || !v.n.pmem() || length == 0 {
		return
	}
	v.n.absorb(v.n.span(off, length))
	if v.m.noting() {
		v.m.watcher.note(v.n, off, length, nil)
	}
	v.m.memory.begin(goroutine, flush{v.n, off &^ (lineSize - 1), (off + length + lineSize - 1) &^ (lineSize - 1), v.n.Clock})
}

func (v *view) fence() { v.fenceOn(simulated.Goroutine()) }

// fenceOn completes a goroutine's flushes, in whichever mappings.
func (v *view) fenceOn(goroutine uint64) {
	v.m.enter()
	defer v.m.leave()
	if v.m.before(OpFence, v.path) == Drop {
		return
	}
	for _, f := range v.m.memory.finish(goroutine) {
		for start := f.off &^ (pageSize - 1); start < f.end; start += pageSize {
			f.n.persistLines(int(start/pageSize), int(max(f.off-start, 0)), int(min(f.end-start, pageSize)), f.time)
		}
	}
}

func (v *view) unmap() error {
	v.m.enter()
	defer v.m.leave()
	v.m.memory.remove(v)
	v.n.absorb(0, len(v.n.Cache))
	if v.n.views--; v.n.views == 0 {
		v.m.release(v.n.mapped)
		v.n.mapped = nil
	}
	return nil
}
