package wal

import (
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/segment"
)

// TruncateFront drops the records below first, which may empty the log. Their segments are
// recycled or deleted. It commits earlier appends first, and later ones go on meanwhile. A crash
// leaves it done or not done. A first above Bounds' next is ErrNotFound.
func (l *Log) TruncateFront(first uint64) error {
	return l.truncate("truncate the front of", func() error {
		durable, err := l.queue.Flush()
		if err != nil {
			return err
		}
		v := l.catalog.View()
		switch current := v.State.First.Index; {
		case first <= current:
			return nil
		case first > durable.Index:
			return outside(first, current, durable.Index)
		}
		at := durable
		if first < durable.Index {
			if at, _, err = l.catalog.Find(v, first); err != nil && !segment.IsGap(err) {
				return err
			}
			at.Index = first
		}
		return l.startAt(v, at, durable)
	})
}

// dropOldest makes room under the cap for size bytes, and for an eighth of the cap more, so that the next appends need not.
func (l *Log) dropOldest(size int64) error {
	return l.truncate("drop the oldest records of", func() error {
		durable, err := l.queue.Flush()
		v := l.catalog.View()
		if err != nil || int64(durable.Logical-v.State.First.Logical)+size <= l.options.MaxSize {
			return err
		}
		floor := durable.Logical + uint64(size) - uint64(l.options.MaxSize)
		at, records, err := l.catalog.FindLogical(v, floor, floor+uint64(l.options.MaxSize/8), durable)
		if err == nil {
			err = l.startAt(v, at, durable)
		}
		if err == nil {
			l.dropped.Add(records)
		}
		return err
	})
}

func (l *Log) startAt(v *segment.View, first, durable format.Position) error {
	if err := l.manager.TruncateFront(first, l.epochOf(v, first.Index-1), durable); err != nil {
		return l.queue.Fail(err)
	}
	l.queue.Wake()
	l.watchIdle()
	return nil
}

// epochOf returns 0 for a record that cannot be read, which must not stop anyone from dropping it.
func (l *Log) epochOf(v *segment.View, index uint64) uint64 {
	if v.InOneEpoch() {
		return v.State.Epoch
	}
	_, h, err := l.catalog.Find(v, index)
	if err != nil {
		return 0
	}
	return h.Epoch
}

// TruncateBack drops the records from next on, which may empty the log, and the next append gets
// that index. It commits earlier appends first. A crash leaves it done or not done. A next below
// Bounds' first is ErrNotFound, and a cut just after damage is ErrCorrupt and changes nothing.
func (l *Log) TruncateBack(next uint64) error {
	return l.exclusive("truncate the back of", func(v *segment.View) error {
		switch first, end := v.Bounds(); {
		case next >= end:
			return nil
		case next < first:
			return outside(next, first, end)
		}
		cut, err := l.catalog.FindCut(v, next)
		if err != nil {
			return err
		}
		if cut.Segment != v.End().Segment {
			// An older segment is to take appends, so it gets the check that Open gave the last.
			shorter := segment.NewCatalog(l.dir, v.State, cut, l.source)
			defer shorter.Close()
			if err := shorter.CheckTail(); err != nil {
				return err
			}
			if err := l.manager.Unshare(cut.Segment); err != nil {
				return err
			}
		}
		return l.final(l.tail.TruncateBack(cut, next))
	})
}

// Skip leaves a gap, durably: the next append gets the index next, and reading one before that
// gives ErrGap. It commits earlier appends first. A next below Bounds' next is fs.ErrInvalid.
func (l *Log) Skip(next uint64) error {
	return l.exclusive("skip in", func(v *segment.View) error {
		switch _, end := v.Bounds(); {
		case next == end:
			return nil
		case next < end:
			return invalid("cannot skip back to %d from %d; TruncateBack does that", next, end)
		}
		return l.final(l.tail.Skip(next))
	})
}

// Reset drops every record and makes next, higher or lower than before, the index of the next
// append. It keeps the meta, and commits earlier appends first. A crash leaves it done or not done.
func (l *Log) Reset(next uint64) error {
	return l.exclusive("reset", func(v *segment.View) error {
		if next == 0 {
			return invalid("indexes start at 1, not 0")
		}
		if first, end := v.Bounds(); first == next && end == next {
			return nil
		}
		return l.final(l.tail.Reset(next))
	})
}

// change runs one change of the control file at a time.
func (l *Log) change(op string, run func() error) error {
	l.changeMu.Lock()
	defer l.changeMu.Unlock()
	if err := l.writable(); err != nil {
		return l.wrap(op, err)
	}
	if err := l.checkFiles(); err != nil {
		return l.wrap(op, err)
	}
	return l.wrap(op, run())
}

// checkFiles fails the Log if its files have been replaced, and puts back a lock file that was deleted.
func (l *Log) checkFiles() error {
	if !l.lock.Lost() {
		return l.final(l.manager.Check())
	}
	return l.queue.Exclusive(func() error { return l.final(l.tail.Check()) })
}

// truncate is change for one that retires segments. They are deleted with no lock held, so only this call waits.
func (l *Log) truncate(op string, run func() error) error {
	err := l.change(op, run)
	if err == nil {
		l.manager.Sweep()
	}
	return err
}

// exclusive is truncate with every append committed or kept waiting.
func (l *Log) exclusive(op string, run func(*segment.View) error) error {
	return l.truncate(op, func() error {
		l.watchIdle()
		return l.queue.Exclusive(func() error { return run(l.catalog.View()) })
	})
}

// final makes the error of a write or sync the end of this Log's changes.
func (l *Log) final(err error) error {
	if err != nil {
		return l.queue.Fail(err)
	}
	return nil
}
