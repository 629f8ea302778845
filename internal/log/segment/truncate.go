package segment

import (
	"errors"

	"github.com/pmemkit/pmem/internal/log/format"
)

// TrimFront makes first the log's first position. priorEpoch is that of the record before it,
// and durable a position at or after it. Calls must not overlap each other, CutBack or Reset.
func (w *Writer) TrimFront(first format.Position, priorEpoch uint64, durable format.Position) error {
	w.ranging.Lock()
	defer w.ranging.Unlock()
	if err := w.spillTo(first); err != nil {
		return err
	}
	durable = w.Stored(durable)
	var old uint64
	// The control file names the new first index before any segment goes, so a crash in between
	// leaves extra files, which Open removes, and never a hole.
	err := w.control.Update(func(state *format.Control) {
		old = state.First.Segment
		state.First, state.PriorEpoch = first, priorEpoch
		state.Advance(durable)
	})
	if err != nil {
		return err
	}
	w.catalog.trim(w.control.State())
	w.supply.release(old, first.Segment-1)
	return nil
}

// CutBack ends the log at cut, the position of one of its records. The bytes after it stay, and
// the new epoch voids them.
func (w *Writer) CutBack(cut format.Position) error {
	kept := w.catalog.indexBefore(cut)
	err := w.change(func(state *format.Control) {
		state.Epoch++
		state.Checkpoint, state.LastSegment = cut, cut.Segment
	})
	if err == nil {
		w.catalog.View().segment(cut.Segment).growing.Store(kept)
	}
	return err
}

// Reset empties the log, which goes on from index next.
func (w *Writer) Reset(next uint64) error {
	return w.restartRange(func(state *format.Control) {
		state.First.Index, state.Checkpoint.Index = next, next
		state.ResetEpoch, state.PriorEpoch = state.Epoch, 0
	})
}

// restartRange gives up every segment. It needs no space, as the next one is made on demand.
func (w *Writer) restartRange(also func(*format.Control)) error {
	return w.change(func(state *format.Control) {
		state.Epoch++
		state.First = format.Position{Segment: state.LastSegment, Index: w.next.Index, Volume: w.next.Volume}.NextSegment()
		state.Checkpoint = state.First
		also(state)
	})
}

// change records a new epoch and range, and frees the segments that are no longer in it.
func (w *Writer) change(update func(*format.Control)) error {
	w.ranging.Lock()
	defer w.ranging.Unlock()
	if err := errors.Join(w.stopPreparing(), w.spillTo(w.next)); err != nil {
		return err
	}
	w.leave()
	w.closing.Wait() // a file that is still mapped can be neither renamed nor removed everywhere
	old := w.control.State()
	if err := w.control.Update(update); err != nil {
		return err
	}
	// Readers learn of the new epoch before any byte changes under them.
	state := w.control.State()
	w.restart(state)
	w.catalog.Replace(state, state.Checkpoint)
	w.supply.release(old.First.Segment, state.First.Segment-1)
	w.supply.release(state.LastSegment+1, old.LastSegment)
	return w.moveRing()
}
