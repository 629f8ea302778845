package pool

import (
	"fmt"
	"os"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// createAttempts is how many files are tried in search of one without bad blocks.
const createAttempts = 4

// badPages returns those of the file at path. Off pmem it makes no call.
func (p *pool) badPages(path string) (pages store.BadPages) {
	if p.config.OnPmem {
		p.dir.WithFile(path, os.O_RDONLY, func(f *vfs.File) { pages = store.FindBadPages(f) })
	}
	return pages
}

// badPagesOnceAllocated is badPages for a file that may have holes in a range, as a copy of a log does.
func (p *pool) badPagesOnceAllocated(path string, from, to int64) (pages store.BadPages) {
	if p.config.OnPmem {
		p.dir.WithFile(path, os.O_RDWR, func(f *vfs.File) {
			_ = f.Allocate(from, to-from) // openAllocated tries again, and reports a failure
			pages = store.FindBadPages(f)
		})
	}
	return pages
}

// openToSeal opens a segment that has bad pages after the log's end. It populates nothing, as that would meet them.
func (p *pool) openToSeal(header format.SegmentHeader, end int64, bad store.BadPages) (*handle, error) {
	path := p.catalog.Path(header.Sequence)
	// A gap may come before the seal.
	if bad.Touch(end, end+2*format.HeaderSize) || bad.Touch(format.DataEnd(header.Size), header.Size) {
		return nil, RetryableError{fmt.Errorf("%s has a bad block where it would be continued or sealed; "+
			"close the log, and `pmemwal salvage %s --apply` moves its records to a new file",
			path, p.dir.Path())}
	}
	p.closeMapped(header.Sequence)
	return p.openAllocated(path, end)
}
