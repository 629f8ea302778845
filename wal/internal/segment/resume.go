package segment

import (
	"errors"

	"github.com/pmemkit/pmem/wal/internal/format"
)

// Resume moves from damage to the next record, seal or gap that is intact and surely live, and returns
// its epoch. If there is none, it moves to the end and returns 0. What it passes adds nothing to the logical offset.
func (c *Cursor) Resume() (epoch uint64, err error) {
	from, end, state := c.at, c.view.LastPlace(), c.view.State
	c.adrift = c.adrift || from.Before(c.catalog.View().State.First)
	// A wide gap does not say where it begins, but a valid header just before it does.
	counted := from
	if h, err := c.Header(); err == nil {
		counted = from.After(h)
	}
	c.at.Offset += format.HeaderSize
	err = c.Search(format.Epochs{Min: max(c.epoch, 1), Max: state.Epoch}, end, func(h format.Header) (bool, error) {
		if h.Index < from.Index || h.Index > end.Index {
			return true, nil
		}
		if live, err := c.catalog.Live(c.view, c.at, h); !live || err != nil {
			return true, err
		}
		c.at.Index = max(from.Index, h.First())
		if c.at.SamePlace(counted) && h.Follows(counted.Index) {
			c.at.Index = counted.Index
		}
		if _, err := c.Verify(h); err != nil {
			counted = c.at.After(h)
			return true, ExceptDamage(err)
		}
		epoch = h.Epoch
		return false, nil
	})
	if epoch == 0 {
		end.Index, end.Logical = max(end.Index, from.Index), from.Logical
		c.at, c.segment = end, nil
	}
	return epoch, ExceptDamage(err)
}

// Absent reports whether the record at the cursor is cut off or unreadable, and not merely wrong.
func (c *Cursor) Absent() bool {
	b, err := c.Bytes(format.HeaderSize)
	if h, ok := c.salt.ParseHeader(b, c.at.Offset); ok && h.DataLength() <= c.limit()-c.at.Offset-format.HeaderSize {
		_, err = c.Bytes(format.HeaderSize + h.DataLength())
	}
	return err != nil
}

// measured gives damage at the cursor its extent, by Resume.
func (c *Cursor) measured(err error) error {
	var damage *format.Damage
	if c.strict || !errors.As(err, &damage) {
		return err
	}
	if _, err := c.Resume(); err != nil {
		return err
	}
	damage.Next = c.at.Index
	return damage
}

// liveBound says which of a sealed segment's valid headers cannot have been cut.
type liveBound struct {
	epoch  uint64 // those of this epoch or a later one
	offset int64  // and those at or before this offset
}

// Live reports whether the valid header h, found at a place that no walk has led to, is surely part
// of the log. What TruncateBack or a crash cut off stays valid, and can lie after a segment's seal.
func (c *Catalog) Live(v *View, at format.Position, h format.Header) (bool, error) {
	if admitted := v.admits(h.Epoch, at); !admitted || at.Segment == v.end.segment {
		return admitted && at.Offset < v.End().Offset, nil
	}
	s := v.segment(at.Segment)
	if x := c.SealedIndex(v, at.Segment); x != nil && at.Offset <= int64(x.Entries()[len(x.Entries())-1].Offset) {
		return true, nil
	}
	bound := s.live.Load()
	if bound == nil {
		var err error
		if bound, err = c.findLiveBound(v, at.Segment); err != nil {
			return false, err
		}
		s.live.Store(bound)
	}
	return h.Epoch >= bound.epoch || at.Offset <= bound.offset, nil
}

// findLiveBound relies on a cut dropping all later segments and beginning an epoch. So whatever is in
// those has a later epoch than anything that was cut from this one. And a segment has no holes
// before a live record.
func (c *Catalog) findLiveBound(v *View, sequence uint64) (*liveBound, error) {
	bound := &liveBound{epoch: v.State.Epoch}
	start := format.Position{Segment: sequence, Offset: format.DataStart}
	cursor := c.Cursor(v, start.NextSegment(), CursorOptions{})
	err := cursor.Search(format.Epochs{Min: 1, Max: bound.epoch}, v.End().Position(),
		func(h format.Header) (bool, error) {
			bound.epoch = h.Epoch
			return false, nil
		})
	if err = ExceptDamage(err); err != nil {
		return nil, err
	}
	cursor.MoveTo(v, start)
	err = cursor.Search(format.Epochs{Min: bound.epoch, Max: v.State.Epoch}, start.NextSegment(),
		func(format.Header) (bool, error) {
			bound.offset = cursor.at.Offset
			return true, nil
		})
	return bound, ExceptDamage(err)
}
