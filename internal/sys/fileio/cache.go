package fileio

import (
	"errors"

	"github.com/pmemkit/pmem/internal/sys/vfs"
)

const (
	pageSize = 4096
	// evictEvery is how much becomes durable between two evictions.
	evictEvery = 4 << 20
	// keepRecent is the least that stays cached behind the latest write, for followers.
	keepRecent = 1 << 20
)

// extent sums up some writes.
type extent struct {
	start, end int64 // they all lie in here
	last       int64 // the end of the latest
	cost       int64 // roughly how much page cache they take
}

func (e extent) empty() bool { return e.start >= e.end }

func (e *extent) add(later extent) {
	if e.empty() {
		*e = later
		return
	}
	*e = extent{min(e.start, later.start), max(e.end, later.end), later.last, e.cost + later.cost}
}

// written describes a write to [off, end) that follows one that ended at previous.
func written(off, end, previous int64) extent {
	e := extent{start: off, end: end, last: end, cost: end - off}
	if off != previous {
		e.cost += pageSize
	}
	return e
}

// evict notes bytes that have become durable, and now and then drops the older
// ones from the page cache. The caller holds syncMu.
func (f *File) evict(durable extent) {
	if !f.evicts {
		return
	}
	c := &f.cached
	if c.add(durable); c.cost < evictEvery {
		return
	}
	keepStart := alignDown(max(c.last-keepRecent, 0), vfs.MaxFolio)
	f.dropFolios(c.start, keepStart)
	f.dropFolios(alignUp(c.last, vfs.MaxFolio), c.end)
	*c = extent{start: keepStart, end: alignUp(c.last, vfs.MaxFolio), last: c.last}
}

func (f *File) dropFolios(start, end int64) {
	if start < end {
		// Eviction is advice: the data is durable whether or not it is taken.
		_ = f.drop(alignDown(start, vfs.MaxFolio), min(alignUp(end, vfs.MaxFolio), f.size))
	}
}

func (f *File) drop(start, end int64) error {
	if start >= end || f.onPmem() {
		return nil
	}
	var err error
	if f.mapping != nil {
		// The kernel keeps every page that is mapped.
		err = f.mapping.DropPages(start, end-start)
	}
	return errors.Join(err, f.handle.DropCache(start, end-start))
}

// DropCache forgets the clean cached pages of [off, off+n). It never costs data.
func (f *File) DropCache(off, n int64) error {
	f.life.RLock()
	defer f.life.RUnlock()
	if err := f.checkRange(off, n); err != nil {
		return f.pathError("drop cache", err)
	}
	return f.pathError("drop cache", f.drop(off, off+n))
}
