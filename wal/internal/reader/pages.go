package reader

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

	// A log of which little is read takes only one block of slots, and a first page of this size.
	firstPage  = 16 << 10
	blockSlots = 512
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

// pageRing is a ring of pages, of which the oldest is reused first. Each use of a page gets a new
// number, and an entry's address is that number and its offset, so no address is used twice.
type pageRing struct {
	geometry
	// slots has, for each index modulo its length, an entry's address and then a tag. The tag is the
	// quotient's last bits, and spares most misses a look at the page.
	slots []atomic.Pointer[slotBlock]
	pages []atomic.Pointer[page]
	taken atomic.Uint64 // the last number given to a page; the first is 1
}

type slotBlock [blockSlots]atomic.Uint64

// page holds entries of one epoch. They do not change until it is reused.
type page struct {
	// pins is shared by those who read or add entries, and held alone to reuse the page. It is only ever tried.
	pins    sync.RWMutex
	number  uint64
	epoch   atomic.Uint64
	written bool // by the writer, so epoch is the records' own
	bytes   []byte
}

func newPageRing(g geometry) *pageRing {
	return &pageRing{geometry: g, slots: make([]atomic.Pointer[slotBlock], g.slotCount/blockSlots+1),
		pages: make([]atomic.Pointer[page], g.pageCount)}
}

// pin returns the page of that number and epoch with its pins shared, or nil if it is gone.
func (s *pageRing) pin(number, epoch uint64) *page {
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
func (s *pageRing) find(epoch, index uint64) (*page, []byte) {
	if s == nil {
		return nil, nil
	}
	at := index % s.slotCount
	block := s.slots[at/blockSlots].Load()
	if block == nil {
		return nil, nil
	}
	slot := block[at%blockSlots].Load()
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

func (s *pageRing) slot(index uint64) *atomic.Uint64 {
	at := index % s.slotCount
	block := &s.slots[at/blockSlots]
	if block.Load() == nil {
		block.CompareAndSwap(nil, new(slotBlock))
	}
	return &block.Load()[at%blockSlots]
}

// hasRoom reports whether the next page can be taken at no loss.
func (s *pageRing) hasRoom(epoch uint64) bool {
	if s == nil {
		return true
	}
	p := s.pages[(s.taken.Load()+1)%s.pageCount].Load()
	return p == nil || p.epoch.Load() < epoch
}

// take empties the oldest page, and returns its new number and its size. If it is pinned, a new one takes its place.
func (s *pageRing) take(epoch uint64, written bool, need int) (number uint64, size int) {
	number, size = s.taken.Add(1), 1<<s.pageShift
	if number == 1 {
		size = min(size, max(need, firstPage))
	}
	place := &s.pages[number%s.pageCount]
	p := place.Load()
	if p == nil || len(p.bytes) < size || !p.pins.TryLock() {
		p = &page{bytes: make([]byte, size)}
		p.pins.Lock()
	}
	p.number, p.written = number, written
	p.epoch.Store(epoch)
	p.pins.Unlock()
	place.Store(p)
	return number, size
}

// filler adds entries to a page of its own. It is for one goroutine at a time.
type filler struct {
	written    bool
	number     uint64
	used, size int
}

// add leaves out a record that is larger than a page.
func (f *filler) add(s *pageRing, epoch, index uint64, data []byte) {
	size := entrySize(len(data))
	if size > 1<<s.pageShift {
		return
	}
	var p *page
	if f.used+size <= f.size {
		p = s.pin(f.number, epoch)
	}
	for p == nil {
		f.number, f.size = s.take(epoch, f.written, size)
		p, f.used = s.pin(f.number, epoch), 0
	}
	entry := p.bytes[f.used:]
	binary.LittleEndian.PutUint64(entry, index)
	binary.LittleEndian.PutUint32(entry[8:], uint32(len(data)))
	copy(entry[entryHeader:], data)
	address := f.number<<s.pageShift | uint64(f.used)
	s.slot(index).Store(address<<tagBits | uint64(uint8(index/s.slotCount)))
	p.pins.RUnlock()
	f.used += size
}
