package segment

import (
	"math"
	"sync"

	"github.com/pmemkit/pmem/internal/sys/pagecache"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
)

const (
	// recent is how much a Cursor leaves cached behind itself and at the log's end.
	recent = 2 << 20
	// shared is how much more stays cached while several walk at once, so that a group of
	// followers reads each page from the device once.
	shared = 32 << 20
)

// dropQueue holds the pages that a Catalog's Cursors have passed and not yet dropped.
type dropQueue struct {
	mu      sync.Mutex
	walkers int
	spans   []passedSpan
	bytes   int64
}

type passedSpan struct {
	vfs.Span
	segment *segment
}

// track precedes a read of n bytes, and the prefetch beyond them.
func (c *Cursor) track(n int64) {
	if !c.options.DropBehind {
		return
	}
	if c.tracked != c.segment {
		c.dropBelow(math.MaxInt64, 0)
		if c.tracked == nil {
			c.dropBelow(0, 1)
		}
		c.pages, c.tracked = pagecache.DropBehind{}, c.segment
	}
	c.dropBelow(max(0, c.at.Offset-recent), 0)
	if h, err := c.catalog.handle(c.segment); err == nil { // the read reports any error
		c.pages.Track(h.file, c.at.Offset, c.at.Offset+max(n, readAhead))
	}
}

// stopDropping drops what a cursor with DropBehind has brought into the page cache, but for the log's recent tail.
func (c *Cursor) stopDropping() {
	if c.tracked == nil {
		return
	}
	end := int64(math.MaxInt64)
	if e := c.view.End(); e.Segment == c.tracked.sequence && e.Offset != format.UnknownEnd {
		end = max(0, e.Offset-recent)
	}
	c.dropBelow(end, -1)
	c.pages, c.tracked = pagecache.DropBehind{}, nil
}

// dropBelow gives the Catalog the tracked pages below end and a change in its walkers, and drops
// the pages that are then due.
func (c *Cursor) dropBelow(end int64, joined int) {
	q := &c.catalog.drops
	q.mu.Lock()
	q.walkers += joined
	c.pages.Release(end, func(span vfs.Span) {
		q.spans, q.bytes = append(q.spans, passedSpan{span, c.tracked}), q.bytes+span.End-span.Start
	})
	due := 0
	for ; due < len(q.spans) && (q.walkers <= 1 || q.bytes > shared); due++ {
		q.bytes -= q.spans[due].End - q.spans[due].Start
	}
	dropped := q.spans[:due]
	q.spans = q.spans[due:]
	q.mu.Unlock()
	for _, span := range dropped {
		if h, err := c.catalog.handle(span.segment); err == nil {
			_ = h.file.DropCache(span.Start, span.End-span.Start) // only a hint
		}
	}
}
