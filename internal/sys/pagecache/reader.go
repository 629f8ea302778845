package pagecache

import (
	"errors"
	"io"

	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// Reader reads a file from front to back, and brings nothing into the page cache: each block comes
// from the cache if all of it is there, and otherwise straight from the device.
type Reader struct {
	Cached, Direct *vfs.File // the same file
	End            int64     // nothing beyond it is wanted
	Block          []byte    // a multiple of Page, that suits direct I/O

	span   vfs.Span // of the current block
	loaded bool     // it is in Block, and not in the cache
}

// Read fills p from off, as far as the file goes.
func (r *Reader) Read(p []byte, off int64) (done int, err error) {
	for done < len(p) && err == nil {
		at := off + int64(done)
		if at < r.span.Start || at >= r.span.End {
			if err = r.moveTo(at); at >= r.span.End {
				break
			}
		}
		part := p[done : done+int(min(int64(len(p)-done), r.span.End-at))]
		var n int
		if r.loaded {
			n = copy(part, r.Block[at-r.span.Start:])
		} else {
			n, err = r.Cached.ReadAt(part, at)
		}
		done += n
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return done, err
}

func (r *Reader) moveTo(at int64) error {
	start := at &^ (Page - 1)
	size := max(Page, min(int64(len(r.Block)), (r.End-start+Page-1)&^(Page-1)))
	r.span, r.loaded = vfs.Span{Start: start, End: start + size}, false
	if absent, err := r.Cached.Uncached(start, size); err == nil && len(absent) == 0 {
		return nil
	}
	n, err := r.Direct.ReadAt(r.Block[:size], start)
	r.span.End, r.loaded = start+int64(n), true
	return err
}
