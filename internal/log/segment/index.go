package segment

import (
	"errors"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/pmemkit/pmem/internal/log/format"
)

// index holds some of a segment's record positions, a stride or more apart. Any subset is
// correct: a reader walks forward from the nearest. It only grows, and is read without a lock.
type index struct {
	trailer format.Trailer // Entries has its full length; count says how many are set
	count   atomic.Int32

	stride int64
	due    int64 // the offset from which note takes a position

	learning *sync.Mutex // set if readers fill this index as they walk; guards due
}

func newIndex(segmentSize int64) *index {
	return &index{
		trailer: format.Trailer{Entries: make([]format.Entry, format.MaxEntries(segmentSize))},
		stride:  format.Stride(segmentSize),
	}
}

// note adds p if it is far enough past the last entry. Calls must not overlap.
func (x *index) note(p format.Position) {
	if p.Offset >= x.due {
		x.add(p)
	}
}

func (x *index) add(p format.Position) {
	t, count := &x.trailer, x.count.Load()
	if count == 0 {
		t.BaseIndex, t.BaseVolume = p.Index, p.Volume
	}
	t.Entries[count] = format.Entry{
		Index: uint32(p.Index - t.BaseIndex), Offset: uint32(p.Offset), Volume: uint32(p.Volume - t.BaseVolume),
	}
	x.due = p.Offset + x.stride
	x.count.Store(count + 1)
}

func (x *index) learn(p format.Position) {
	if x.learning != nil {
		x.learning.Lock()
		x.note(p)
		x.learning.Unlock()
	}
}

func (x *index) entries() []format.Entry { return x.trailer.Entries[:x.count.Load()] }

func (x *index) position(sequence uint64, e format.Entry) format.Position {
	return format.Position{
		Segment: sequence, Offset: int64(e.Offset),
		Index: x.trailer.BaseIndex + uint64(e.Index), Volume: x.trailer.BaseVolume + uint64(e.Volume),
	}
}

// find returns the last entry at or before the record, and the offset of the entry after it, or 0.
func (x *index) find(sequence, record uint64) (at format.Position, following int64, ok bool) {
	entries := x.entries()
	if len(entries) == 0 || record < x.trailer.BaseIndex {
		return at, 0, false
	}
	relative := record - x.trailer.BaseIndex
	i := sort.Search(len(entries), func(i int) bool { return uint64(entries[i].Index) > relative })
	if i == 0 {
		return at, 0, false
	}
	if i < len(entries) {
		following = int64(entries[i].Offset)
	}
	return x.position(sequence, entries[i-1]), following, true
}

// indexOf returns the index of s: the Writer's, the one that s was sealed with, or else an empty
// one for readers to fill. So a damaged trailer costs time and never a record.
func (c *Catalog) indexOf(v *View, s *segment) (*index, error) {
	if x := s.growing.Load(); x != nil {
		return x, nil
	}
	h, err := c.handle(s)
	if err != nil {
		return nil, err
	}
	if x := h.index.Load(); x != nil {
		return x, nil
	}
	var x *index
	// The last segment may have a trailer from before a truncation.
	if s.sequence < v.end.segment {
		if x, err = c.loadIndex(s, h); err != nil {
			return nil, err
		}
	}
	if x == nil {
		x = newIndex(h.header.Size)
		x.learning = new(sync.Mutex)
	}
	h.index.CompareAndSwap(nil, x)
	return h.index.Load(), nil
}

func (c *Catalog) loadIndex(s *segment, h *handle) (*index, error) {
	b := make([]byte, h.header.Size-h.dataEnd)
	if _, err := c.readFile(s, b, h.dataEnd); err != nil {
		return nil, err
	}
	trailer, ok := h.header.Salt.ParseTrailer(b, h.header.Size)
	if !ok {
		return nil, nil
	}
	x := &index{trailer: trailer}
	x.count.Store(int32(len(trailer.Entries)))
	return x, nil
}

// startOf returns the lowest index that s is known to reach, or 0.
func (c *Catalog) startOf(v *View, s *segment) (uint64, error) {
	if start := s.start.Load(); start != 0 {
		return start, nil
	}
	x, err := c.indexOf(v, s)
	if errors.Is(err, format.ErrCorrupt) {
		return 0, nil // reported by the walk that reaches it, if one does
	}
	if err != nil || x.count.Load() == 0 {
		return 0, err
	}
	s.start.Store(x.trailer.BaseIndex)
	return x.trailer.BaseIndex, nil
}

// nearest returns the last known position at or before a durable record of v, and the offset by
// which that record ends, or 0.
func (c *Catalog) nearest(v *View, record uint64) (at format.Position, bound int64, err error) {
	// Segments from high on start after the record, or at no known index; those below low start
	// at or before it. The first probe is the last segment, so that Open reads only the tail.
	low, high := 0, len(v.segments)
	for probe := high - 1; low < high; probe = (low + high) / 2 {
		known, start := probe, uint64(0)
		for ; known >= low; known-- {
			if start, err = c.startOf(v, v.segments[known]); err != nil {
				return at, 0, err
			}
			if start != 0 {
				break
			}
		}
		if start > record {
			high = known
		} else {
			low = probe + 1
		}
	}
	for i := low - 1; i >= 0; i-- {
		x, err := c.indexOf(v, v.segments[i])
		if errors.Is(err, format.ErrCorrupt) {
			continue
		}
		if err != nil {
			return at, 0, err
		}
		if at, bound, ok := x.find(v.segments[i].sequence, record); ok {
			if at.Before(v.State.First) {
				at = v.State.First // nothing vouches for dropped records
			}
			return at, bound, nil
		}
	}
	return v.State.First, 0, nil
}

// indexBefore returns a copy of what is known of the index of cut's segment before it, or nil.
// It saves reading the segment again after a cut.
func (c *Catalog) indexBefore(cut format.Position) *index {
	v := c.View()
	size, err := c.DeclaredSize(v, cut.Segment)
	if err != nil {
		return nil
	}
	old, err := c.indexOf(v, v.segment(cut.Segment))
	if err != nil {
		return nil
	}
	x := newIndex(size)
	x.learning = new(sync.Mutex)
	for _, entry := range old.entries() {
		if at := old.position(cut.Segment, entry); at.Before(cut) {
			x.note(at)
		}
	}
	return x
}
