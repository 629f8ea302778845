package writer

import (
	"cmp"
	"errors"

	"github.com/pmemkit/pmem/wal/internal/format"
)

// truncateBack ends the log at cut, the position of the record or gap that has the index next. The
// bytes after it stay, and the new epoch voids them.
func (t *tail) truncateBack(cut format.Cut, next uint64) error {
	err := t.newEpoch(func(state *format.Control) {
		cut.End.Logical = max(cut.End.Logical, state.First.Logical) // after a salvage they are estimates
		state.CutAt(cut, next)
		state.Lineage.Start = min(state.Lineage.Start, next)
		state.LastSegment = min(state.LastSegment, cut.End.Segment)
		state.Labelled = state.Labelled && cut.End.Segment == t.encoder.Next.Segment
	})
	if err != nil {
		return err
	}
	return t.catalog.StoreTrim(t.catalog.View(), cut.Trim)
}

// skip leaves a gap up to next. It changes only the control file, so it needs no space.
func (t *tail) skip(next uint64) error {
	end := t.encoder.Next
	end.Index = cmp.Or(t.gapFrom, end.Index)
	return t.truncateBack(format.Cut{End: end}, next)
}

// reset empties the log, which goes on from index next.
func (t *tail) reset(next uint64, consumers []format.Consumer) error {
	return t.restartRange(func(state *format.Control) {
		state.First.Index, state.Consumers, state.OldKeys = next, consumers, nil
		state.EndAt(state.First, next)
		state.ResetEpoch, state.PriorEpoch, state.FrontLost, state.Lineage.Start = state.Epoch, 0, false, next
	})
}

// dropSegments gives up every segment of a log that holds no record. They start small again, so
// that the next append does not wait for a large one to be made.
func (t *tail) dropSegments() error {
	err := t.restartRange(func(*format.Control) {})
	t.segments.NoteWritten(0)
	return err
}

// restartRange gives up every segment. It needs no space, as the next one is made on demand.
func (t *tail) restartRange(also func(*format.Control)) error {
	return t.newEpoch(func(state *format.Control) {
		state.First = t.encoder.Next
		state.First.Segment, state.First.Offset = state.LastSegment+1, format.DataStart
		state.EndAt(state.First, state.First.Index)
		also(state)
	})
}

// newEpoch records a new epoch and range, and retires the segments that are no longer in it.
func (t *tail) newEpoch(change func(*format.Control)) error {
	end := t.encoder.Next
	if err := errors.Join(t.segments.StopPreparing(), t.medium.Flush(end)); err != nil {
		return err
	}
	if err := t.check(); err != nil {
		return err
	}
	if t.file != nil {
		t.segments.NoteWritten(end.Offset)
	}
	t.leave()
	err := t.segments.Cut(func(state *format.Control) {
		state.BeginEpoch(format.NextEpoch(state.Epoch, t.catalog.Dir().Random()), end.Index, end.Index)
		state.Backup = format.NoBackup
		change(state)
	})
	if err != nil {
		return err
	}
	t.restart()
	return t.medium.Restart(t.end())
}
