package segment

import (
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
)

// Header returns a segment's header.
func (c *Catalog) Header(v *View, sequence uint64) (format.SegmentHeader, error) {
	if v.segment(sequence) == nil {
		return format.SegmentHeader{}, Missing(c.Path(sequence))
	}
	h, err := c.handle(v.segment(sequence))
	if err != nil {
		return format.SegmentHeader{}, err
	}
	return h.header, nil
}

// Bytes returns the means to read a segment through the Source, unchecked.
func (c *Catalog) Bytes(v *View, sequence uint64) vfs.ReadFunc {
	return func(p []byte, offset int64) (int, error) {
		return c.source.ReadAt(Stored{c, v.segment(sequence)}, p, offset)
	}
}

// FirstBadPage returns the first offset from the given one on that a segment's file cannot be read at, or -1.
func (c *Catalog) FirstBadPage(v *View, sequence uint64, from int64) (int64, error) {
	read := vfs.ReadFunc(Stored{c, v.segment(sequence)}.ReadAt)
	return read.EachReadable(from, format.MaxSegmentSize, func([]byte, int64) error { return nil })
}

// Check reports damage if the segment's header is bad or its file has lost its length.
func (c *Catalog) Check(v *View, sequence uint64) error {
	header, err := c.Header(v, sequence)
	if err != nil {
		return err
	}
	if size := c.sizeOf(v.segment(sequence)); size > 0 && size < header.Size {
		return &format.Damage{Path: c.Path(sequence), Offset: size, Reason: "segment ends early"}
	}
	return nil
}

// CheckTail checksums the live records of the last segment, and indexes them on the way, so that
// no writer appends to a segment that cannot be read.
func (c *Catalog) CheckTail() error {
	v := c.View()
	if !v.tailHasRecords() {
		return nil
	}
	cursor := c.Cursor(v, format.Position{}, CursorOptions{Brief: true})
	defer cursor.Close()
	cursor.checksTail, cursor.strict = true, true
	return exceptGap(cursor.Find(v, v.End().Index-1))
}

// Tail returns the header of the last segment and an index of its live records, for a writer to go on with.
func (c *Catalog) Tail() (header format.SegmentHeader, x *format.Index, err error) {
	v := c.View()
	end := v.End()
	if err := c.Check(v, end.Segment); err != nil {
		return header, nil, err
	}
	h, err := c.handle(v.segment(end.Segment))
	if err != nil {
		return header, nil, err
	}
	if !v.tailHasRecords() {
		return h.header, format.NewIndex(h.header.Size), nil
	}
	if _, err := c.FindCut(v, end.Index-1); err != nil {
		return header, nil, err
	}
	learned, err := c.indexOf(v, v.segment(end.Segment))
	if err != nil {
		return header, nil, err
	}
	return h.header, learned.Before(format.Position{Segment: end.Segment, Offset: end.Offset}, h.header.Size), nil
}

// StoredIndex returns the sparse index at the end of a segment's file, or nil. The last segment's may be from before a
// cut.
func (c *Catalog) StoredIndex(v *View, sequence uint64) *format.Index {
	if h, err := c.handle(v.segment(sequence)); err == nil {
		if x, _ := c.loadIndex(v.segment(sequence), h); x != nil {
			return x.Index
		}
	}
	return nil
}

// SealedIndex returns the sparse index that a segment was sealed with, or nil if that is unusable.
func (c *Catalog) SealedIndex(v *View, sequence uint64) *format.Index {
	if x, err := c.indexOf(v, v.segment(sequence)); err == nil && x.learning == nil {
		return x.Index
	}
	return nil
}
