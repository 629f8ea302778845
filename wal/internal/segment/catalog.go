package segment

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/pack"
)

// segment is what a Catalog remembers of each segment, open or not.
type segment struct {
	sequence uint64
	size     atomic.Int64              // 0 until known
	start    atomic.Uint64             // the lowest index in its sparse index; 0 until known
	live     atomic.Pointer[liveBound] // nil until damage calls for it
	growing  atomic.Pointer[index]     // the writer's index, until the seal
	open     atomic.Pointer[handle]    // set and cleared under Catalog.mu
	retired  bool                      // under Catalog.mu
}

// Catalog holds a log's current View, and a bounded set of descriptors for reading it.
type Catalog struct {
	// Changed is notified when the View is replaced, and follows its end.
	Changed Signal
	// Codec opens packs. By default it has no key.
	Codec *pack.Codec
	// Guard is asked each time that a segment has been looked up by its name.
	Guard Guard
	// Headers stand in for those of segments whose own are damaged.
	Headers map[uint64]format.SegmentHeader

	dir    *vfs.Dir
	id     format.LogID
	view   atomic.Pointer[View]
	source Source
	pinned bool // its descriptor holds a Pin's lock, and so is never idle

	mu      sync.Mutex
	opened  []*segment
	hand    int // the next of opened to consider for eviction
	closed  bool
	evicted []*vfs.File // for unlock to close

	cursors   sync.Pool
	replaying atomic.Bool
	drops     dropQueue
}

// A Guard fails once a log's directory may hold another copy of the log, whose segments have the same names.
type Guard interface{ Check() error }

var keyless = new(pack.Codec)

type unguarded struct{}

func (unguarded) Check() error { return nil }

// NewCatalog returns a Catalog of the log in dir, whose records end at durable.
func NewCatalog(dir *vfs.Dir, state *format.Control, durable format.Position, source Source) *Catalog {
	c := &Catalog{dir: dir, id: state.Log, source: source, Guard: unguarded{}, Codec: keyless}
	c.Changed.view = &c.view
	c.Replace(state, durable)
	return c
}

// View returns the current View.
func (c *Catalog) View() *View { return c.view.Load() }

// Dir returns the log's directory.
func (c *Catalog) Dir() *vfs.Dir { return c.dir }

// Path returns the file name of a segment.
func (c *Catalog) Path(sequence uint64) string {
	return c.dir.Join(c.id.SegmentName(sequence))
}

// Replace publishes a View of state that ends at durable.
func (c *Catalog) Replace(state *format.Control, durable format.Position) {
	c.mu.Lock()
	defer c.unlock()
	// A new epoch may have cut the log anywhere, which voids all that is known of its segments.
	old := c.View()
	c.publish(state, newEnd(durable), old != nil && old.State.Epoch == state.Epoch, false)
}

// Restart is Replace for a writer that has cut the log at its checkpoint.
func (c *Catalog) Restart(state *format.Control) {
	kept := c.indexBefore(state.Checkpoint)
	c.mu.Lock()
	defer c.unlock()
	c.publish(state, newEnd(state.Checkpoint), false, true)
	c.View().segment(state.Checkpoint.Segment).growing.Store(kept)
}

// Advance moves the end to durable, in the same epoch. Calls must not overlap each other or Replace.
func (c *Catalog) Advance(durable format.Position) {
	if e := c.View().end; e.segment == durable.Segment {
		e.store(durable)
		c.Changed.reach(durable.Index)
		return
	}
	c.mu.Lock()
	defer c.unlock()
	c.publish(c.View().State, newEnd(durable), true, true)
}

// Trim publishes a later First, and may overlap Advance.
func (c *Catalog) Trim(state *format.Control) {
	c.mu.Lock()
	defer c.unlock()
	c.publish(state, c.View().end, true, true)
}

// publish replaces the View. With reuse all that is known of its segments stays, and with sameFiles their sizes.
func (c *Catalog) publish(state *format.Control, e *end, reuse, sameFiles bool) {
	var kept, dropped []*segment
	if old := c.View(); old != nil {
		dropped = old.segments
		if at := state.First.Segment - old.State.First.Segment; reuse && at < uint64(len(dropped)) {
			kept, dropped = dropped[at:], dropped[:at]
		}
	}
	if count := e.segment + 1 - state.First.Segment; uint64(len(kept)) > count {
		kept, dropped = slices.Clip(kept[:count]), slices.Concat(dropped, kept[count:])
	}
	// Appending in place is safe: older Views stop short of the new elements.
	for sequence := state.First.Segment + uint64(len(kept)); sequence <= e.segment; sequence++ {
		s := &segment{sequence: sequence}
		if old := c.View(); old != nil && sameFiles && old.segment(sequence) != nil {
			s.size.Store(old.segment(sequence).size.Load())
		}
		kept = append(kept, s)
	}
	c.view.Store(&View{State: state, segments: kept, end: e})
	for _, s := range dropped {
		s.retired = true
		c.evict(s)
	}
	c.Changed.Notify()
}

// Info describes one segment of a View.
type Info struct {
	Path        string
	Size        int64
	First, Next uint64 // 0 where damage hides them
	Sealed      bool
}

// Segments lists the segments of v that exist.
func (c *Catalog) Segments(v *View) []Info {
	infos := make([]Info, 0, len(v.segments))
	cursor, first := Cursor{catalog: c}, v.State.First.Index
	for _, s := range v.segments {
		next, sealed := v.End().Index, s.sequence < v.end.segment
		if sealed {
			next = cursor.firstIn(v, s.sequence+1)
		}
		if size := c.sizeOf(s); size > 0 {
			infos = append(infos, Info{c.Path(s.sequence), size, first, next, sealed})
		}
		first = next
	}
	return infos
}

// DiskBytes returns the summed sizes of the current View's segments.
func (c *Catalog) DiskBytes() (total int64) {
	for _, s := range c.View().segments {
		total += c.sizeOf(s)
	}
	return total
}

// Largest returns the size of the largest of the current View's segments, and how many there are.
func (c *Catalog) Largest() (size int64, count int) {
	segments := c.View().segments
	for _, s := range segments {
		size = max(size, c.sizeOf(s))
	}
	return size, len(segments)
}

// unmade reports whether the log ends at the start of s, which is not known to be in the range yet. A file of that
// name may be a recycled one that still has its old header.
func (c *Catalog) unmade(s *segment) bool {
	v := c.View()
	end := v.End()
	return s.sequence > v.State.LastSegment && s.sequence == end.Segment && end.Offset == format.DataStart
}

func (c *Catalog) sizeOf(s *segment) int64 {
	if size := s.size.Load(); size > 0 || c.unmade(s) {
		return size
	}
	info, err := c.dir.Stat(c.Path(s.sequence))
	if err != nil {
		return 0
	}
	s.size.Store(info.Size())
	return info.Size()
}

// Close closes every descriptor. Reads in progress fail with fs.ErrClosed.
func (c *Catalog) Close() {
	c.mu.Lock()
	defer c.unlock()
	c.closed = true
	c.evictAll()
	c.Changed.Notify()
}
