// Package pagecache makes large sequential reads and writes that leave no page cache behind.
package pagecache

import "github.com/pmemkit/pmem/internal/sys/vfs"

// pieceSize is how much is dropped at a time, so that none of it stays cached.
const pieceSize = vfs.MaxFolio

// trackStep is how much of a file a DropBehind asks the kernel about at a time.
const trackStep = 8 << 20

// DropBehind remembers which pages of a file were not cached before a forward read, so that just those
// can be dropped after it. All of it is advice to the kernel, so it has no errors.
type DropBehind struct {
	known int64 // where the pages that it has asked about end
	spans []vfs.Span
}

// Track must precede the reading of the bytes from start up to end.
func (d *DropBehind) Track(f *vfs.File, start, end int64) {
	for d.known = max(d.known, start&^(pieceSize-1)); d.known < end; d.known += trackStep {
		spans, _ := f.Uncached(d.known, trackStep) // pages that may be another's stay
		d.spans = append(d.spans, spans...)
	}
}

// Drop drops the tracked pages below end, in whole pieces.
func (d *DropBehind) Drop(f *vfs.File, end int64) {
	d.Release(end, func(span vfs.Span) { _ = f.DropCache(span.Start, span.End-span.Start) })
}

// Release is Drop that leaves the dropping to take.
func (d *DropBehind) Release(end int64, take func(vfs.Span)) {
	end &^= pieceSize - 1
	for len(d.spans) > 0 && d.spans[0].Start < end {
		span := &d.spans[0]
		take(vfs.Span{Start: span.Start, End: min(span.End, end)})
		if span.Start = end; span.End <= end {
			d.spans = d.spans[1:]
		}
	}
}
