package segment

import "github.com/pmemkit/pmem/internal/log/format"

// DeclaredSize returns the size that a segment's header gives.
func (c *Catalog) DeclaredSize(v *View, sequence uint64) (int64, error) {
	h, err := c.handle(v.segment(sequence))
	if err != nil {
		return 0, err
	}
	return h.header.Size, nil
}

// Check reports damage if the segment's header is bad or its file has lost its length.
func (c *Catalog) Check(v *View, sequence uint64) error {
	declared, err := c.DeclaredSize(v, sequence)
	if err != nil {
		return err
	}
	if size := c.sizeOf(v.segment(sequence)); size > 0 && size < declared {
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
	cursor := c.Cursor(v, format.Position{}, CursorOptions{})
	cursor.checksTail = true
	_, err := cursor.Find(v, v.End().Index-1)
	return err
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
	if _, _, err := c.Find(v, end.Index-1); err != nil {
		return header, nil, err
	}
	learned, err := c.indexOf(v, v.segment(end.Segment))
	if err != nil {
		return header, nil, err
	}
	return h.header, learned.Before(format.Position{Segment: end.Segment, Offset: end.Offset}, h.header.Size), nil
}

// Indexed reports whether a sealed segment has a valid sparse index.
func (c *Catalog) Indexed(v *View, sequence uint64) bool {
	x, err := c.indexOf(v, v.segment(sequence))
	return err == nil && x.learning == nil
}

// Following returns the first position after at that a sparse index knows.
func (c *Catalog) Following(v *View, at format.Position) (format.Position, bool) {
	for sequence := at.Segment; sequence < v.end.segment; sequence++ {
		x, err := c.indexOf(v, v.segment(sequence))
		if err != nil {
			// Stop at a segment that cannot be opened, so that the caller meets and reports it.
			if sequence > at.Segment {
				return format.Position{Segment: sequence, Offset: format.DataStart}, true
			}
			continue
		}
		for _, entry := range x.Entries() {
			if next := x.Position(sequence, entry); at.Before(next) {
				return next, true
			}
		}
	}
	return format.Position{}, false
}
