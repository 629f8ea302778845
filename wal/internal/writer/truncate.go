package writer

import (
	"fmt"
	"io/fs"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/segment"
)

// swept follows a change that retires segments. They are deleted with no lock held, so only this call waits.
func (w *Writer) swept(err error) error {
	if err == nil {
		w.segments.Sweep()
	}
	return err
}

// TruncateFront drops the records below first, which every consumer must have acknowledged.
func (w *Writer) TruncateFront(first uint64) error {
	return w.swept(w.afterAppends(func(durable format.Position) error {
		v := w.Catalog.View()
		switch current := v.State.First.Index; {
		case first <= current:
			return nil
		case first > durable.Index:
			return segment.Outside(first, current, durable.Index)
		}
		if name, next := w.consumers.slowest(); next < first {
			return fmt.Errorf("%w: consumer %q is at %d, before %d", ErrUnconsumed, name, next, first)
		}
		at, err := w.positionOf(v, first, durable)
		if err != nil {
			return err
		}
		return w.startAt(v, at, durable)
	}))
}

// positionOf returns the first position of a log that starts at index.
func (w *Writer) positionOf(v *segment.View, index uint64, durable format.Position) (format.Position, error) {
	if index == durable.Index {
		return durable, nil
	}
	at, _, err := w.Catalog.Find(v, index)
	at.Index = index
	if segment.IsGap(err) {
		return at, nil
	}
	return at, err
}

func (w *Writer) startAt(v *segment.View, first, durable format.Position) error {
	epoch, consumers := w.epochOf(v, first.Index-1), w.consumers.from(first.Index)
	err := w.segments.TruncateFront(first, durable, func(state *format.Control) {
		state.PriorEpoch, state.Consumers = epoch, consumers
	})
	if err != nil {
		return w.fail(err)
	}
	w.wake()
	w.watchIdle()
	return nil
}

// epochOf returns 0 for a record that cannot be read, which must not stop anyone from dropping it.
func (w *Writer) epochOf(v *segment.View, index uint64) uint64 {
	if v.InOneEpoch() {
		return v.State.Epoch
	}
	_, h, err := w.Catalog.Find(v, index)
	if err != nil {
		return 0
	}
	return h.Epoch
}

// moveEnd is a change with every append committed or kept waiting.
func (w *Writer) moveEnd(run func(v *segment.View, first, end uint64) error) error {
	return w.swept(w.change(func() error {
		w.watchIdle()
		return w.exclusive(func() error {
			v := w.Catalog.View()
			return run(v, v.State.First.Index, v.End().Index)
		})
	}))
}

// TruncateBack drops the records from next on.
func (w *Writer) TruncateBack(next uint64) error {
	return w.moveEnd(func(v *segment.View, first, end uint64) error {
		switch {
		case next >= end:
			return nil
		case next < first:
			return segment.Outside(next, first, end)
		}
		at, err := w.Catalog.FindCut(v, next)
		if err != nil {
			return err
		}
		cut, err := w.Catalog.CutAt(v, at)
		if err == nil && at.Segment != v.End().Segment {
			err = w.readySealed(v, cut.End)
		}
		if err != nil {
			return err
		}
		defer w.consumers.each(func(c *Consumer) { c.cut(next) })
		return w.fail(w.tail.truncateBack(cut, next))
	})
}

// readySealed gives an older segment, which is to take appends, the check that Open gave the last.
func (w *Writer) readySealed(v *segment.View, cut format.Position) error {
	shorter := w.files.Catalog(v.State, cut)
	defer shorter.Close()
	if err := shorter.CheckTail(); err != nil {
		return err
	}
	return w.segments.Unshare(cut.Segment)
}

// Skip leaves a gap up to next.
func (w *Writer) Skip(next uint64) error {
	return w.moveEnd(func(_ *segment.View, _, end uint64) error {
		switch {
		case next == end:
			return nil
		case next < end:
			return fmt.Errorf("%w: cannot skip back to %d from %d; TruncateBack does that", fs.ErrInvalid, next, end)
		}
		return w.fail(w.tail.skip(next))
	})
}

// Reset drops every record, and goes on from next.
func (w *Writer) Reset(next uint64) error {
	return w.moveEnd(func(_ *segment.View, first, end uint64) error {
		switch {
		case next == 0:
			return fmt.Errorf("%w: indexes start at 1, not 0", fs.ErrInvalid)
		case first == next && end == next:
			return nil
		}
		// What is acknowledged from here on is moved too, and stored later.
		consumers := w.consumers.from(first)
		for i := range consumers {
			consumers[i].Reset(end, next)
		}
		defer w.consumers.each(func(c *Consumer) { c.reset(first, end, next) })
		return w.fail(w.tail.reset(next, consumers))
	})
}

// StartSegment goes on in a segment that just holds size bytes.
func (w *Writer) StartSegment(size int64) error {
	return w.moveEnd(func(*segment.View, uint64,
		uint64) error {
		return w.classify(w.tail.startSegment(w.roomFor(size)))
	})
}
