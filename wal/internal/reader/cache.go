package reader

import (
	"sync"
	"sync/atomic"

	"github.com/pmemkit/pmem/wal/internal/format"
)

const (
	// MaxCacheSize is the most memory that a Cache can use.
	MaxCacheSize = 64 << 30
	// minCacheSize is the least that is of any use.
	minCacheSize = 4 << 10
	// admitEvery is how many scattered misses it takes to get one into a full cache. Reads all over
	// a large log would otherwise pay for copies that nobody uses.
	admitEvery = 32
)

// Cache keeps a log's recently written and read records in memory, by index. It is safe for concurrent use, and
// neither a reader nor the writer waits in it. It takes its memory as records come in.
//
// An epoch gives out each index once, so a record that is kept for an epoch never goes stale in it,
// and a cut voids all that is kept without touching it. Callers ask only for indexes that their
// View of that epoch has, which is what hides those that are not yet published or were dropped.
type Cache struct {
	geometry
	ring atomic.Pointer[pageRing]

	// lease is how many more pages of commits are kept. Readers near the end renew it.
	lease   atomic.Int64
	written filler
	spent   int // of the lease's current page; the writer's, as written is

	loading  sync.Mutex // guards the rest
	loaded   filler
	missed   format.Range // what the last miss read
	misses   uint32
	released bool // a read that outlasts Close loads nothing
}

// NewCache returns a Cache of at most size bytes. If that is too few, it has no pages and keeps nothing.
func NewCache(size int64) *Cache {
	if size < minCacheSize {
		return new(Cache)
	}
	return &Cache{geometry: geometryOf(size), written: filler{written: true}}
}

// Get copies a record of the log as it is in epoch, into buf if it fits.
func (c *Cache) Get(epoch, index uint64, buf []byte) (data []byte, ok bool) {
	return c.get(epoch, index, buf, false)
}

// GetWritten is Get for a record that was also written in that epoch.
func (c *Cache) GetWritten(epoch, index uint64, buf []byte) (data []byte, ok bool) {
	return c.get(epoch, index, buf, true)
}

func (c *Cache) get(epoch, index uint64, buf []byte, onlyWritten bool) ([]byte, bool) {
	p, data := c.ring.Load().find(epoch, index)
	if p == nil {
		return nil, false
	}
	defer p.pins.RUnlock()
	switch {
	case onlyWritten && !p.written:
		return nil, false
	case buf != nil && cap(buf) >= len(data):
		return append(buf[:0], data...), true
	}
	owned := make([]byte, len(data))
	copy(owned, data)
	return owned, true
}

// NoteReader says that a reader is so many records of about the given length from the log's end.
// If the Cache could hold those, it wants the next commits.
func (c *Cache) NoteReader(behind uint64, length int) {
	if c.lease.Load() == int64(c.pageCount) {
		return
	}
	if behind <= c.slotCount && behind*uint64(entrySize(length)) <= c.pageCount<<c.pageShift {
		c.lease.Store(int64(c.pageCount))
	}
}

// WantsCommits reports whether anyone has read near the end while the Cache was last filled.
func (c *Cache) WantsCommits() bool { return c.lease.Load() > 0 }

// AddCommit keeps the records of a durable commit from start to end, if they are wanted. They are
// the last bytes of buf. It is for one goroutine at a time.
func (c *Cache) AddCommit(buf []byte, start, end int64) {
	if !c.WantsCommits() {
		return
	}
	s, records := c.spend(int(end-start)), buf[int64(len(buf))-(end-start):]
	for at := (format.Position{Offset: start}); at.Offset < end; {
		record := records[at.Offset-start:]
		h := format.DecodeHeader(record)
		c.written.add(s, h.Epoch, h.Index, record[format.HeaderSize:][:h.Length])
		at = at.After(h)
	}
}

// AddPacked is AddCommit for the records in table, from the given index on, whose bytes are data.
func (c *Cache) AddPacked(epoch, index uint64, table []format.PackEntry, data []byte) {
	if !c.WantsCommits() {
		return
	}
	s := c.spend(int(format.LogicalSize(table)))
	for i, e := range table {
		c.written.add(s, epoch, index+uint64(i), data[:e.Length()])
		data = data[e.Length():]
	}
}

func (c *Cache) spend(size int) *pageRing {
	c.spent += size
	if c.spent>>c.pageShift > 0 {
		c.lease.Add(-int64(c.spent >> c.pageShift))
		c.spent &= 1<<c.pageShift - 1
	}
	return c.open()
}

// Admits notes a miss, and reports whether to Load the record and those around it. A full Cache
// takes what is read backwards, a sample of scattered reads, and nothing of a replay.
func (c *Cache) Admits(epoch, index uint64) bool {
	if c.pageCount == 0 || !c.loading.TryLock() {
		return false
	}
	defer c.loading.Unlock()
	last := c.missed
	c.missed = format.Range{First: index, Next: index + 1}
	switch {
	case index+1 == last.First || c.ring.Load().hasRoom(epoch):
		return true
	case index == last.Next:
		return false
	}
	c.misses++
	return c.misses%admitEvery == 0
}

// Load keeps a record that was read and checksummed, and is durable in the log as it is in epoch.
func (c *Cache) Load(epoch, index uint64, data []byte) {
	if !c.loading.TryLock() {
		return
	}
	defer c.loading.Unlock()
	if c.released {
		return
	}
	c.missed = format.Range{First: min(c.missed.First, index), Next: max(c.missed.Next, index+1)}
	s := c.open()
	if p, _ := s.find(epoch, index); p != nil {
		p.pins.RUnlock()
		return
	}
	c.loaded.add(s, epoch, index, data)
}

func (c *Cache) open() *pageRing {
	if c.ring.Load() == nil {
		c.ring.CompareAndSwap(nil, newPageRing(c.geometry))
	}
	return c.ring.Load()
}

// Release gives the memory back, once no more commits can come.
func (c *Cache) Release() {
	c.loading.Lock()
	defer c.loading.Unlock()
	c.released = true
	c.ring.Store(nil)
}
