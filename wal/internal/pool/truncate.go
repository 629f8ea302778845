package pool

import (
	"cmp"
	"errors"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// TruncateFront makes first the log's first position. priorEpoch is that of the record before it,
// and durable a position at or after it. Sweep must follow, as it must the truncations of a Tail.
func (m *Manager) TruncateFront(first format.Position, priorEpoch uint64, durable format.Position) error {
	m.rangeMu.Lock()
	defer m.rangeMu.Unlock()
	if err := m.flusher.Flush(first); err != nil {
		return err
	}
	old := m.control.State().First.Segment
	first.Logical = min(first.Logical, durable.Logical) // after a salvage they are estimates
	// The control file names the new first index before any segment goes, so a crash in between
	// leaves extra files, which Open removes, and never a hole.
	if err := m.Update(durable, func(state *format.Control) {
		state.First, state.PriorEpoch, state.FrontLost = first, priorEpoch, false
	}); err != nil {
		return err
	}
	m.catalog.Trim(m.control.State())
	m.pool.noteTruncation(first.Segment-old, durable.Segment+1-old)
	m.pool.retire(old, first.Segment-1)
	return nil
}

// TruncateBack ends the log at cut, the position of the record or gap that has the index next. The
// bytes after it stay, and the new epoch voids them.
func (t *Tail) TruncateBack(cut format.Position, next uint64) error {
	return t.newEpoch(func(state *format.Control) {
		cut.Logical = max(cut.Logical, state.First.Logical) // after a salvage they are estimates
		state.EndAt(cut, next)
		state.Lineage.Start = min(state.Lineage.Start, next)
		state.LastSegment = min(state.LastSegment, cut.Segment)
		state.Labelled = state.Labelled && cut.Segment == t.Encoder.Next.Segment
	})
}

// Unshare readies an earlier segment for TruncateBack. A failure harms nothing.
func (m *Manager) Unshare(sequence uint64) error {
	replaced, err := store.UnshareSegment(m.pool.dir, m.pool.log, sequence)
	if !replaced {
		return err
	}
	if h := m.pool.takeMapped(sequence); h != nil {
		_ = h.Close() // all that was written is durable
	}
	return err
}

// Skip leaves a gap up to next. It changes only the control file, so it needs no space.
func (t *Tail) Skip(next uint64) error {
	end := t.Encoder.Next
	end.Index = cmp.Or(t.gapFrom, end.Index)
	return t.TruncateBack(end, next)
}

// Reset empties the log, which goes on from index next.
func (t *Tail) Reset(next uint64) error {
	return t.restartRange(func(state *format.Control) {
		state.First.Index = next
		state.EndAt(state.First, next)
		state.ResetEpoch, state.PriorEpoch, state.FrontLost, state.Lineage.Start = state.Epoch, 0, false, next
	})
}

// DropSegments gives up every segment of a log that holds no record. They start small again, so
// that the next append does not wait for a large one to be made.
func (t *Tail) DropSegments() error {
	err := t.restartRange(func(*format.Control) {})
	t.manager.written.Store(0)
	return err
}

// restartRange gives up every segment. It needs no space, as the next one is made on demand.
func (t *Tail) restartRange(also func(*format.Control)) error {
	return t.newEpoch(func(state *format.Control) {
		state.First = t.Encoder.Next
		state.First.Segment, state.First.Offset = state.LastSegment+1, format.DataStart
		state.EndAt(state.First, state.First.Index)
		also(state)
	})
}

// newEpoch records a new epoch and range, and retires the segments that are no longer in it.
func (t *Tail) newEpoch(change func(*format.Control)) error {
	m := t.manager
	m.rangeMu.Lock()
	defer m.rangeMu.Unlock()
	if err := errors.Join(m.stopPreparing(), m.flusher.Flush(t.Encoder.Next)); err != nil {
		return err
	}
	if err := t.Check(); err != nil {
		return err
	}
	if t.file != nil {
		m.written.Store(t.Encoder.Next.Offset)
	}
	t.leave()
	old := m.control.State()
	err := m.control.Update(func(state *format.Control) {
		end := t.Encoder.Next.Index
		state.BeginEpoch(format.NextEpoch(state.Epoch, m.pool.dir.Random()), end, end)
		state.Backup = format.NoBackup
		change(state)
	})
	if err != nil {
		return err
	}
	// Readers learn of the new epoch before any byte changes under them.
	state := m.control.State()
	t.restart(state)
	m.catalog.Restart(state)
	m.watchCheckpoint()
	held := old.LastSegment + 1 - old.First.Segment
	m.pool.noteTruncation(held-(state.LastSegment+1-state.First.Segment), held)
	m.pool.retire(old.First.Segment, state.First.Segment-1)
	m.pool.retire(state.LastSegment+1, old.LastSegment)
	return t.sink.Restart(t.end())
}
