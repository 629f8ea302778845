package format

import (
	"math"
	"sort"
	"sync/atomic"
)

// Index holds some of a segment's record positions, a stride or more apart. Any subset is
// correct: a reader walks forward from the nearest. One goroutine at a time adds to it, and as it
// only grows, any may read it.
type Index struct {
	trailer Trailer // Entries has its full length; count says how many are set
	count   atomic.Int32

	stride int64
	due    int64 // the offset from which Note takes a position
}

// NewIndex returns an empty Index for a segment of size bytes.
func NewIndex(size int64) *Index {
	return &Index{trailer: Trailer{Entries: make([]Entry, MaxEntries(size))}, stride: Stride(size)}
}

// IndexOf returns the Index that a segment was sealed with.
func IndexOf(t Trailer) *Index {
	x := &Index{trailer: t, due: MaxSegmentSize}
	x.count.Store(int32(len(t.Entries)))
	return x
}

// Note adds p if it is far enough past the last entry.
func (x *Index) Note(p Position) {
	if p.Offset >= x.due {
		x.add(p)
	}
}

func (x *Index) add(p Position) {
	t, count := &x.trailer, x.count.Load()
	if count == 0 {
		t.BaseIndex, t.BaseLogical = p.Index, p.Logical
	} else { // a walk that has passed damage counts too few bytes
		p.Logical = max(p.Logical, t.BaseLogical+uint64(t.Entries[count-1].Logical))
	}
	if p.Index-t.BaseIndex > math.MaxUint32 {
		return
	}
	t.Entries[count] = Entry{Index: uint32(p.Index - t.BaseIndex), Offset: uint32(p.Offset),
		Logical: uint32(p.Logical - t.BaseLogical)}
	x.due = p.Offset + x.stride
	x.count.Store(count + 1)
}

// Reaches reports whether entries from the given index on would fit, as they may not after a gap.
func (x *Index) Reaches(index uint64) bool {
	return x.count.Load() == 0 || index-x.trailer.BaseIndex <= math.MaxInt32
}

// Entries returns those that there are so far.
func (x *Index) Entries() []Entry { return x.trailer.Entries[:x.count.Load()] }

// Trailer returns the Index as it is stored. It must not race Note.
func (x *Index) Trailer() Trailer {
	return Trailer{x.trailer.BaseIndex, x.trailer.BaseLogical, x.Entries()}
}

// Position returns the position that one of the entries stands for, in the given segment.
func (x *Index) Position(sequence uint64, e Entry) Position {
	return Position{sequence, int64(e.Offset), x.trailer.BaseIndex + uint64(e.Index),
		x.trailer.BaseLogical + uint64(e.Logical)}
}

// Find returns the last entry at or before the record, and the offset of the entry after it, or 0.
func (x *Index) Find(sequence, record uint64) (at Position, following int64, ok bool) {
	entries := x.Entries()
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
	return x.Position(sequence, entries[i-1]), following, true
}

// Before returns a new Index, for a segment of size bytes, with the entries that lie before end.
func (x *Index) Before(end Position, size int64) *Index {
	kept := NewIndex(size)
	for _, entry := range x.Entries() {
		if at := x.Position(end.Segment, entry); at.Before(end) {
			kept.Note(at)
		}
	}
	return kept
}
