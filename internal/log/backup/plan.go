package backup

import (
	"fmt"
	"io/fs"

	"github.com/pmemkit/pmem/internal/log/control"
	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/internal/log/segment"
)

// plan is what makes a copy equal to a snapshot. Making one changes nothing.
type plan struct {
	old  *format.Control
	mark format.BackupMark

	// end is where the copy ends while it is updated. If it is to be emptied, that is the zero value.
	end format.Position
	cut bool // end is before its old end
	// keepFrom is the first of the segments that lose records which the log has not just dropped from its front, or 0.
	keepFrom uint64

	first      format.Position // the copy's, afterwards
	priorEpoch uint64
	from       format.Position // where copying starts
	// bridgeEpoch is set if seals or a gap must lead from end to from, and is theirs.
	bridgeEpoch uint64
}

func refusal(reason string, args ...any) error {
	return fmt.Errorf("%s: %w", fmt.Sprintf(reason, args...), fs.ErrInvalid)
}

// admit returns the copy's mark, unless no update from s may touch it.
func (u *update) admit(s segment.Snapshot, old *format.Control) (format.BackupMark, error) {
	path := u.dir.Path()
	mark, marked := old.Mark()
	if !marked { // the first release made it, or a writer has had it
		mark.SourceEpoch = old.Epoch
		lock := control.ReadLock(u.dir)
		if lock.Err != nil {
			return mark, lock.Err
		}
		marked = old.Clean && lock.End.Epoch == 0
	}
	switch {
	case old.Log != s.State.Log:
		return mark, refusal("%s holds another log", path)
	case !marked:
		return mark, refusal("%s has been opened for writing, and is no longer a backup", path)
	case s.State.Epoch < mark.SourceEpoch:
		return mark, refusal("%s was copied in epoch %d, and the log is back at %d, as after a restore", path, mark.SourceEpoch, s.State.Epoch)
	case u.Next != 0 && u.Next < old.Checkpoint.Index:
		return mark, refusal("%s already reaches to record %d, and cannot end before %d", path, old.Checkpoint.Index-1, u.Next)
	case u.History && s.State.ResetEpoch > old.ResetEpoch:
		return mark, fmt.Errorf("%w: the log has been reset, so the history in %s cannot go on", segment.ErrNotFound, path)
	}
	return mark, nil
}

func (u *update) plan(s segment.Snapshot) (p plan, err error) {
	if p.old, err = u.control.Reload(); err == nil {
		p.mark, err = u.admit(s, p.old)
	}
	if err != nil {
		return p, err
	}
	c := comparison{sideOf(s), sideOf(u.snapshot(p.old))}
	defer c.log.Close()
	defer c.dst.Close()
	p.first, p.priorEpoch, p.from = c.log.first, s.State.PriorEpoch, c.log.first
	// A log that starts before its copy has been restored or reset, and is copied from its start.
	hasPast := c.dst.first.Index < c.log.first.Index
	coversFront := !c.log.first.Before(c.dst.first) && c.dst.first.Index <= c.log.first.Index

	var shared bool
	switch p.end, shared, err = c.sharedEnd(); {
	case err != nil:
	case u.History && hasPast:
		p.first, p.priorEpoch, p.from = c.dst.first, p.old.PriorEpoch, p.end
		if !shared {
			err = p.joinPast(c, u.dir.Path())
		}
	case shared && coversFront:
		p.from = p.end
		p.first, err = c.firstInCopy()
	case !shared:
		p.end, err = c.unsharedEnd()
	}
	p.cut = p.end.Before(c.dst.last)
	if lost := max(p.end.Index, c.log.first.Index); p.cut && lost < c.dst.last.Index && c.dst.first.Logical < c.dst.last.Logical {
		p.keepFrom = max(p.end.Segment, c.dst.first.Segment)
	}
	return p, err
}

// firstInCopy returns the log's first position as the copy has it, which differs after a salvage.
func (c comparison) firstInCopy() (format.Position, error) {
	if c.log.first.Index == c.dst.first.Index {
		return c.dst.first, nil
	}
	if !c.log.view.State.Gapped && c.log.first.Logical <= c.dst.last.Logical && c.log.first.Logical >= c.dst.first.Logical {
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

// joinPast plans for a copy whose history has none of the log's records.
func (p *plan) joinPast(c comparison, path string) error {
	first := c.log.first
	end, found, err := c.pastEnd(c.log.view.State.Epoch == p.mark.SourceEpoch)
	p.end, p.from = end, end
	if found && first.Before(c.log.last) {
		cursor := c.log.Cursor(c.log.view, first, segment.CursorOptions{})
		var h format.Header
		if h, err = cursor.Header(); first.SamePlace(end) {
			found = h.Follows(end.Index)
		} else {
			p.from, p.from.Logical, p.bridgeEpoch = first, end.Logical, h.Epoch
			found = end.Index < first.Index || first.Offset == format.DataStart
		}
	}
	if err == nil && !found {
		err = fmt.Errorf("%w: the log now starts at %d, which does not follow the records %d to %d in %s", segment.ErrNotFound, first.Index, c.dst.first.Index, c.dst.next-1, path)
	}
	return err
}
