package reader

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/segment"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// Iterate lends yield the records from an index on, until it returns false. With follows it waits for more at the end.
func (r *Reader) Iterate(ctx context.Context, from uint64, follows bool, yield func(uint64, []byte) bool) error {
	it := iterator{reader: r, next: from, follows: follows, turnLeft: firstTurnBytes}
	if follows {
		r.followers.Add(1)
		defer r.followers.Add(-1)
	}
	return it.run(ctx, yield)
}

type iterator struct {
	reader  *Reader
	follows bool
	view    *segment.View
	cursor  *segment.Cursor
	placed  bool // the cursor is at next

	copied  []byte // the last record that came from the cache
	fetched uint64 // the log's end before the cursor last read, so it holds nothing from there on

	next, stop uint64
	end        uint64 // the view's, when last looked at: each look takes that line from the writer's core
	hurried    int    // waits to go until it is no longer following a very busy writer on pmem
	turnLeft   int    // bytes, until a follower offers its processor
	lastEpoch  uint64 // of the last record delivered; 0 before the first
	waits      int    // since then
}

func (it *iterator) run(ctx context.Context, yield func(index uint64, data []byte) bool) error {
	if err := it.begin(); err != nil {
		return err
	}
	defer it.cursor.Close()
	for {
		if err := it.catchUp(); err != nil {
			return err
		}
		if it.follows && ctx.Err() != nil {
			return ctx.Err()
		}
		if it.next >= it.end {
			it.lookAtEnd()
		}
		first, end := it.view.State.First.Index, it.end
		switch {
		case it.next >= it.stop && !it.follows:
			return it.reader.Tracker.HiddenEnd()
		case it.next < first:
			return segment.Outside(it.next, first, end)
		case it.next >= end:
			it.noteReader(0, 0)
			if err := it.wait(ctx); err != nil {
				return err
			}
		default:
			data, ok, err := it.read(end)
			if err != nil || ok && !yield(it.next-1, data) {
				return err
			}
			if it.follows {
				it.share(len(data))
			}
		}
	}
}

func (it *iterator) begin() (err error) {
	if it.view, err = it.reader.View(); err != nil {
		return err
	}
	it.cursor = it.reader.Catalog.Cursor(it.view, format.Position{},
		segment.CursorOptions{DropBehind: !it.reader.KeepCache})
	it.stop = math.MaxUint64
	if first, end := it.view.Bounds(); !it.follows {
		if it.next < first || it.next > end {
			return segment.Outside(it.next, first, end)
		}
		it.stop = end
	}
	return nil
}

// catchUp moves to the latest known View.
func (it *iterator) catchUp() error {
	if err := it.reader.Tracker.Poll(); err != nil && !it.reader.Closed() {
		return err
	}
	for {
		v := it.reader.Catalog.View()
		switch {
		case it.reader.Closed():
			return store.ErrClosed
		case v == it.view:
			return nil
		}
		it.end = 0
		if v.State.Epoch == it.view.State.Epoch && it.view.End().Index <= v.End().Index {
			it.view = v
			it.cursor.Renew(v)
			return nil
		}
		it.placed = false
		checkErr := it.checkDelivered(v)
		now, err := it.reader.View()
		if err != nil {
			return err
		}
		if overtaken(v, now, checkErr) {
			continue
		}
		it.view = v
		if !it.follows {
			it.stop = min(it.stop, v.End().Index)
		}
		return checkErr
	}
}

// checkDelivered returns ErrTruncated unless the last record delivered is still part of the log's
// history. An epoch gives out each index once, so the two together identify a record.
func (it *iterator) checkDelivered(v *segment.View) error {
	if it.lastEpoch == 0 {
		return it.checkUncut(v)
	}
	var epoch uint64
	switch first, end := v.Bounds(); {
	case v.State.ResetEpoch > it.lastEpoch || it.next > end:
	case it.next < first:
		return nil // overtaken from the front, which the caller reports
	case it.next == first:
		epoch = v.State.PriorEpoch
	default:
		if h, err := it.cursor.Find(v, it.next-1); err == nil {
			epoch = h.Epoch
		} else if !segment.IsGap(err) {
			return err
		}
	}
	if epoch != it.lastEpoch {
		return fmt.Errorf("%w: record %d is gone or replaced", ErrTruncated, it.next-1)
	}
	return nil
}

// checkUncut is checkDelivered for an iterator that has delivered nothing.
func (it *iterator) checkUncut(v *segment.View) error {
	old, state := it.view, v.State
	first, end := old.Bounds()
	cut := state.LowestCut(old.State.Epoch, end)
	if now := v.End().Index; now < end {
		cut = min(cut, now)
	}
	if state.ResetEpoch > old.State.Epoch && first < end {
		cut = min(cut, first)
	}
	if cut < it.next {
		return fmt.Errorf("%w: it went back to %d, and the iteration was at %d", ErrTruncated, cut, it.next)
	}
	return nil
}

// read returns the next record, or false if a truncation got in the way.
// It asks the cache only where the cursor would have to read, so a replay does not pay for it.
func (it *iterator) read(end uint64) (data []byte, ok bool, err error) {
	drained := !it.placed || it.next >= it.fetched
	if drained {
		if it.readCached(end) {
			return slices.Clip(it.copied), true, nil
		}
	}
	reads := it.cursor.Reads()
	if !it.placed {
		_, err = it.cursor.Find(it.view, it.next)
	}
	var epoch uint64
	if err == nil {
		data, epoch, err = it.cursor.Next()
	}
	if err != nil || it.cursor.Reads() != reads {
		it.fetched = end
		now, viewErr := it.reader.View()
		if viewErr != nil || overtaken(it.view, now, err) {
			it.placed = false
			return nil, false, viewErr
		}
	}
	if err != nil {
		return nil, false, it.reader.explain(err, it.next)
	}
	if drained {
		it.noteReader(end-it.next, len(data))
	}
	it.next, it.lastEpoch, it.placed, it.waits = it.next+1, epoch, true, 0
	return data, true, nil
}

func (it *iterator) readCached(end uint64) bool {
	index, epoch := it.next, it.view.State.Epoch
	data, ok := it.reader.Cache.GetWritten(epoch, index, it.copied)
	if !ok {
		return false
	}
	it.noteReader(end-index, len(data))
	it.copied, it.next, it.lastEpoch, it.placed = data, index+1, epoch, false
	return true
}

// wait returns when the log may have changed.
func (it *iterator) wait(ctx context.Context) error {
	r := it.reader
	version, failure := r.Catalog.Changed.Version(), r.Tracker.Err()
	v, err := r.View()
	if err != nil || v != it.view || it.next < v.End().Index {
		return err
	}
	if failure != nil {
		return failure
	}
	r.Tracker.Wait(ctx, version, it.next, it.waits)
	it.waits, it.hurried, it.turnLeft = it.waits+1, max(0, it.hurried-1), firstTurnBytes
	return nil
}
