package backup

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/segment"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// plan is what makes a copy equal to a snapshot. Making one changes nothing.
type plan struct {
	old  *format.Control
	kind format.BackupKind // the copy's, afterwards

	// end is where the copy ends while it is updated. If it is to be emptied, that is the zero value.
	end format.Position
	cut bool // end is before its old end
	// trim is of the pack in which the copy ends meanwhile, and widen of the same pack if the log has more of it.
	trim, widen format.Trim
	// unrelated says that the copy's old records are not known to precede the log's.
	unrelated bool
	// keep is the segments that lose records which nobody may have meant to drop.
	keep []uint64

	first      format.Position // the copy's, afterwards
	priorEpoch uint64
	from       format.Position // where copying starts
	copies     bool            // there is something from there on
	// bridgeEpoch is set if seals or a gap must lead from end to from, and is theirs.
	bridgeEpoch uint64
}

func refusal(reason string, args ...any) error {
	return fmt.Errorf("%s: %w", fmt.Sprintf(reason, args...), fs.ErrInvalid)
}

// admit fails if no update from source may touch the copy.
func (u *update) admit(source, old *format.Control) error {
	path := u.dir.Path()
	switch {
	case old.Log != source.Log:
		return refusal("%s holds another log", path)
	case old.Backup == format.NoBackup:
		return refusal("%s has been opened for writing, and so is a log and not a backup", path)
	case format.Earlier(source.Epoch, old.SourceEpoch):
		return refusal("%s was copied in a later epoch: the log has gone back since, as after a restore", path)
	case u.kind(old.Backup) == format.History && source.ResetEpoch > old.ResetEpoch:
		return fmt.Errorf("%w: the log has been reset, so the history in %s cannot go on", segment.ErrNotFound, path)
	case u.kind(old.Backup) == format.History && old.Owner.Key == 0 && source.Owner.Key != 0:
		return refusal("the log has been given a key, so the plain history in %s cannot go on", path)
	case old.Buffer.Path != "":
		return fmt.Errorf("%w: %s is open, or must be opened and closed", store.ErrLocked, path)
	}
	return nil
}

func (u *update) plan(s segment.Snapshot) (p plan, err error) {
	if p.old, err = u.control.Reload(); err == nil {
		err = u.admit(s.State, p.old)
	}
	if err != nil {
		return p, err
	}
	c := comparison{sideOf(s), sideOf(u.snapshot(p.old))}
	defer c.log.Close()
	defer c.dst.Close()
	p.kind = u.kind(p.old.Backup)
	if err := p.place(c); err != nil {
		return p, err
	}
	p.cut = p.end.Before(c.dst.last) || p.end.Index < c.dst.last.Index
	if p.end != (format.Position{}) && p.old.Packed {
		if err := p.findTrim(c); err != nil {
			return p, err
		}
	}
	if err := p.protect(c); err != nil {
		return p, err
	}
	return p, p.checkGaps(c)
}

// place works out the copy's first position, how much of it stays, and where copying starts.
func (p *plan) place(c comparison) error {
	p.first, p.priorEpoch, p.from = c.log.first, c.log.view.State.PriorEpoch, c.log.first
	p.copies = c.log.first.Before(c.log.last)
	end, shared, err := c.sharedEnd()
	if err != nil {
		return err
	}
	hasPast := c.dst.first.Index < c.log.first.Index
	keepsPast := p.kind == format.History || c.log.view.State.FrontLost && hasPast
	// A log that starts before its copy has been restored or reset, and is copied from its start.
	coversFront := !c.log.first.Before(c.dst.first) && c.dst.first.Index <= c.log.first.Index
	switch {
	case shared && keepsPast:
		p.first, p.priorEpoch = c.dst.first, p.old.PriorEpoch
		return p.joinShared(c, end)
	case shared && coversFront:
		if p.first, err = c.firstInCopy(); err != nil {
			return err
		}
		return p.joinShared(c, end)
	case shared:
		return p.copyOver(c, end)
	case keepsPast && hasPast:
		joined, err := p.joinPast(c)
		if joined || err != nil {
			return err
		}
		if p.kind == format.History {
			return fmt.Errorf("%w: the log now starts at %d, which does not follow the records %d to %d in %s",
				segment.ErrNotFound, c.log.first.Index, c.dst.first.Index, c.dst.next-1, c.dst.Dir().Path())
		}
	}
	p.unrelated = true
	p.end, err = c.unsharedEnd()
	return err
}

// protect refuses to remove records that the copy must keep, and lists the segments of those that it keeps aside.
func (p *plan) protect(c comparison) error {
	log, path := c.log.view.State, c.dst.Dir().Path()
	hasRecords := c.dst.first.Logical < c.dst.last.Logical
	removed := c.dst.last.Index
	if p.cut && hasRecords {
		removed = c.dst.pastGap(max(p.end.Index, c.dst.first.Index))
	}
	if removed < c.dst.last.Index {
		last, intact := c.dst.lastRecord()
		meant := intact && log.CutItself(last.Epoch, last.Index, removed)
		switch {
		case meant:
		case p.kind == format.History && !c.mendsCopy(removed):
			return refusal("%s has records from %d on that the log lacks and did not cut itself, "+
				"as after a restore or a repair; "+
				"keep it, and start another history", path, removed)
		case removed >= c.log.first.Index && c.log.pastGap(removed) > removed:
			return c.lostRecord(removed)
		}
		if max(removed, c.log.first.Index) < c.dst.last.Index {
			p.keepSegments(max(p.end.Segment, c.dst.first.Segment), p.old.LastSegment)
		}
	}
	if hasRecords && c.dst.first.Index < p.first.Index && (p.kind == format.EitherBackup || log.FrontLost) {
		p.keepSegments(c.dst.first.Segment, min(max(p.first.Segment, c.dst.first.Segment), p.old.LastSegment))
		p.kind = format.Mirror
	}
	return nil
}

// checkGaps refuses to leave the copy with a gap where the log has a record. That takes a walk of the copy, which is
// spared if the log is still in the epoch that was copied, or has gone on from that and has never lost anything.
func (p *plan) checkGaps(c comparison) error {
	log := c.log.view.State
	neverLost := log.Lineage.Since == 0 && log.Holds(p.old.SourceEpoch, 0)
	if !p.old.Gapped || p.unrelated || neverLost || log.Epoch == p.old.SourceEpoch {
		return nil
	}
	index, err := c.dst.lacks(c.log, p.end)
	if index != 0 {
		return refusal("%s has a gap where the log has record %d; salvage it from the log, or start another backup",
			c.dst.Dir().Path(), index)
	}
	return err
}

// lostRecord is the refusal to remove a record that only the copy still has.
func (c comparison) lostRecord(index uint64) error {
	return refusal("%s has record %d, which the log has lost; salvage the log from it, or start another backup",
		c.dst.Dir().Path(), index)
}

// copyOver plans for the log to be copied from its start, over what the copy shares with it up to end.
func (p *plan) copyOver(c comparison, end format.Position) error {
	p.end = end
	if !c.log.view.State.Gapped {
		return nil
	}
	index, err := c.log.lacks(c.dst, c.log.last)
	if err != nil {
		return err
	}
	if index != 0 && index < end.Index {
		return c.lostRecord(index)
	}
	// The segments that stand in for a lost one differ from copy to copy, and cannot be written over each other.
	for sequence := max(c.dst.first.Segment, c.log.first.Segment); sequence <= end.Segment; sequence++ {
		if same, err := c.sameSalt(sequence); !same {
			p.end = format.Position{}
			return segment.ExceptDamage(err)
		}
	}
	return nil
}

func (p *plan) keepSegments(first, last uint64) {
	for sequence := first; sequence <= last; sequence++ {
		p.keep = append(p.keep, sequence)
	}
}

// mendsCopy reports whether the copy parts from the log at index only for its own damage, and gets all its indexes
// back.
func (c comparison) mendsCopy(index uint64) bool {
	_, err := c.dst.Read(c.dst.view, index, nil)
	return errors.Is(err, format.ErrCorrupt) && c.log.first.Index <= index && c.dst.next <= c.log.next
}

// firstInCopy returns the log's first position as the copy has it, which differs after a salvage.
func (c comparison) firstInCopy() (format.Position, error) {
	if c.log.first.Index == c.dst.first.Index {
		return c.dst.first, nil
	}
	if !c.log.view.State.Gapped && c.log.first.Logical <= c.dst.last.Logical &&
		c.log.first.Logical >= c.dst.first.Logical {
		return c.log.first, nil
	}
	at, err := c.dst.find(c.log.first.Index)
	at.Index = c.log.first.Index
	return at, err
}

// unsharedEnd returns the end of a copy that shares nothing with the log, if it may stay until the
// new records are there. Otherwise it is in their way, and the result is zero.
func (c comparison) unsharedEnd() (format.Position, error) {
	first, end, state := c.log.first, c.dst.last, c.dst.view.State
	if first.Before(end) || first.Index < end.Index {
		return format.Position{}, nil
	}
	if first.Segment <= min(state.LastSegment, c.log.view.State.LastSegment) {
		if same, err := c.sameSalt(first.Segment); !same {
			return format.Position{}, err
		}
	}
	return end, nil
}

// joinShared plans for a copy that has the log's records up to end.
func (p *plan) joinShared(c comparison, end format.Position) error {
	from, err := c.afterLoss(end)
	if err == nil && from == end && p.old.Packed {
		from, err = p.finishPack(c, end)
	}
	if err != nil {
		return err
	}
	if p.widen.Epoch != 0 {
		p.end, p.from, p.copies = end, from, from.Before(c.log.last)
		return nil
	}
	_, err = p.join(c, end, from)
	return err
}

// finishPack returns where the log goes on from a copy that ends at end. That is after the pack in which the copy ends,
// if the log has more of that.
func (p *plan) finishPack(c comparison, end format.Position) (format.Position, error) {
	if end.Index >= c.log.last.Index || end.Index < c.log.first.Index {
		return end, nil
	}
	at, h, err := c.log.Find(c.log.view, end.Index)
	if err != nil || h.Skipped == 0 {
		return end, nil // the copying reports what is wrong there
	}
	cut, err := c.log.CutAt(c.log.view, at)
	p.trim, p.widen = cut.Trim, cut.Trim
	p.widen.Count, p.widen.Size = p.trim.Count+h.Records(), p.trim.Size+uint64(h.Size)
	at.Logical = end.Logical
	return at.After(h), err
}

// findTrim notes a cut that falls inside one of the copy's packs.
func (p *plan) findTrim(c comparison) error {
	if p.end.Index >= c.dst.last.Index || p.end.Index < c.dst.first.Index {
		return nil
	}
	at, err := c.dst.find(p.end.Index)
	if err != nil || !at.Before(p.end) {
		return segment.ExceptDamage(err)
	}
	cut, err := c.dst.CutAt(c.dst.view, at)
	p.trim = cmp.Or(cut.Trim, p.trim)
	return err
}

// joinPast plans for a copy that has none of the log's records, if it can be shown to have all those before them.
func (p *plan) joinPast(c comparison) (joined bool, err error) {
	end, found, err := c.pastEnd(c.log.view.State.Epoch == p.old.SourceEpoch)
	if err != nil || !found {
		return false, err
	}
	past := *p
	past.first, past.priorEpoch = c.dst.first, p.old.PriorEpoch
	joined, err = past.join(c, end, c.log.first)
	if joined {
		*p = past
	}
	return joined, err
}

// join has the copy go on from end with the log's records from the given position, and reports whether it can.
func (p *plan) join(c comparison, end, from format.Position) (bool, error) {
	p.end, p.from, p.copies = end, end, from.Before(c.log.last)
	if !p.copies {
		return true, nil
	}
	h, err := c.log.Cursor(c.log.view, from, segment.CursorOptions{}).Header()
	if err != nil || from.SamePlace(end) {
		return err == nil && h.Follows(end.Index), err
	}
	p.from, p.from.Logical, p.bridgeEpoch = from, end.Logical, h.Epoch
	return end.Index < from.Index || from.Offset == format.DataStart, nil
}
