// Package segment reads a log's segments: views, cursors, indexes and pins, over a Source.
//
// Readers and the writer share nothing but a Catalog, where the writer publishes immutable Views.
// Readers copy bytes through descriptors of their own and checksum the copy, so they hold nothing
// that the writer needs; if a truncation overtakes them, a newer View tells them so.
package segment

import (
	"sync/atomic"

	"github.com/pmemkit/pmem/wal/internal/format"
)

// View is a log's range of segments at one time. Only its end moves.
type View struct {
	State *format.Control // of which Epoch, ResetEpoch, PriorEpoch, First and Gap are current

	segments []*segment // from State.First.Segment to the end's
	end      *end
}

// End is where the durable records stop.
type End struct {
	Segment uint64
	Offset  int64
	Index   uint64
}

// Position returns e without its logical offset.
func (e End) Position() format.Position {
	return format.Position{Segment: e.Segment, Offset: e.Offset, Index: e.Index}
}

// end packs a moving End into one word, so that a commit publishes it with one store.
type end struct {
	segment, baseIndex uint64
	packed             atomic.Uint64 // records since baseIndex, then the offset
}

func newEnd(p format.Position) *end {
	e := &end{segment: p.Segment, baseIndex: p.Index}
	e.store(p)
	return e
}

func (e *end) store(p format.Position) { e.packed.Store((p.Index-e.baseIndex)<<32 | uint64(p.Offset)) }

// End returns the current end.
func (v *View) End() End {
	packed := v.end.packed.Load()
	return End{v.end.segment, int64(uint32(packed)), v.end.baseIndex + packed>>32}
}

// Bounds returns the first index and the one after the last durable record.
func (v *View) Bounds() (first, next uint64) { return v.State.First.Index, v.End().Index }

// admits reports whether a record of the given epoch can be live at a position. From the checkpoint on, only the
// current epoch has written.
func (v *View) admits(epoch uint64, at format.Position) bool {
	return epoch == v.State.Epoch || epoch < v.State.Epoch && at.Before(v.State.Checkpoint)
}

// LastPlace returns the end, before any gap that only the control file holds.
func (v *View) LastPlace() format.Position {
	end := v.End().Position()
	if v.State.EndsInGap(end) {
		end.Index = max(v.State.Gap.Index, v.State.First.Index)
	}
	return end
}

func (v *View) tailHasRecords() bool {
	e := v.End()
	return e.Offset > format.DataStart && e.Index > v.State.First.Index
}

func (v *View) segment(sequence uint64) *segment {
	if at := sequence - v.State.First.Segment; at < uint64(len(v.segments)) {
		return v.segments[at]
	}
	return nil
}
