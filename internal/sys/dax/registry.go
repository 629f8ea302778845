package dax

import (
	"cmp"
	"os"
	"slices"
	"sync"
	"unsafe"
)

// mapping is what Map made. It does not change once it is registered.
type mapping struct {
	data     []byte
	path     string
	writable bool
	isPmem   bool
	device   *device  // nil for a regular file
	file     *os.File // set if writable and syncNeedsFile
}

// registry holds the live mappings in order of address.
type registry struct {
	mu     sync.RWMutex
	sorted []*mapping
}

var mappings registry

func (r *registry) add(m *mapping) {
	r.mu.Lock()
	defer r.mu.Unlock()
	i, _ := r.search(m.data)
	r.sorted = slices.Insert(r.sorted, i, m)
}

// remove takes out the mapping that is exactly data, or returns nil.
func (r *registry) remove(data []byte) *mapping {
	r.mu.Lock()
	defer r.mu.Unlock()
	i, found := r.search(data)
	if !found || len(r.sorted[i].data) != len(data) {
		return nil
	}
	m := r.sorted[i]
	r.sorted = slices.Delete(r.sorted, i, i+1)
	return m
}

// find returns the mapping that holds all of a non-empty b, or nil.
func (r *registry) find(b []byte) *mapping {
	r.mu.RLock()
	defer r.mu.RUnlock()
	i, found := r.search(b)
	if !found {
		i--
	}
	if i < 0 || len(b) == 0 {
		return nil
	}
	m := r.sorted[i]
	if address(b)-address(m.data)+uintptr(len(b)) > uintptr(len(m.data)) {
		return nil
	}
	return m
}

func (r *registry) search(b []byte) (i int, found bool) {
	return slices.BinarySearchFunc(r.sorted, address(b), func(m *mapping, addr uintptr) int {
		return cmp.Compare(address(m.data), addr)
	})
}

func address(b []byte) uintptr {
	return uintptr(unsafe.Pointer(unsafe.SliceData(b)))
}
