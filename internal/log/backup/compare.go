package backup

import (
	"bytes"
	"errors"

	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/internal/log/segment"
)

// compared is how much of a copy's end must equal the log, for all that precedes it to be taken as equal.
const compared = 256 << 10

// side is the log or its copy.
type side struct {
	*segment.Catalog
	view  *segment.View
	first format.Position
	last  format.Position // the end, before any gap that has no record
	next  uint64
}

func sideOf(s segment.Snapshot) side {
	catalog := segment.NewCatalog(s.Dir, s.State, s.End, s.Source)
	last := catalog.View().LastPlace()
	last.Logical = s.End.Logical
	return side{catalog, catalog.View(), s.State.First, last, s.End.Index}
}

func (s side) cursor(at format.Position) *segment.Cursor {
	return s.Cursor(s.view, at, segment.CursorOptions{DropBehind: true})
}

// find returns the position of an index, or of the gap that it is in.
func (s side) find(index uint64) (format.Position, error) {
	if index >= s.last.Index {
		return s.last, nil
	}
	return s.FindCut(s.view, index)
}

// comparison finds what a copy shares with the log. It goes by bytes, as a restored log gives out
// indexes and epochs again. Damage in the copy is a difference, and damage in the log an error.
type comparison struct{ log, dst side }

// sharedEnd returns the copy's position after the last of the log's records that it has, if there is one.
// Each history draws its own salts, so the segments before one that both have are the same.
func (c comparison) sharedEnd() (end format.Position, found bool, err error) {
	start := later(c.dst.first, c.log.first)
	if !start.Before(c.dst.last) || !start.Before(c.log.last) {
		return end, false, nil
	}
	for sequence := min(c.dst.last.Segment, c.log.last.Segment); sequence >= start.Segment; sequence-- {
		same, err := c.sameSalt(sequence)
		if err != nil {
			return end, false, err
		}
		from := later(start, format.Position{Segment: sequence, Offset: format.DataStart})
		if same && sequence == c.dst.last.Segment && c.sameEnd(from) {
			return c.dst.last, true, nil
		}
		if same && sequence > start.Segment {
			from.Index = c.dst.FirstIn(c.dst.view, sequence)
		}
		if same && from.Index != 0 {
			end, err = c.sameRecords(from)
			return end, start.Before(end), err
		}
	}
	return end, false, nil
}

func later(p, q format.Position) format.Position {
	if p.Before(q) || p.SamePlace(q) && p.Index < q.Index {
		return q
	}
	return p
}

func (c comparison) sameSalt(sequence uint64) (bool, error) {
	theirs, err := c.log.Header(c.log.view, sequence)
	if err != nil {
		return false, err
	}
	ours, err := c.dst.Header(c.dst.view, sequence)
	return err == nil && ours == theirs, segment.ExceptDamage(err)
}

// sameEnd reports whether the log has the copy's last bytes, and they are still live there. It spares
// the usual update a walk over the segment, and leaves errors for that walk to report.
func (c comparison) sameEnd(from format.Position) bool {
	end := c.dst.last
	if c.log.last.Before(end) || !from.Before(end) {
		return false
	}
	if c.log.last.Segment > end.Segment { // it may have been cut, and sealed earlier
		if at, h, err := c.log.Find(c.log.view, end.Index-1); err != nil || !at.After(h).SamePlace(end) {
			return false
		}
	}
	from.Offset = max(from.Offset, end.Offset-compared)
	ours, ourErr := c.dst.Cursor(c.dst.view, from, segment.CursorOptions{}).Bytes(end.Offset - from.Offset)
	theirs, theirErr := c.log.Cursor(c.log.view, from, segment.CursorOptions{}).Bytes(end.Offset - from.Offset)
	return ourErr == nil && theirErr == nil && bytes.Equal(ours, theirs)
}

// sameRecords walks one segment of both, and returns the copy's position where they part.
func (c comparison) sameRecords(from format.Position) (format.Position, error) {
	ours, theirs := c.dst.cursor(from), c.log.cursor(from)
	defer ours.Close()
	defer theirs.Close()
	for ours.Position().Before(c.dst.last) && theirs.Position().Before(c.log.last) {
		h, want, err := recordAt(theirs)
		if err != nil {
			return from, err
		}
		_, got, err := recordAt(ours)
		if segment.ExceptDamage(err) != nil {
			return from, err
		}
		if h.Flags&format.Seal != 0 || !bytes.Equal(got, want) {
			break
		}
		ours.Pass(h)
		theirs.Pass(h)
	}
	end := ours.Position()
	if !from.Before(end) && !c.log.first.Before(end) {
		return end, nil // nothing is shared
	}
	known, err := c.dst.find(end.Index)
	if end.Logical = known.Logical; errors.Is(err, format.ErrCorrupt) {
		end.Logical = min(max(known.Logical, c.dst.first.Logical), c.dst.last.Logical) // an estimate, as after a salvage
		err = nil
	}
	return end, err
}

func recordAt(cursor *segment.Cursor) (format.Header, []byte, error) {
	h, err := cursor.Header()
	if err != nil {
		return h, nil, err
	}
	record, err := cursor.Verify(h)
	return h, record, err
}

// pastEnd returns the copy's position after the records that the log has dropped from its front,
// if it can be shown to have them all. uncut says that the log is still in the epoch that was copied.
func (c comparison) pastEnd(uncut bool) (end format.Position, found bool, err error) {
	first := c.log.first
	if first.Index > c.dst.next || first.Index <= c.dst.first.Index {
		return end, false, nil
	}
	if end, err = c.dst.find(first.Index); err != nil || first.Before(end) {
		return end, false, err
	}
	if first.Segment == end.Segment && first.Segment <= c.log.view.State.LastSegment {
		if same, err := c.sameSalt(first.Segment); !same {
			return end, false, err
		}
	}
	sameSize := end.Logical == first.Logical
	if uncut && sameSize {
		return end, true, nil
	}
	_, h, err := c.dst.Find(c.dst.view, first.Index-1)
	if prior := c.log.view.State.PriorEpoch; !segment.IsGap(err) {
		return end, err == nil && h.Epoch == prior, err
	} else if prior != 0 {
		return end, false, nil
	}
	return end, sameSize, nil
}
