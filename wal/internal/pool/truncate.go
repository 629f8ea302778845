package pool

import (
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// TruncateFront makes first the log's first position. It stores change with that.
// durable is a position at or after it. Sweep must follow, as it must Cut.
func (r *Range) TruncateFront(first, durable format.Position, change func(*format.Control)) error {
	r.leaving.Lock()
	defer r.leaving.Unlock()
	through := first
	if r.control.State().Packed { // the checkpoint must pass the pack that first may be in
		through = durable
	}
	if err := r.flusher.Flush(through); err != nil {
		return err
	}
	old := r.control.State().First.Segment
	// Past damage they are estimates, and behind a buffer the checkpoint falls short of durable.
	first.Logical = min(first.Logical, r.flusher.Flushed(durable).Logical)
	// The control file names the new first index before any segment goes, so a crash in between
	// leaves extra files, which Open removes, and never a hole.
	if err := r.Update(durable, func(state *format.Control) {
		state.First, state.FrontLost = first, false
		change(state)
	}); err != nil {
		return err
	}
	r.catalog.Trim(r.control.State())
	r.pool.noteTruncation(first.Segment-old, durable.Segment+1-old)
	r.pool.retire(old, first.Segment-1)
	return nil
}

// Unshare readies an earlier segment for TruncateBack. A failure harms nothing.
func (r *Range) Unshare(sequence uint64) error {
	replaced, err := store.UnshareSegment(r.pool.dir, r.pool.log, sequence)
	if replaced {
		r.pool.closeMapped(sequence)
	}
	return err
}

// Cut stores a change that may move either end of the range, and retires the segments that have left it. The tail has
// been set aside, and no segment is being prepared.
func (r *Range) Cut(change func(*format.Control)) error {
	r.leaving.Lock()
	defer r.leaving.Unlock()
	old := r.control.State()
	if err := r.control.Update(change); err != nil {
		return err
	}
	// Readers learn of the new epoch before any byte changes under them.
	state := r.control.State()
	r.catalog.Restart(state)
	r.watchCheckpoint()
	held := old.LastSegment + 1 - old.First.Segment
	r.pool.noteTruncation(held-(state.LastSegment+1-state.First.Segment), held)
	r.pool.retire(old.First.Segment, state.First.Segment-1)
	r.pool.retire(state.LastSegment+1, old.LastSegment)
	return nil
}

// DropAfter retires the segments after the given one, which hold no record. None is being prepared.
func (r *Range) DropAfter(sequence uint64) error {
	if r.control.State().LastSegment <= sequence {
		return nil
	}
	return r.EndWith(sequence, func(*format.Control) {})
}

// EndWith is DropAfter that stores a change too.
func (r *Range) EndWith(sequence uint64, change func(*format.Control)) error {
	last := r.control.State().LastSegment
	err := r.control.Update(func(state *format.Control) {
		state.LastSegment = min(last, sequence)
		change(state)
	})
	if err == nil {
		r.pool.retire(sequence+1, last)
	}
	return err
}
