package mend

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/segment"
)

// progressStep is how many bytes are checked between two calls of progress.
const progressStep = 1 << 20

// walk checksums a log's records, goes on past damage, and fills a Report.
type walk struct {
	*Report
	catalog  *segment.Catalog
	view     *segment.View
	cursor   *segment.Cursor
	progress func(done, total int64)

	start   format.Position // where it entered the current segment
	before  format.Position // after the last record, or zero if a gap or a hole has come since
	lastCut format.Position // what Cut was before it last moved
	index   *format.Index   // that segment's, while it agrees with the records
	entries []format.Entry  // those of its entries that lie ahead
}

func (w *walk) run(ctx context.Context) error {
	w.cursor = w.catalog.Cursor(w.view, w.State.First,
		segment.CursorOptions{DropBehind: !w.files.KeepCache, Brief: true})
	defer w.cursor.Close()
	w.Cut, w.lastCut = w.State.First, w.State.First
	due, at := w.Cut.Logical, w.Cut
	for ; at.Before(w.End) || at.Index < w.End.Index; at = w.cursor.Position() {
		if err := ctx.Err(); err != nil {
			return err
		}
		if at.Logical >= due {
			due = at.Logical + progressStep
			w.tellProgress(at)
		}
		if at.Segment != w.start.Segment {
			w.enter(at)
		}
		if len(w.entries) > 0 && int64(w.entries[0].Offset) <= at.Offset {
			w.checkEntry(at)
		}
		if err := w.step(); err != nil {
			return err
		}
	}
	if at.Segment != w.start.Segment {
		w.enter(at)
	}
	w.tellProgress(w.End)
	w.End.Logical = max(w.End.Logical, at.Logical)
	return nil
}

// step passes one record, seal or gap, or one hole.
func (w *walk) step() error {
	at := w.cursor.Position()
	h, err := w.cursor.Check()
	if h.Epoch > w.State.Epoch { // which the cursor refuses too
		w.Refusal = w.files.StaleControl(h, at)
		err = w.Refusal
	}
	if err != nil {
		return w.passHole(at, err)
	}
	switch {
	case h.Flags&format.Seal != 0:
		w.checkIndex()
		return nil
	case h.Flags&format.Gap != 0:
		w.Gaps = format.AddRange(w.Gaps, format.Range{First: at.Index, Next: h.Index})
		w.before = format.Position{}
	default:
		w.before = w.cursor.Position()
	}
	if len(w.Damage) == 0 {
		w.lastCut, w.Cut = w.Cut, w.cursor.Position()
	}
	return nil
}

func (w *walk) passHole(from format.Position, err error) error {
	var damage *format.Damage
	if !errors.As(err, &damage) {
		return err
	}
	epoch, err := w.cursor.Resume()
	if err != nil {
		return err
	}
	to := w.cursor.Position()
	w.Holes, w.before = append(w.Holes, Hole{from, to, epoch, w.before}), format.Position{}
	damage.Next = to.Index
	if len(w.Damage) < maxDamage {
		w.Damage = append(w.Damage, damage)
	}
	w.Unsound[from.Segment] = w.start.Logical
	for sequence := from.Segment + 1; sequence <= to.Segment; sequence++ {
		w.Unsound[sequence] = from.Logical
	}
	if to.Segment != from.Segment {
		w.enter(to)
	}
	w.dropEntries(to)
	return nil
}

func (w *walk) enter(at format.Position) {
	w.start, w.index, w.entries = at, nil, nil
	if at.Segment < w.End.Segment {
		w.index = w.catalog.SealedIndex(w.view, at.Segment)
	}
	if w.index != nil {
		w.entries = w.index.Entries()
	}
	if at == w.State.First && w.State.Packed {
		at.Offset++ // an entry here may be for the start of a pack that the log starts inside
	}
	w.dropEntries(at)
}

func (w *walk) dropEntries(before format.Position) {
	for len(w.entries) > 0 && int64(w.entries[0].Offset) < before.Offset {
		w.entries = w.entries[1:]
	}
}

// checkEntry compares the next entry with the place that the walk has reached. The entry's logical
// offset also counts records that were lost before it, so the walk takes that.
func (w *walk) checkEntry(at format.Position) {
	entry := w.index.Position(at.Segment, w.entries[0])
	w.entries = w.entries[1:]
	if !entry.SamePlace(at) || entry.Index != at.Index {
		w.index, w.entries = nil, nil
	} else {
		w.cursor.RaiseLogical(entry.Logical)
	}
}

// checkIndex follows a seal.
func (w *walk) checkIndex() {
	if w.index != nil && len(w.entries) == 0 {
		return
	}
	if _, known := w.Unsound[w.start.Segment]; !known && len(w.Warnings) < maxDamage {
		w.Warnings = append(w.Warnings, fmt.Sprintf("the index of %s is unusable, which only slows reads",
			w.catalog.Path(w.start.Segment)))
	}
	w.Unsound[w.start.Segment] = w.start.Logical
}

// checkUnused checks the part of the last segment that the next writer would fill.
func (w *walk) checkUnused() error {
	sequence := w.End.Segment
	if _, known := w.Unsound[sequence]; known {
		return nil
	}
	err := w.catalog.Check(w.view, sequence)
	if err == nil {
		var bad int64
		bad, err = w.catalog.FirstBadPage(w.view, sequence, w.End.Offset)
		if bad >= 0 {
			err = segment.Unreadable(w.catalog.Path(sequence), bad, syscall.EIO)
		}
	}
	var damage *format.Damage
	if !errors.As(err, &damage) {
		return err
	}
	// A gap that only the control file holds has led Cut into a segment of which nothing has been read.
	if len(w.Damage) == 0 && w.State.EndsInGap(w.End) && w.start.SamePlace(w.End) {
		w.Cut = w.lastCut
	}
	w.Damage, w.Unsound[sequence] = append(w.Damage, damage), w.start.Logical
	return nil
}

func (w *walk) tellProgress(at format.Position) {
	if first := w.State.First.Logical; w.progress != nil {
		w.progress(int64(min(at.Logical, w.End.Logical)-first), int64(w.End.Logical-first))
	}
}
