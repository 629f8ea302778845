package segment

import (
	"math"
	"os"
	"path/filepath"
	"sync"

	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/internal/sys/pagecache"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

const (
	// recent is how much a tidy Cursor leaves cached behind itself and at the log's end.
	recent = 2 << 20
	// shared is how much more stays cached while several walk at once, so that a group of
	// followers reads each page from the device once.
	shared = 32 << 20
)

// debts are the pages that a Catalog's tidy Cursors have passed and not yet dropped.
type debts struct {
	mu      sync.Mutex
	walkers int
	queue   []debt
	bytes   int64
}

type debt struct {
	vfs.Span
	segment *segment
}

// Tidy makes the cursor drop the pages that it brings into the page cache, from its sixth read on:
// a short walk is no threat to the cache, and is likely to be repeated. Repay must follow.
func (c *Cursor) Tidy() { c.tidy = true }

// borrow precedes a read of n bytes, and the prefetch beyond them.
func (c *Cursor) borrow(n int64) {
	if !c.tidy {
		return
	}
	if c.lender != c.segment {
		c.passOn(math.MaxInt64, 0)
		if c.lender == nil {
			c.passOn(0, 1)
		}
		c.loan, c.lender = pagecache.DropBehind{}, c.segment
	}
	c.passOn(max(0, c.at.Offset-recent), 0)
	if h, err := c.catalog.handle(c.segment); err == nil { // the read reports any error
		c.loan.Track(h.file, c.at.Offset, c.at.Offset+max(n, readAhead))
	}
}

// Repay drops what the cursor has brought into the page cache, but for the log's recent tail.
func (c *Cursor) Repay() {
	if c.lender == nil {
		return
	}
	end := int64(math.MaxInt64)
	if e := c.view.End(); e.Segment == c.lender.sequence && e.Offset != unknownEnd {
		end = max(0, e.Offset-recent)
	}
	c.passOn(end, -1)
	c.loan, c.lender = pagecache.DropBehind{}, nil
}

// passOn gives the Catalog the borrowed pages below end and a change in its walkers, and drops
// the pages that are then due.
func (c *Cursor) passOn(end int64, joined int) {
	d := &c.catalog.debts
	d.mu.Lock()
	d.walkers += joined
	c.loan.Release(end, func(span vfs.Span) {
		d.queue, d.bytes = append(d.queue, debt{span, c.lender}), d.bytes+span.End-span.Start
	})
	due := 0
	for ; due < len(d.queue) && (d.walkers <= 1 || d.bytes > shared); due++ {
		d.bytes -= d.queue[due].End - d.queue[due].Start
	}
	dropped := d.queue[:due]
	d.queue = d.queue[due:]
	d.mu.Unlock()
	for _, owed := range dropped {
		if h, err := c.catalog.handle(owed.segment); err == nil {
			_ = h.file.DropCache(owed.Start, owed.End-owed.Start) // only a hint
		}
	}
}

// BorrowTail returns a function that drops whatever has entered the page cache meanwhile from the
// segments that recovery reads. Recovery passes over them more than once, so no one Cursor can.
func BorrowTail(dir string, state *format.Control) (repay func()) {
	const most = 4 // the checkpoint is never further behind than this
	loans := map[string]*pagecache.DropBehind{}
	for sequence := state.Checkpoint.Segment; sequence <= state.LastSegment && len(loans) < most; sequence++ {
		path, loan := filepath.Join(dir, state.Log.SegmentName(sequence)), new(pagecache.DropBehind)
		loans[path] = loan
		withFile(path, os.O_RDONLY, func(f *vfs.File) {
			size, _ := f.Size()
			loan.Track(f, 0, min(size, format.MaxSegmentSize))
		})
	}
	return func() {
		for path, loan := range loans {
			withFile(path, os.O_RDONLY, func(f *vfs.File) { loan.Drop(f, math.MaxInt64) })
		}
	}
}

// withFile calls use if the file opens, for work that may be left undone.
func withFile(path string, flag int, use func(*vfs.File)) {
	if f, err := vfs.Open(path, flag, 0); err == nil {
		use(f)
		_ = f.Close()
	}
}
