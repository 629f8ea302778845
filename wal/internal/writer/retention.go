package writer

import (
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/segment"
)

// controlGrowth is room for the lock file, and for the lineage to lengthen each control slot.
const controlGrowth = 4 * format.SlotBlock

// Retention says how much a log keeps. A zero limit is none.
type Retention struct {
	MaxSize, MaxDiskSize     int64
	MaxAge                   time.Duration
	DropOldest, DropConsumed bool

	controlSize int64 // at Open
}

// measureControl notes the size of the control file, which consumers may have grown under a higher cap.
func (r *Retention) measureControl(dir *vfs.Dir) {
	if r.MaxDiskSize == 0 {
		return
	}
	if info, err := dir.Stat(dir.Join(format.ControlName)); err == nil {
		r.controlSize = info.Size()
	}
}

// controlAllowance is the part of MaxDiskSize that the control file may grow to.
func (r *Retention) controlAllowance() int64 {
	return min(max(r.MaxDiskSize/8, r.controlSize+controlGrowth), r.MaxDiskSize, 2*format.MaxSlotSize)
}

// budget is the part of MaxDiskSize that is left for segments. The file system needs some blocks to describe them.
func (r *Retention) budget() int64 { return r.MaxDiskSize - r.controlAllowance() - r.MaxDiskSize/32 }

func (r *Retention) drops() bool { return r.DropOldest || r.DropConsumed }

// retention is the one policy by which a log refuses records or drops them unasked.
type retention struct {
	Retention
	writer   *Writer
	maxBatch int64
	dropped  atomic.Uint64
	aging    alarm
}

func newRetention(policy Retention, w *Writer) *retention {
	r := &retention{Retention: policy, writer: w, maxBatch: math.MaxInt64}
	if r.MaxDiskSize > 0 {
		segment := min(r.budget(), format.MaxSegmentSize) &^ (format.DataStart - 1)
		r.maxBatch = format.Limit(segment) - format.DataStart - format.HeaderSize
	}
	r.aging.ring = r.expire
	return r
}

// check fails if a log of live bytes has no room for size more.
func (r *retention) check(live, size int64) error {
	if r.MaxSize == 0 || live+size <= r.MaxSize {
		return nil
	}
	return fmt.Errorf("%w: it holds %d bytes, the batch needs %d and MaxSize is %d; truncate it",
		ErrFull, live, size, r.MaxSize)
}

// dropFor drops what it may for a batch of size bytes that would pass MaxSize, or that met MaxDiskSize in the state
// cappedAt, if that is not nil. It reports whether the batch should try again.
func (r *retention) dropFor(size int64, cappedAt *format.Control) (progress bool, err error) {
	w, onDisk := r.writer, cappedAt != nil
	err = w.swept(w.afterAppends(func(durable format.Position) error {
		state := w.Catalog.View().State
		old := state.First
		if onDisk && (old != cappedAt.First || state.Epoch != cappedAt.Epoch) { // another call has made room since
			progress = true
			return nil
		}
		fits := !onDisk && r.check(int64(durable.Logical-old.Logical), size) == nil
		var err error
		if r.DropConsumed && !fits {
			w.consumers.awaited.Store(true)
			err = w.storeAcks(durable)
		}
		v := w.Catalog.View()
		if err == nil && r.DropOldest && !fits && (v.State.First == old || !onDisk) {
			err = r.dropOldest(v, durable, size, onDisk)
		}
		progress = err == nil && (fits || w.Catalog.View().State.First != old)
		return err
	}))
	return progress, err
}

// dropOldest drops up to an eighth of the cap more than is needed, so that the next appends need not.
func (r *retention) dropOldest(v *segment.View, durable format.Position, size int64, onDisk bool) (err error) {
	low := durable.Logical + uint64(size) - uint64(r.MaxSize)
	high := low + uint64(r.MaxSize/8)
	if onDisk {
		low, err = r.writer.Catalog.LogicalAfter(v, r.MaxDiskSize/10, durable)
		low = max(low, v.State.First.Logical+1)
		high = low
	} else if r.check(int64(durable.Logical-v.State.First.Logical), size) == nil {
		return nil
	}
	if err != nil || v.State.First.Index == durable.Index {
		return err
	}
	at, records, err := r.writer.Catalog.FindLogical(v, low, high, durable)
	if err == nil {
		err = r.writer.startAt(v, at, durable)
	}
	if err == nil {
		r.dropped.Add(records)
	}
	return err
}

// agePeriod is the least time between two looks at the records' age. With the slack of their stamps, it keeps each
// within a tenth of MaxAge, or two seconds, of its time.
func (r *retention) agePeriod() time.Duration {
	return (max(r.MaxAge/10, 2*time.Second) - format.StampSlack) / 2
}

// watchAge has expire run, now that the log may hold records.
func (r *retention) watchAge() {
	if r.MaxAge > 0 {
		r.aging.set(r.agePeriod())
	}
}

// expire drops the records that are older than MaxAge. A failure that is not final is met again the next time.
func (r *retention) expire() {
	// An append either precedes the flush, or finds the clock stale and calls watchAge.
	w, wait, fresh := r.writer, r.agePeriod(), r.writer.clock.fresh.Load()
	_ = w.swept(w.afterAppends(func(durable format.Position) error {
		v, horizon := w.Catalog.View(), w.clock.horizon()
		first, stamp, err := w.Catalog.FirstStamp(v, v.State.First.Index, durable.Index)
		switch {
		case err != nil:
			return err
		case v.State.First.Index == durable.Index && !fresh:
			wait = 0
			return nil
		case first == durable.Index || !stamp.Before(horizon):
			return nil
		}
		if first, err = w.Catalog.IndexAt(v, horizon); err != nil {
			return err
		}
		return r.dropBefore(v, min(first, durable.Index), durable)
	}))
	if wait > 0 && w.Err() == nil {
		r.aging.set(wait)
	}
}

func (r *retention) dropBefore(v *segment.View, first uint64, durable format.Position) error {
	w := r.writer
	at, err := w.positionOf(v, first, durable)
	if err != nil {
		return err
	}
	records := first - v.State.First.Index
	if v.State.Gapped { // which must not count
		_, records, _ = w.Catalog.FindLogical(v, at.Logical, at.Logical, at)
	}
	if err = w.startAt(v, at, durable); err == nil {
		r.dropped.Add(records)
	}
	return err
}
