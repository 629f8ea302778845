package bulk

import "github.com/pmemkit/pmem/internal/vfs"

// loanStep is how much of a file a Loan asks the kernel about at a time.
const loanStep = 8 << 20

// Loan remembers which pages of a file were not cached before a forward read, so that just those
// can be dropped after it. All of it is advice to the kernel, so it has no errors.
type Loan struct {
	known int64 // where the pages that it has asked about end
	spans []vfs.Span
}

// Cover must precede the reading of the bytes from start up to end.
func (l *Loan) Cover(f *vfs.File, start, end int64) {
	for l.known = max(l.known, start&^(pieceSize-1)); l.known < end; l.known += loanStep {
		spans, _ := f.Uncached(l.known, loanStep)
		l.spans = append(l.spans, spans...)
	}
}

// Repay drops the borrowed pages below end, in whole pieces.
func (l *Loan) Repay(f *vfs.File, end int64) {
	l.Transfer(end, func(span vfs.Span) { _ = f.DropCache(span.Start, span.End-span.Start) })
}

// Transfer is Repay that leaves the dropping to take.
func (l *Loan) Transfer(end int64, take func(vfs.Span)) {
	end &^= pieceSize - 1
	for len(l.spans) > 0 && l.spans[0].Start < end {
		span := &l.spans[0]
		take(vfs.Span{Start: span.Start, End: min(span.End, end)})
		if span.Start = end; span.End <= end {
			l.spans = l.spans[1:]
		}
	}
}
