package segment

import (
	"cmp"
	"errors"

	"github.com/pmemkit/pmem/wal/internal/format"
)

// InOneEpoch reports whether all of v's records are known to be of its epoch. It then has no gap, as a gap starts a new
// one.
func (v *View) InOneEpoch() bool { return v.State.PriorEpoch == v.State.Epoch }

// FindLogical returns a record's position, or else end, whose logical offset is low or more, and at most
// high if records are small enough. It also returns how many records precede that in v. The indexes
// give the place, so it reads only the headers near it, unless there may be gaps to leave out of the count.
func (c *Catalog) FindLogical(
	v *View, low, high uint64, end format.Position,
) (at format.Position, records uint64, err error) {
	at = v.State.First
	if !v.State.Gapped || v.InOneEpoch() {
		if at, err = c.lastKnownUpTo(v, high, end.Index); err != nil {
			return at, 0, err
		}
	}
	cursor := c.Cursor(v, at, CursorOptions{DropBehind: true})
	defer cursor.Close()
	for records = at.Index - v.State.First.Index; cursor.at.Before(end); {
		at = cursor.at
		h, err := cursor.SkipRecord()
		switch {
		case errors.Is(err, format.ErrCorrupt): // which must not stop anyone from dropping it
			if _, err := cursor.Resume(); err != nil {
				return at, 0, err
			}
			known, _, err := c.nearest(v, cursor.at.Index)
			if err != nil {
				return at, 0, err
			}
			cursor.RaiseLogical(known.Logical)
			records += min(cursor.at.Index, end.Index) - at.Index
			continue
		case err != nil:
			return at, 0, err
		case h.IsData() && at.Logical >= low && cursor.at.Logical > high:
			return at, records, nil
		case h.IsData():
			records++
		}
	}
	return end, records, nil
}

// lastKnownUpTo returns the last position in the indexes that is below next, and not past a logical offset.
func (c *Catalog) lastKnownUpTo(v *View, logical, next uint64) (format.Position, error) {
	last := v.State.First
	for first := last.Index; first < next; {
		middle := first + (next-first)/2
		at, _, err := c.nearest(v, middle)
		if err != nil {
			return last, err
		}
		if at.Logical > logical {
			next = middle
		} else {
			last, first = at, middle+1
		}
	}
	return last, nil
}

// LogicalAfter returns the logical offset of the first record that follows segments of at least size bytes, or that of
// end.
func (c *Catalog) LogicalAfter(v *View, size int64, end format.Position) (uint64, error) {
	for _, s := range v.segments {
		if size <= 0 {
			if index, err := c.startOf(v, s); err != nil || index != 0 {
				at, _, nearErr := c.nearest(v, index)
				return min(at.Logical, end.Logical), cmp.Or(err, nearErr)
			}
		}
		size -= c.sizeOf(s)
	}
	return end.Logical, nil
}
