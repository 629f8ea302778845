package crashsim

import (
	"reflect"
	"slices"
	"sync"

	"github.com/pmemkit/pmem/internal/sys/simulated"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

var _ simulated.Machine = (*Machine)(nil)

// memory is a Machine's mappings, and the flushes that wait for a fence. Every raw call in the
// process looks here, so it has a lock of its own, which is taken after the Machine's.
type memory struct {
	mu    sync.Mutex
	views []*view
	cpus  map[uint64]*cpu // by goroutine
}

// cpu is what one goroutine has done. The goroutine is taken to stay on one CPU.
type cpu struct {
	last    *view
	flushed []flush
}

func (mem *memory) add(v *view) {
	mem.mu.Lock()
	defer mem.mu.Unlock()
	mem.views = append(mem.views, v)
}

func (mem *memory) remove(v *view) {
	mem.mu.Lock()
	defer mem.mu.Unlock()
	mem.views = slices.DeleteFunc(mem.views, func(other *view) bool { return other == v })
}

// use makes the goroutine's drains this Machine's business.
func (mem *memory) use(goroutine uint64, v *view) {
	mem.mu.Lock()
	defer mem.mu.Unlock()
	if mem.cpus == nil {
		mem.cpus = map[uint64]*cpu{}
	}
	if mem.cpus[goroutine] == nil {
		mem.cpus[goroutine] = &cpu{}
	}
	mem.cpus[goroutine].last = v
}

func (mem *memory) begin(goroutine uint64, f flush) {
	mem.mu.Lock()
	defer mem.mu.Unlock()
	c := mem.cpus[goroutine]
	c.flushed = append(c.flushed, f)
}

func (mem *memory) finish(goroutine uint64) (flushed []flush) {
	mem.mu.Lock()
	defer mem.mu.Unlock()
	if c := mem.cpus[goroutine]; c != nil {
		flushed, c.flushed = c.flushed, nil
	}
	return flushed
}

func (mem *memory) undrained() (all []flush) {
	mem.mu.Lock()
	defer mem.mu.Unlock()
	for _, c := range mem.cpus {
		all = append(all, c.flushed...)
	}
	return all
}

func (v *view) address() uintptr { return reflect.ValueOf(v.Data).Pointer() }

// ViewAt implements simulated.Machine.
func (m *Machine) ViewAt(addr uintptr, n int) (*vfs.View, int64) {
	m.memory.mu.Lock()
	defer m.memory.mu.Unlock()
	for _, v := range m.memory.views {
		if off := addr - v.address(); off < uintptr(len(v.Data)) && n <= len(v.Data)-int(off) {
			return &v.View, int64(off)
		}
	}
	return nil, 0
}

// Unmap implements simulated.Machine.
func (m *Machine) Unmap(addr uintptr, n int) bool {
	m.memory.mu.Lock()
	i := slices.IndexFunc(m.memory.views, func(v *view) bool { return v.fromMapFile && v.address() == addr && len(v.Data) == n })
	if i < 0 {
		m.memory.mu.Unlock()
		return false
	}
	v := m.memory.views[i]
	v.fromMapFile = false // so that no other Unmap takes it
	m.memory.mu.Unlock()
	return v.unmap() == nil
}

// Drain implements simulated.Machine.
func (m *Machine) Drain(goroutine uint64) {
	m.memory.mu.Lock()
	c := m.memory.cpus[goroutine]
	m.memory.mu.Unlock()
	if c != nil {
		c.last.fenceOn(goroutine)
	}
}
