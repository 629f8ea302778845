package segment

import (
	"errors"
	"fmt"
	"slices"

	"github.com/pmemkit/pmem/wal/internal/format"
)

// ErrNotFound reports an index that is outside a log's bounds.
var ErrNotFound = errors.New("record not found")

// Outside describes an index that is not among the records from first up to next.
func Outside(index, first, next uint64) error {
	if first == next {
		return fmt.Errorf("%w: asked for %d, and the log is empty at %d", ErrNotFound, index, next)
	}
	return fmt.Errorf("%w: asked for %d, and the log holds %d to %d", ErrNotFound, index, first, next-1)
}

// Gap is the error of asking for an index that has no record.
type Gap format.Range

func (g *Gap) Error() string { return fmt.Sprintf("indexes %d to %d are a gap", g.First, g.Next-1) }

// IsGap reports whether err is a *Gap.
func IsGap(err error) bool { return errors.As(err, new(*Gap)) }

// Next returns the next record, which must be durable, and its epoch. The data is valid until the next call. It
// fails as Find does, and the cursor must then be moved.
func (c *Cursor) Next() (data []byte, epoch uint64, err error) {
	if data, epoch := c.nextFetched(); epoch != 0 {
		return data, epoch, nil
	}
	h, err := c.walkTo(c.at.Index, false)
	if err != nil {
		return nil, 0, err
	}
	if data, err = c.take(h); err != nil {
		return nil, 0, c.measured(err)
	}
	return data, h.Epoch, nil
}

// nextFetched is Next for the usual record, which the cursor already has. For any other it returns no epoch.
func (c *Cursor) nextFetched() (data []byte, epoch uint64) {
	if p := c.pack; p.isAt(c) && p.data != nil && c.at.Index > p.index {
		n := int(c.at.Index - p.index)
		if n < p.layout.From || n >= int(p.header.Count) {
			return nil, 0
		}
		c.advance(1)
		return p.record(n), p.epoch
	}
	from := c.at.Offset - c.windowAt
	if c.segment == nil || c.sealed || uint64(from) > uint64(len(c.window)) || !c.view.admits(c.epoch, c.at) {
		return nil, 0
	}
	data, size := c.salt.Plain(c.window[from:], c.at.Offset, c.at.Index, c.epoch)
	if size == 0 || c.epoch == 0 {
		return nil, 0
	}
	c.at.Offset += size
	c.at.Index++
	c.at.Logical += uint64(format.RecordSize(len(data)))
	return data, c.epoch
}

// take returns the data of the record h at the cursor, checksummed, and moves past it.
func (c *Cursor) take(h format.Header) ([]byte, error) {
	if h.Flags&format.Pack != 0 {
		p, err := c.unpack(h)
		if err != nil {
			return nil, err
		}
		c.advance(1)
		return p.record(int(h.Skipped)), nil
	}
	if c.sealed {
		return nil, c.Damage("record is not encrypted")
	}
	b, err := c.Verify(h)
	if err != nil {
		return nil, err
	}
	c.Pass(h)
	return slices.Clip(b[format.HeaderSize:]), nil
}

// Find moves to a durable index of v, and returns its record's header. It passes damage on the
// way, and gives its extent if the record is in it. In a gap it returns a *Gap, and stays at that gap's record.
func (c *Cursor) Find(v *View, record uint64) (format.Header, error) {
	at, bound, err := c.catalog.nearest(v, record)
	if err != nil {
		return format.Header{}, err
	}
	c.MoveTo(v, at)
	if bound > at.Offset {
		c.reach = min(bound-at.Offset, maxWindow)
	}
	if bound > at.Offset && record > at.Index && !c.strict && c.fill(format.HeaderSize) == nil {
		if h, ok := c.skipTo(record); ok {
			return h, nil
		}
	}
	h, err := c.walkTo(record, true)
	if err != nil && at.Index > v.State.First.Index {
		c.widen(err, at.Index)
	}
	return h, err
}

// widen joins a gap that a walk met at its start to one before it. A segment without records has its seal in its index.
func (c *Cursor) widen(err error, start uint64) {
	var gap, earlier *Gap
	if errors.As(err, &gap) && gap.First == start {
		if _, _, err := c.catalog.Find(c.view, start-1); errors.As(err, &earlier) {
			gap.First = earlier.First
		}
	}
}

func (c *Cursor) walkTo(record uint64, learns bool) (format.Header, error) {
	var learner *index
	var learning *segment
	for gapStart := c.at.Index; ; {
		h, err := c.Header()
		if err == nil && c.checksTail && c.at.Segment == c.view.end.segment {
			_, err = c.Verify(h)
		}
		if err != nil {
			err = c.measured(err)
			if c.strict || !errors.Is(err, format.ErrCorrupt) || c.at.Index > record || c.atEnd() && !c.beforeGap() {
				return h, err
			}
			gapStart = c.at.Index
			continue
		}
		if h.Flags&format.Gap != 0 && h.Index > record {
			return h, c.gap(gapStart, h)
		}
		if h.IsData() {
			if learns && learning != c.segment {
				if learner, err = c.catalog.indexOf(c.view, c.segment); err != nil {
					return h, err
				}
				learning = c.segment
			}
			if learns && h.Skipped == 0 && !c.adrift {
				learner.learn(c.at)
			}
			if h.Index >= record {
				return h, nil
			}
			if record-h.Index < h.Records() {
				return c.enterPack(h, record)
			}
			gapStart = h.Index + h.Records()
		}
		c.Pass(h)
	}
}

// enterPack moves to a record of the pack h.
func (c *Cursor) enterPack(h format.Header, record uint64) (format.Header, error) {
	p, err := c.layOut(h)
	if err != nil {
		return h, c.measured(err)
	}
	c.advance(int(record - h.Index))
	return c.inside(p.header)
}

func (c *Cursor) atEnd() bool { return !c.at.Before(c.view.End().Position()) }
func (c *Cursor) beforeGap() bool {
	return c.at.Index < c.view.End().Index && c.view.State.EndsInGap(c.view.End().Position())
}

// gap returns the gap h at the cursor, joined to those that follow it.
func (c *Cursor) gap(first uint64, h format.Header) error {
	ahead := c.catalog.Cursor(c.view, c.at, CursorOptions{})
	for ahead.Pass(h); !ahead.atEnd() || ahead.beforeGap(); ahead.Pass(h) {
		var err error
		if h, err = ahead.Header(); err != nil && c.strict {
			return err
		}
		if err != nil || h.IsData() {
			break
		}
	}
	return &Gap{first, ahead.at.Index}
}

// firstIn returns the index that the log has reached at the start of a segment, or 0.
func (c *Cursor) firstIn(v *View, sequence uint64) uint64 {
	c.MoveTo(v, format.Position{Segment: sequence, Offset: format.DataStart})
	if c.atEnd() {
		return v.LastPlace().Index
	}
	if h, _ := c.Header(); h.Epoch != 0 { // it is valid, though the cursor knows no index
		return h.First()
	}
	return 0
}

// FirstIn returns the index that the log has reached at the start of a segment, or 0 if damage hides it.
func (c *Catalog) FirstIn(v *View, sequence uint64) uint64 {
	return (&Cursor{catalog: c}).firstIn(v, sequence)
}

// Find returns the position and header of a durable index of v, as a Cursor does. In a gap, the
// position is that of the gap's record.
func (c *Catalog) Find(v *View, record uint64) (format.Position, format.Header, error) {
	cursor := Cursor{catalog: c, options: CursorOptions{Brief: true}}
	defer cursor.Close()
	h, err := cursor.Find(v, record)
	return cursor.at, h, err
}

// FindCut is Find for a place from which the log is to go on. A gap is no error, and damage just before it is.
func (c *Catalog) FindCut(v *View, record uint64) (format.Position, error) {
	cursor := Cursor{catalog: c, strict: true}
	err := exceptGap(cursor.Find(v, record))
	return cursor.at, err
}

func exceptGap(_ format.Header, err error) error {
	if IsGap(err) {
		return nil
	}
	return err
}

// Past returns the index to try after one that met damage or a gap.
func Past(index uint64, err error) (uint64, error) {
	var damage *format.Damage
	var gap *Gap
	switch {
	case errors.As(err, &damage):
		return max(index+1, damage.Next), nil
	case errors.As(err, &gap):
		return gap.Next, nil
	}
	return 0, err
}
