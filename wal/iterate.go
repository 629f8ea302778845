package wal

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"runtime"
	"slices"
	"time"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/segment"
)

// A read-only follower has nobody to wake it, and looks this often: less so the longer it is idle.
const (
	minPoll = 200 * time.Microsecond
	maxPoll = 50 * time.Millisecond
)

// Record is one record of an iteration.
type Record struct {
	Index uint64
	// Data is the caller's to keep, unless it is from Scan.
	Data []byte
}

// Records iterates from the given index to the end that the log had when the iteration began.
// Any method may be called meanwhile. An error is the last thing yielded: ErrNotFound if from is
// outside Bounds or TruncateFront overtakes the iteration, ErrTruncated if TruncateBack or Reset
// cuts the log below its position. After a *GapError or a *CorruptionError, a new iteration
// can go on from its Next.
func (l *Log) Records(from uint64) iter.Seq2[Record, error] {
	return keepable(withBallast(l.Scan(from)))
}

// Scan is Records that is faster because it reuses Data, which is valid only until the iteration goes on.
func (l *Log) Scan(from uint64) iter.Seq2[Record, error] {
	return l.iterate(context.Background(), from, false)
}

// Follow is Records that waits for more, also if from is past the end. It ends with the error of
// ctx, with ErrClosed or ErrFailed, or as Records does.
func (l *Log) Follow(ctx context.Context, from uint64) iter.Seq2[Record, error] {
	return keepable(l.iterate(ctx, from, true))
}

// keepable gives each record its own bytes. Small ones share an allocation, of which one that is kept holds the rest.
func keepable(records iter.Seq2[Record, error]) iter.Seq2[Record, error] {
	const slabSize = 2 << 10
	return func(yield func(Record, error) bool) {
		var slab []byte
		for r, err := range records {
			switch n := len(r.Data); {
			case err != nil:
			case n > slabSize/4 || n == 0:
				r.Data = append([]byte{}, r.Data...)
			default:
				if n > len(slab) {
					slab = make([]byte, slabSize)
				}
				copy(slab, r.Data)
				r.Data, slab = slab[:n:n], slab[n:]
			}
			if !yield(r, err) {
				return
			}
		}
	}
}

// withBallast holds some untouched memory during a long replay. A program that is starting has so small a heap that
// the copies would otherwise set off a collection every few megabytes, which costs more than all the rest.
func withBallast(records iter.Seq2[Record, error]) iter.Seq2[Record, error] {
	const ballastSize = 8 << 20
	return func(yield func(Record, error) bool) {
		var ballast []byte
		replayed := 0
		for r, err := range records {
			replayed += len(r.Data)
			if replayed > ballastSize && ballast == nil {
				ballast = make([]byte, ballastSize)
			}
			if !yield(r, err) {
				break
			}
		}
		runtime.KeepAlive(ballast)
	}
}

func (l *Log) iterate(ctx context.Context, from uint64, follows bool) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		it := iterator{log: l, next: from, follows: follows}
		err := it.run(ctx, yield)
		if err == nil {
			return
		}
		if !errors.Is(err, ctx.Err()) {
			err = l.wrap("read", err)
		}
		yield(Record{}, err)
	}
}

type iterator struct {
	log     *Log
	follows bool
	view    *segment.View
	cursor  *segment.Cursor
	placed  bool // the cursor is at next

	copied  []byte // the last record that came from the cache
	fetched uint64 // the log's end before the cursor last read, so it holds nothing from there on

	next, stop uint64
	lastEpoch  uint64 // of the last record delivered; 0 before the first
	poll       time.Duration
}

func (it *iterator) run(ctx context.Context, yield func(Record, error) bool) error {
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
		first, end := it.view.Bounds()
		switch {
		case it.next >= it.stop && !it.follows:
			return it.log.hiddenEnd()
		case it.next < first:
			return outside(it.next, first, end)
		case it.next >= end:
			it.log.cache.NoteReader(0, 0)
			if err := it.wait(ctx); err != nil {
				return err
			}
		default:
			record, ok, err := it.read(end)
			if err != nil || ok && !yield(record, nil) {
				return err
			}
		}
	}
}

func (it *iterator) begin() (err error) {
	if it.view, err = it.log.view(); err != nil {
		return err
	}
	it.cursor = it.log.catalog.Cursor(it.view, format.Position{}, segment.CursorOptions{DropBehind: !it.log.options.KeepCache})
	it.stop = math.MaxUint64
	if first, end := it.view.Bounds(); !it.follows {
		if it.next < first || it.next > end {
			return outside(it.next, first, end)
		}
		it.stop = end
	}
	return nil
}

// catchUp moves to the latest known View.
func (it *iterator) catchUp() error {
	if f := it.log.follower; f != nil {
		if err := f.Poll(); err != nil && !it.log.closed.Load() {
			return err
		}
	}
	for {
		v := it.log.catalog.View()
		switch {
		case it.log.closed.Load():
			return ErrClosed
		case v == it.view:
			return nil
		case v.State.Epoch == it.view.State.Epoch && (it.log.follower == nil || v.End().Index >= it.view.End().Index):
			it.view = v
			it.cursor.Renew(v)
			return nil
		}
		it.placed = false
		checkErr := it.checkDelivered(v)
		now, err := it.log.view()
		if err != nil {
			return err
		}
		if overtaken(v, now, checkErr) {
			continue
		}
		if it.view = v; !it.follows {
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
func (it *iterator) read(end uint64) (record Record, ok bool, err error) {
	drained := !it.placed || it.next >= it.fetched
	if drained {
		if record, ok = it.readCached(end); ok {
			return record, true, nil
		}
	}
	reads := it.cursor.Reads()
	if !it.placed {
		_, err = it.cursor.Find(it.view, it.next)
	}
	var h format.Header
	if err == nil {
		h, record.Data, err = it.cursor.Next()
	}
	if err != nil || it.cursor.Reads() != reads {
		it.fetched = end
		now, viewErr := it.log.view()
		if viewErr != nil || overtaken(it.view, now, err) {
			it.placed = false
			return Record{}, false, viewErr
		}
	}
	if err != nil {
		return Record{}, false, it.log.explain(err, it.next)
	}
	if drained {
		it.log.cache.NoteReader(end-it.next, len(record.Data))
	}
	record.Index = it.next
	it.next, it.lastEpoch, it.placed, it.poll = it.next+1, h.Epoch, true, 0
	return record, true, nil
}

func (it *iterator) readCached(end uint64) (Record, bool) {
	index, epoch := it.next, it.view.State.Epoch
	data, ok := it.log.cache.GetWritten(epoch, index, it.copied)
	if !ok {
		return Record{}, false
	}
	it.log.cache.NoteReader(end-index, len(data))
	it.copied, it.next, it.lastEpoch, it.placed = data, index+1, epoch, false
	return Record{index, slices.Clip(data)}, true
}

// wait returns when the log may have changed.
func (it *iterator) wait(ctx context.Context) error {
	l := it.log
	version := l.catalog.Changed.Version()
	failure := l.hiddenEnd()
	if l.queue != nil {
		failure = l.queue.Err()
	}
	v, err := l.view()
	if err != nil || v != it.view || it.next < v.End().Index {
		return err
	}
	if failure != nil {
		return failure
	}
	var poll <-chan time.Time
	if l.follower != nil {
		it.poll = min(max(2*it.poll, minPoll), maxPoll)
		poll = time.After(it.poll)
	}
	l.catalog.Changed.Wait(ctx, version, it.next, poll)
	return nil
}
