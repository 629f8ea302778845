package segment

import (
	"math"
	"os"
	"path/filepath"

	"github.com/pmemkit/pmem/internal/bulk"
	"github.com/pmemkit/pmem/internal/format"
	"github.com/pmemkit/pmem/internal/vfs"
)

// recent is how much a tidy Cursor leaves cached behind itself and at the log's end, for other followers.
const recent = 2 << 20

// Tidy makes the cursor drop the pages that it brings into the page cache, from its sixth read on:
// a short walk is no threat to the cache, and is likely to be repeated. Repay must follow.
func (c *Cursor) Tidy() { c.tidy = true }

// borrow precedes a read of n bytes, and the prefetch beyond them.
func (c *Cursor) borrow(n int64) {
	if !c.tidy {
		return
	}
	if h, err := c.catalog.handle(c.segment); err == nil { // the read reports any error
		c.lender = c.segment
		c.loan.Repay(h.file, max(0, c.at.Offset-recent))
		c.loan.Cover(h.file, c.at.Offset, c.at.Offset+max(n, readAhead))
	}
}

// Repay drops what the cursor has brought into the page cache, but for the log's recent tail.
func (c *Cursor) Repay() {
	if c.lender == nil {
		return
	}
	if h, err := c.catalog.handle(c.lender); err == nil {
		end := int64(math.MaxInt64)
		if e := c.view.End(); e.Segment == c.lender.sequence && e.Offset < h.dataEnd {
			end = max(0, e.Offset-recent)
		}
		c.loan.Repay(h.file, end)
	}
	c.loan, c.lender = bulk.Loan{}, nil
}

// BorrowTail returns a function that drops whatever has entered the page cache meanwhile from the
// segments that recovery reads. Recovery passes over them more than once, so no one Cursor can.
func BorrowTail(dir string, state *format.Control) (repay func()) {
	const most = 4 // the checkpoint is never further behind than this
	loans := map[string]*bulk.Loan{}
	for sequence := state.Checkpoint.Segment; sequence <= state.LastSegment && len(loans) < most; sequence++ {
		path, loan := filepath.Join(dir, state.Log.SegmentName(sequence)), new(bulk.Loan)
		loans[path] = loan
		withFile(path, os.O_RDONLY, func(f *vfs.File) {
			size, _ := f.Size()
			loan.Cover(f, 0, min(size, format.MaxSegmentSize))
		})
	}
	return func() {
		for path, loan := range loans {
			withFile(path, os.O_RDONLY, func(f *vfs.File) { loan.Repay(f, math.MaxInt64) })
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
