package segment

import (
	"errors"
	"sync"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
)

// index is a segment's sparse index, as readers have it.
type index struct {
	*format.Index
	learning *sync.Mutex // set if readers fill it as they walk
}

func (x *index) learn(p format.Position) {
	if x.learning != nil {
		x.learning.Lock()
		x.Note(p)
		x.learning.Unlock()
	}
}

// SetSize spares DiskBytes asking for the size of a segment of the current View.
func (c *Catalog) SetSize(sequence uint64, size int64) { c.View().segment(sequence).size.Store(size) }

// SetIndex gives readers the writer's index of a segment, or with nil sends them to the segment's own.
func (c *Catalog) SetIndex(sequence uint64, x *format.Index) {
	switch s := c.View().segment(sequence); {
	case s == nil:
	case x == nil:
		s.growing.Store(nil)
	default:
		s.growing.Store(&index{Index: x})
	}
}

// indexOf returns the index of s: the writer's, the one that s was sealed with, or else an empty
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
		x = &index{format.NewIndex(h.header.Size), new(sync.Mutex)}
	}
	h.index.CompareAndSwap(nil, x)
	return h.index.Load(), nil
}

// Trailer returns the bytes that end a sealed segment of v, or nil if they are damaged.
func (c *Catalog) Trailer(v *View, sequence uint64) ([]byte, error) {
	s := v.segment(sequence)
	h, err := c.handle(s)
	if err != nil {
		return nil, err
	}
	x, err := c.loadIndex(s, h)
	if x == nil {
		return nil, err
	}
	return h.header.Salt.EncodeTrailer(x.Trailer()), nil
}

func (c *Catalog) loadIndex(s *segment, h *handle) (*index, error) {
	b := make([]byte, h.header.Size-h.dataEnd)
	if _, err := (Stored{c, s}).ReadAt(b, h.dataEnd); vfs.IsUnreadable(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	trailer, ok := h.header.Salt.ParseTrailer(b, h.header.Size)
	if !ok {
		return nil, nil
	}
	return &index{Index: format.IndexOf(trailer)}, nil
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
	if err != nil || len(x.Entries()) == 0 {
		return 0, err
	}
	start := x.Position(s.sequence, format.Entry{}).Index
	s.start.Store(start)
	return start, nil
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
		if at, bound, ok := x.Find(v.segments[i].sequence, record); ok {
			if at.Before(v.State.First) || at.SamePlace(v.State.First) {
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
	if v.segment(cut.Segment) == nil {
		return nil
	}
	header, err := c.Header(v, cut.Segment)
	if err != nil {
		return nil
	}
	old, err := c.indexOf(v, v.segment(cut.Segment))
	if err != nil {
		return nil
	}
	return &index{old.Before(cut, header.Size), new(sync.Mutex)}
}
