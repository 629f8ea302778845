package recovery

import (
	"cmp"
	"errors"
	"io/fs"
	"math"
	"os"

	"github.com/pmemkit/pmem/internal/sys/pagecache"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/medium"
	"github.com/pmemkit/pmem/wal/internal/pack"
	"github.com/pmemkit/pmem/wal/internal/segment"
)

// Files is a log's open directory, and how the files there are read and made.
type Files struct {
	Dir       *vfs.Dir
	Source    *medium.Source
	Codec     *pack.Codec
	Mode      fs.FileMode
	KeepCache bool // what is read stays in the page cache
	// Headers stand in for those of segments whose own are damaged.
	Headers map[uint64]format.SegmentHeader
}

// Close closes the buffer and the directory.
func (l Files) Close() error { return errors.Join(l.Source.Close(), l.Dir.Close()) }

// Path returns the name of a segment.
func (l Files) Path(state *format.Control, sequence uint64) string {
	return l.Dir.Join(state.Log.SegmentName(sequence))
}

// Catalog returns a Catalog of the log as state describes it, whose records end at end.
func (l Files) Catalog(state *format.Control, end format.Position) *segment.Catalog {
	c := segment.NewCatalog(l.Dir, state, end, l.Source)
	c.Headers, c.Codec = l.Headers, cmp.Or(l.Codec, c.Codec)
	return c
}

// Segments returns a catalog that takes every byte of the range for durable, and leaves the buffer out.
func (l Files) Segments(state *format.Control) *segment.Catalog {
	c := segment.NewCatalog(l.Dir, state, state.FarEnd(), segment.Files)
	c.Headers = l.Headers
	return c
}

// DropBehind returns a function that drops whatever has entered the page cache meanwhile from the
// segments that recovery reads. Recovery passes over them more than once, so no one Cursor can.
func (l Files) DropBehind(state *format.Control) (drop func()) {
	const most = 4 // the checkpoint is never further behind than this
	tracked := map[string]*pagecache.DropBehind{}
	last := min(state.LastSegment, state.Checkpoint.Segment+most-1)
	for sequence := state.Checkpoint.Segment; sequence <= last && !l.KeepCache; sequence++ {
		path, pages := l.Path(state, sequence), new(pagecache.DropBehind)
		tracked[path] = pages
		l.Dir.WithFile(path, os.O_RDONLY, func(f *vfs.File) {
			size, _ := f.Size()
			pages.Track(f, 0, min(size, format.MaxSegmentSize))
		})
	}
	return func() {
		for path, pages := range tracked {
			l.Dir.WithFile(path, os.O_RDONLY, func(f *vfs.File) { pages.Drop(f, math.MaxInt64) })
		}
	}
}
