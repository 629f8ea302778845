package writer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/pool"
)

// fullDiskRetry is how often a waiting append looks for space that another program has freed.
const fullDiskRetry = 100 * time.Millisecond

// admissible reports whether a batch may be encoded without waiting. On pmem it may pass appends that only waited for
// a slow step: a list that everyone had to join would never empty.
func (q *queue) admissible(records int, size int64) bool {
	if q.stepping || !q.fits(size) || q.Err() != nil || q.checkLimits(records, size) != nil {
		return false
	}
	if size <= q.maxInline {
		return q.waiters.keeping == 0 && !q.parallel.full()
	}
	return q.waiters.head == nil && q.groups.full.Load() == nil
}

func (q *queue) fits(size int64) bool {
	return !q.revoked && q.order.Next.Offset+q.roomFor(size) <= q.limit
}

// roomFor returns the most that a batch takes in a segment.
func (q *queue) roomFor(size int64) int64 {
	if q.groups.packs {
		return packedRoom(size)
	}
	return size
}

// admit waits until a batch may be encoded. The caller holds q.mu, which admit releases while it waits.
func (q *queue) admit(ctx context.Context, records int, size int64, mode Mode) error {
	w := q.waiters.join(mode)
	defer q.waiters.leave(w)
	if q.waiters.full != nil && q.waiters.fullFloor == q.floor() {
		q.waiters.holdBack(w)
	}
	err := q.awaitRoom(ctx, w, records, size)
	if err != nil && w.madeRoom && size > q.maxInline {
		// The room made for a group can be more than a buffer takes without waiting, as an inline commit must not.
		q.revoked = true
	}
	return err
}

func (q *queue) awaitRoom(ctx context.Context, w *waiter, records int, size int64) error {
	for {
		if err := cmp.Or(q.Err(), ctx.Err()); err != nil {
			return err
		}
		if w.refused != nil {
			return fmt.Errorf("earlier appends are waiting for room: %w", w.refused)
		}
		if w != q.waiters.head || q.stepping || q.pending > 0 || q.dropping {
			q.sleep(ctx, w, nil, nil)
			continue
		}
		w.clearSignal() // what it told of is about to be seen
		floor, groupTaken := q.floor(), q.groups.full.Load()
		overCap := q.checkIndexes(records) == nil && q.checkSize(size) != nil
		if q.retention.drops() && !w.spent && (overCap && w.roomErr == nil || errors.Is(w.roomErr, pool.ErrCapped)) {
			q.drop(w, size, ctx.Done() != nil)
			continue
		}
		err := w.roomErr
		if err == nil || !q.retention.DropOldest { // else the cap is not to blame
			err = errors.Join(q.checkLimits(records, size), err)
		}
		q.waiters.full, w.roomErr, w.spent = nil, nil, false
		switch {
		case err != nil && (w.mode != Watch || !errors.Is(err, ErrFull)):
			return err
		case vfs.IsFull(err):
			q.waiters.announceFull(err, floor)
			q.sleep(ctx, w, time.After(fullDiskRetry), nil)
		case err != nil:
			q.waiters.announceFull(err, floor)
			q.sleep(ctx, w, nil, nil)
		case !q.fits(size):
			q.makeRoom(w, size, ctx.Done() != nil)
		case q.parallel.full():
			q.parallel.awaitPlace()
		case size > q.maxInline && groupTaken != nil:
			q.sleep(ctx, w, nil, *groupTaken)
		default:
			return nil
		}
	}
}

// sleep releases q.mu until w should look again.
func (q *queue) sleep(ctx context.Context, w *waiter, retry <-chan time.Time, groupTaken <-chan struct{}) {
	q.mu.Unlock()
	defer q.mu.Lock()
	select {
	case <-w.wake:
	case <-retry:
	case <-groupTaken:
	case <-q.Done():
	case <-ctx.Done():
	}
}

func (q *queue) checkLimits(records int, size int64) error {
	if err := q.checkIndexes(records); err != nil {
		return err
	}
	return q.checkSize(size)
}

func (q *queue) checkSize(size int64) error {
	if q.retention.MaxSize == 0 {
		return nil
	}
	return q.retention.check(int64(q.order.Next.Logical-q.floor()), size)
}

func (q *queue) checkIndexes(records int) error {
	if next := q.order.Next.Index; uint64(records) > math.MaxUint64-next {
		return fmt.Errorf("the next index, %d, is %w: no more can be given out until Reset", next, ErrTooLarge)
	}
	return nil
}

// drop makes room under a cap for the first waiter, which keeps its place so that no other takes the room.
func (q *queue) drop(w *waiter, size int64, inBackground bool) {
	q.waiters.keepPlace(w)
	q.dropping = true
	capped := w.roomErr
	var cappedAt *format.Control
	if capped != nil {
		cappedAt = w.roomState
	}
	q.unlocked(inBackground, func() {
		dropped, err := q.retention.dropFor(size, cappedAt)
		q.mu.Lock()
		w.roomErr, w.spent, q.dropping = err, !dropped, false
		if err == nil && !dropped {
			w.roomErr = capped
		}
		q.waiters.head.signal()
	})
}

// makeRoom does the I/O that the first waiter needs.
func (q *queue) makeRoom(w *waiter, size int64, inBackground bool) {
	q.waiters.keepPlace(w)
	w.madeRoom, q.revoked = true, false
	w.roomState = q.catalog.View().State
	q.beginStep()
	q.unlocked(inBackground, func() {
		var limit int64
		err := q.awaitCommits()
		if err == nil {
			limit, err = q.makeRoomChecked(q.roomFor(size))
			err = q.classify(err)
		}
		q.mu.Lock()
		q.limit, q.revoked, w.roomErr = limit, q.revoked || err != nil, err
		q.endStep()
	})
}

// unlocked runs work, which ends by taking q.mu, without q.mu. If the caller may give up, another
// goroutine does it; there is at most one of each kind.
func (q *queue) unlocked(inBackground bool, work func()) {
	if inBackground {
		go func() {
			work()
			q.mu.Unlock()
		}()
		return
	}
	q.mu.Unlock()
	work()
}

// wake has the first waiter look again, as after a truncation.
func (q *queue) wake() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiters.full = nil
	q.waiters.head.signal()
}
