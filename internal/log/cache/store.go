package cache

import (
	"encoding/binary"
	"math/bits"
	"sync"
	"sync/atomic"
)

// An entry, in a page:
//
//	0       8        12
//	+-------+--------+------+
//	| index | length | data |
//	+-------+--------+------+
const entryHeader = 12

const (
	minPages     = 32 // counting the room that the slots take
	maxPageShift = 20
	slotSize     = 8
	bytesPerSlot = 128
	maxSlots     = 1 << 24
	tagBits      = 8
)

func entrySize(length int) int { return entryHeader + length }

// geometry divides a Cache's size between slots and pages.
type geometry struct {
	slotCount, pageCount uint64
	pageShift            uint8
}

func geometryOf(size int64) geometry {
	slots, shift := min(size/bytesPerSlot, maxSlots), min(bits.Len64(uint64(size/minPages))-1, maxPageShift)
	return geometry{uint64(slots), uint64(size-slots*slotSize) >> shift, uint8(shift)}
}

// store is a ring of pages, of which the oldest is reused first. Each use of a page gets a new
// number, and an entry's address is that number and its offset, so no address is used twice.
type store struct {
	geometry
	// slots has, for each index modulo its length, an entry's address and then a tag. The tag is the
	// quotient's last bits, and spares most misses a look at the page.
	slots []atomic.Uint64
	pages []atomic.Pointer[page]
	taken atomic.Uint64 // the last number given to a page; the first is 1
}

// page holds entries of one epoch. They do not change until it is reused.
type page struct {
	// pins is shared by those who read or add entries, and held alone to reuse the page. It is only ever tried.
	pins    sync.RWMutex
	number  uint64
	epoch   atomic.Uint64
	written bool // by the writer, so epoch is the records' own
	bytes   []byte
}

func newStore(g geometry) *store {
	return &store{geometry: g, slots: make([]atomic.Uint64, g.slotCount), pages: make([]atomic.Pointer[page], g.pageCount)}
}

// pin returns the page of that number and epoch with its pins shared, or nil if it is gone.
func (s *store) pin(number, epoch uint64) *page {
	p := s.pages[number%s.pageCount].Load()
	if p == nil || !p.pins.TryRLock() {
		return nil
	}
	if p.number != number || p.epoch.Load() != epoch {
		p.pins.RUnlock()
		return nil
	}
	return p
}

// find returns a record's data and its pinned page, or nil.
func (s *store) find(epoch, index uint64) (*page, []byte) {
	if s == nil {
		return nil, nil
	}
	slot := s.slots[index%s.slotCount].Load()
	if uint8(slot) != uint8(index/s.slotCount) {
		return nil, nil
	}
	address := slot >> tagBits
	p := s.pin(address>>s.pageShift, epoch)
	if p == nil {
		return nil, nil
	}
	entry := p.bytes[address&(1<<s.pageShift-1):]
	if binary.LittleEndian.Uint64(entry) != index {
		p.pins.RUnlock()
		return nil, nil
	}
	return p, entry[entryHeader:][:binary.LittleEndian.Uint32(entry[8:])]
}

// hasRoom reports whether the next page can be taken at no loss.
func (s *store) hasRoom(epoch uint64) bool {
	if s == nil {
		return true
	}
	p := s.pages[(s.taken.Load()+1)%s.pageCount].Load()
	return p == nil || p.epoch.Load() < epoch
}

// take empties the oldest page, and returns its new number. If it is pinned, a new one takes its place.
func (s *store) take(epoch uint64, written bool) uint64 {
	number := s.taken.Add(1)
	place := &s.pages[number%s.pageCount]
	p := place.Load()
	if p == nil || !p.pins.TryLock() {
		p = &page{bytes: make([]byte, 1<<s.pageShift)}
		p.pins.Lock()
	}
	p.number, p.written = number, written
	p.epoch.Store(epoch)
	p.pins.Unlock()
	place.Store(p)
	return number
}

// filler adds entries to a page of its own. It is for one goroutine at a time.
type filler struct {
	written bool
	number  uint64
	used    int
}

// add leaves out a record that is larger than a page.
func (f *filler) add(s *store, epoch, index uint64, data []byte) {
	size, pageSize := entrySize(len(data)), 1<<s.pageShift
	if size > pageSize {
		return
	}
	var p *page
	if f.used+size <= pageSize {
		p = s.pin(f.number, epoch)
	}
	for p == nil {
		f.number, f.used = s.take(epoch, f.written), 0
		p = s.pin(f.number, epoch)
	}
	entry := p.bytes[f.used:]
	binary.LittleEndian.PutUint64(entry, index)
	binary.LittleEndian.PutUint32(entry[8:], uint32(len(data)))
	copy(entry[entryHeader:], data)
	address := f.number<<s.pageShift | uint64(f.used)
	s.slots[index%s.slotCount].Store(address<<tagBits | uint64(uint8(index/s.slotCount)))
	p.pins.RUnlock()
	f.used += size
}
