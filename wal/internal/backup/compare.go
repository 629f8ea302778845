package backup

import (
	"bytes"
	"errors"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/segment"
)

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

// pastGap returns index, or the end of the gap that it is in.
func (s side) pastGap(index uint64) uint64 {
	if index >= s.next {
		return index
	}
	var gap *segment.Gap
	if _, _, err := s.Find(s.view, index); errors.As(err, &gap) {
		return gap.Next
	}
	return index
}

// lacks returns the first index that other has a record for, in a gap that starts before end, or 0.
func (s side) lacks(other side, end format.Position) (uint64, error) {
	cursor := s.cursor(s.first)
	defer cursor.Close()
	for at := s.first; at.Before(end) && at.Before(s.last); at = cursor.Position() {
		h, err := cursor.Skip()
		if errors.Is(err, format.ErrCorrupt) {
			_, err = cursor.Resume()
			if err == nil {
				continue
			}
		}
		if err != nil {
			return 0, err
		}
		first, next := max(at.Index, other.first.Index), min(h.Index, other.next)
		if h.Flags&format.Gap == 0 || first >= next {
			continue
		}
		if index := other.pastGap(first); index < next {
			return index, nil
		}
	}
	return 0, nil
}

// lastRecord returns the header of the last record, if there is one and its header is intact.
func (s side) lastRecord() (h format.Header, ok bool) {
	for next := s.last.Index; next > s.first.Index; {
		_, h, err := s.Find(s.view, next-1)
		var gap *segment.Gap
		if !errors.As(err, &gap) {
			return h, err == nil
		}
		next = gap.First
	}
	return h, false
}

// comparison finds what a copy shares with the log. It goes by bytes, as a restored log gives out
// indexes again. Damage in the copy is a difference, and damage in the log an error.
type comparison struct{ log, dst side }

// sharedEnd returns the copy's position after the last of the log's records that it has, if there is one.
// Each history draws its own salts, so the segments before one that both have are the same.
func (c comparison) sharedEnd() (end format.Position, found bool, err error) {
	start := later(c.dst.first, c.log.first)
	overlaps := start.Before(c.dst.last) && start.Before(c.log.last)
	trimmedAway := c.dst.view.State.Backup == format.History && c.dst.first.SamePlace(c.dst.last)
	if (overlaps || trimmedAway) && c.sameEnd() {
		return c.dst.last, true, nil
	}
	if !overlaps {
		return end, false, nil
	}
	for sequence := min(c.dst.last.Segment, c.log.last.Segment); sequence >= start.Segment; sequence-- {
		same, err := c.sameSalt(sequence)
		if err != nil {
			return end, false, err
		}
		from := later(start, format.Position{Segment: sequence, Offset: format.DataStart})
		if same && sequence > start.Segment {
			from.Index = c.dst.FirstIn(c.dst.view, sequence)
			same = c.log.FirstIn(c.log.view, sequence) <= from.Index // or the copy has a gap that the log has healed
		}
		if same && sequence == start.Segment {
			if same, err = c.logHasPlace(start); err != nil {
				return end, false, err
			}
		}
		if same && from.Index != 0 {
			end, err = c.sameRecords(from)
			return end, start.Before(end), err
		}
	}
	return end, false, nil
}

// logHasPlace reports whether the log has the index of at in the same place. A restored log may start before its copy,
// and have other records there.
func (c comparison) logHasPlace(at format.Position) (bool, error) {
	if at == c.log.first {
		return true, nil
	}
	if at.Index < c.log.first.Index {
		return false, nil
	}
	found, err := c.log.find(at.Index)
	return found.SamePlace(at), err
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

// sameEnd reports whether the log's lineage has the copy's last record, and so all the others, whatever the log has
// lost of them to damage. That spares the usual update a walk, and leaves errors for the walk to report.
func (c comparison) sameEnd() bool {
	end := c.dst.last
	within := c.log.first.Index < end.Index && end.Index <= c.log.next
	if !within || !c.log.view.State.Holds(c.dst.view.State.LastEpoch, end.Index-1) {
		return false
	}
	if c.dst.Check(c.dst.view, end.Segment) != nil {
		return false
	}
	from, err := c.afterLoss(end)
	return err == nil && !from.Before(end)
}

// afterLoss returns where the log goes on from a copy that ends at end: there, or after a gap if the log has lost
// the record before it. A log that has no record after that gap has nothing to add.
func (c comparison) afterLoss(end format.Position) (format.Position, error) {
	log := c.log.view.State
	if !log.Gapped || log.Lineage.Since == 0 || end != c.dst.last || end.Index <= c.log.first.Index {
		return end, nil
	}
	var gap *segment.Gap
	if _, _, err := c.log.Find(c.log.view, end.Index-1); !errors.As(err, &gap) {
		return end, nil
	}
	if _, _, err := c.dst.Find(c.dst.view, end.Index-1); err != nil {
		return end, nil // it has the gap too
	}
	if gap.Next >= c.log.next {
		return later(end, c.log.last), nil
	}
	return c.log.find(gap.Next)
}

// sameRecords walks one segment of both, and returns the copy's position where they part.
func (c comparison) sameRecords(from format.Position) (format.Position, error) {
	ours, theirs := c.dst.cursor(from), c.log.cursor(from)
	defer ours.Close()
	defer theirs.Close()
	end := from
	for ours.Position().Before(c.dst.last) && theirs.Position().Before(c.log.last) {
		h, want, err := theirs.Step()
		if err != nil {
			return from, err
		}
		at := ours.Position()
		own, got, err := ours.Step()
		if segment.ExceptDamage(err) != nil {
			return from, err
		}
		same := bytes.Equal(got, want)
		// An epoch writes a place once, so two packs there are one, whatever a cut or a purge has done to either.
		if err == nil && h.Flags&own.Flags&format.Pack != 0 && h.Epoch == own.Epoch {
			if h.Count != own.Count {
				end = ours.Position()
				end.Index = min(end.Index, theirs.Position().Index)
				break
			}
			same = true
		}
		if h.Flags&format.Seal != 0 || !same && h.Flags&format.Gap == 0 {
			break
		}
		// The copy has no way to what lies behind its own seal, or under its own gap.
		if err == nil && (own.Flags&format.Seal != 0 || at.After(h).Before(at.After(own))) {
			break
		}
		// What a salvage has bridged is shared if a later record is.
		if same {
			end = ours.Position()
		} else {
			ours.MoveTo(c.dst.view, at)
			ours.Pass(h)
		}
	}
	if !from.Before(end) && !c.log.first.Before(end) {
		return end, nil // nothing is shared
	}
	known, err := c.dst.find(end.Index)
	end.Logical = known.Logical
	if errors.Is(err, format.ErrCorrupt) {
		end.Logical = min(max(known.Logical, c.dst.first.Logical),
			c.dst.last.Logical) // an estimate, as after a salvage
		err = nil
	}
	return end, err
}

// pastEnd returns the copy's position after the records that the log has dropped from its front,
// if it can be shown to have them all. uncut says that the log is still in the epoch that was copied.
func (c comparison) pastEnd(uncut bool) (end format.Position, found bool, err error) {
	first := c.log.first
	if first.Index > c.dst.next || first.Index <= c.dst.first.Index {
		return end, false, nil
	}
	if end, err = c.dst.find(first.Index); err != nil {
		return end, false, err
	}
	cut, err := c.dst.CutAt(c.dst.view, end)
	end = cut.End
	if err != nil || first.Before(end) {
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
	state := c.log.view.State
	if segment.IsGap(err) {
		return end, state.PriorEpoch == 0 && sameSize, nil
	}
	return end, err == nil && (h.Epoch == state.PriorEpoch || state.Holds(h.Epoch, h.Index)), err
}
