package writer

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/pool"
)

// fullDiskRetry is how often a waiting append looks for space that another program has freed.
const fullDiskRetry = 100 * time.Millisecond

// waiter is an append in the line. It is on its caller's goroutine, and nothing outlives the call.
type waiter struct {
	prev, next *waiter
	wake       chan struct{}
	mode       Mode
	owed       bool  // no later append may pass it
	madeRoom   bool  // it has asked for a MakeRoom
	retryable  error // of that
	refused    error // why an earlier append waits for room, as this one does not
}

func (w *waiter) signal() {
	if w != nil {
		select {
		case w.wake <- struct{}{}:
		default:
		}
	}
}

// line is the appends that cannot be admitted yet, in the order in which they came. q.mu guards it.
type line struct {
	head, tail *waiter
	owed       int // how many of them are

	// full is why the head waits for room, as of the floor given.
	full      error
	fullFloor uint64
}

func (l *line) join(mode Mode) *waiter {
	w := &waiter{prev: l.tail, mode: mode, wake: make(chan struct{}, 1)}
	if l.tail = w; w.prev == nil {
		l.head = w
	} else {
		w.prev.next = w
	}
	return w
}

func (l *line) leave(w *waiter) {
	if w.owed {
		l.owed--
	}
	if w.next == nil {
		l.tail = w.prev
	} else {
		w.next.prev = w.prev
	}
	if w.prev != nil {
		w.prev.next = w.next
		return
	}
	l.head, l.full = w.next, nil
	l.head.signal()
}

func (l *line) owe(w *waiter) {
	if !w.owed {
		w.owed = true
		l.owed++
	}
}

// holdBack has w keep its place behind a head that waits for room, or give up if it does not wait for room.
func (l *line) holdBack(w *waiter) {
	l.owe(w)
	if w.mode != Watch {
		w.refused = l.full
		w.signal()
	}
}

// admissible reports whether a batch may be encoded without joining the line. On pmem it may pass
// appends that only waited for a slow step: a line that everyone had to join would never empty.
func (q *Queue) admissible(records int, size int64) bool {
	return !q.busy && q.env.Encoder.Fits(size) && (q.line.head == nil || q.line.owed == 0 && size <= q.maxUngrouped) &&
		q.ended.Load() == nil && q.checkLimits(records, size) == nil && (size <= q.maxUngrouped || !q.groups.isFull())
}

// admit waits in line until a batch may be encoded. Space is reserved by then, so a batch is refused
// before it has indexes, or not at all. The caller holds q.mu, which admit releases while it waits.
func (q *Queue) admit(ctx context.Context, records int, size int64, mode Mode) error {
	w := q.line.join(mode)
	defer q.line.leave(w)
	if q.line.full != nil && q.line.fullFloor == q.floor() {
		q.line.holdBack(w)
	}
	err := q.awaitTurn(ctx, w, records, size)
	if err != nil && w.madeRoom && q.maxUngrouped > 0 && size > q.maxUngrouped {
		q.revokeRoom()
	}
	return err
}

func (q *Queue) awaitTurn(ctx context.Context, w *waiter, records int, size int64) error {
	for {
		if err := q.Err(); err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		var retry <-chan time.Time
		switch {
		case w.refused != nil:
			return fmt.Errorf("earlier appends are waiting for room: %w", w.refused)
		case w != q.line.head || q.busy || q.pending > 0 || q.dropping:
		case q.env.DropOldest != nil && w.retryable == nil && q.checkIndexes(records) == nil && q.checkSize(size) != nil:
			q.dropOldest(w, size, ctx.Done() != nil)
			continue
		default:
			floor := q.floor()
			err := errors.Join(q.checkLimits(records, size), w.retryable)
			if q.env.DropOldest != nil && w.retryable != nil {
				err = w.retryable // the cap is not to blame
			}
			if q.line.full, w.retryable = nil, nil; err != nil {
				if w.mode != Watch || !errors.Is(err, ErrFull) {
					return err
				}
				q.announceFull(w, err, floor)
				if vfs.IsFull(err) {
					retry = time.After(fullDiskRetry)
				}
			} else if !q.env.Encoder.Fits(size) {
				q.makeRoom(w, size, ctx.Done() != nil)
				continue
			} else if size <= q.maxUngrouped || !q.groups.isFull() {
				return nil
			}
		}
		q.mu.Unlock()
		select {
		case <-w.wake:
		case <-retry:
		case <-ctx.Done():
		}
		q.seize()
	}
}

// announceFull holds back the appends behind the head.
func (q *Queue) announceFull(head *waiter, err error, floor uint64) {
	q.line.full, q.line.fullFloor = err, floor
	q.line.owe(head)
	// Only those at the end can have come since the last time.
	for w := q.line.tail; w != head && !w.owed; w = w.prev {
		q.line.holdBack(w)
	}
}

func (q *Queue) checkLimits(records int, size int64) error {
	if err := q.checkIndexes(records); err != nil {
		return err
	}
	return q.checkSize(size)
}

func (q *Queue) checkSize(size int64) error {
	if limit := q.limits.LiveBytes; limit > 0 {
		if live := int64(q.env.Encoder.Next.Logical - q.floor()); live+size > limit {
			return fmt.Errorf("%w: it holds %d bytes, the batch needs %d and MaxSize is %d; truncate it", ErrFull, live, size, limit)
		}
	}
	return nil
}

func (q *Queue) checkIndexes(records int) error {
	if next := q.env.Encoder.Next.Index; uint64(records) > math.MaxUint64-next {
		return fmt.Errorf("the next index, %d, is %w: no more can be given out until Reset", next, ErrTooLarge)
	}
	return nil
}

// dropOldest makes room under the cap for the head of the line, which keeps its place so that no other append takes the room.
func (q *Queue) dropOldest(w *waiter, size int64, inBackground bool) {
	q.line.owe(w)
	q.dropping = true
	q.unlocked(inBackground, func() {
		err := q.env.DropOldest(size)
		q.seize()
		w.retryable, q.dropping = err, false
		q.line.head.signal()
	})
}

// makeRoom does the I/O that the head of the line needs.
func (q *Queue) makeRoom(w *waiter, size int64, inBackground bool) {
	q.line.owe(w)
	w.madeRoom = true
	q.occupy()
	q.unlocked(inBackground, func() {
		err := q.drain()
		if err == nil {
			err = q.Classify(q.makeRoomChecked(size))
		}
		q.seize()
		w.retryable = err
		q.vacate()
	})
}

// unlocked runs work, which ends by taking q.mu, without q.mu. If the caller may give up, another
// goroutine does it; there is at most one of each kind.
func (q *Queue) unlocked(inBackground bool, work func()) {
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

// revokeRoom sends the next batch to MakeRoom, once any slow step has ended. The room made for a
// group can be more than the Sink takes without waiting, and an ungrouped commit would wait with q.mu held.
func (q *Queue) revokeRoom() {
	if q.revoked = q.busy; !q.busy {
		q.env.Encoder.Limit = 0
	}
}

// Classify turns the error of a search for room into the caller's, and fails the Queue if it is final.
func (q *Queue) Classify(err error) error {
	switch {
	case err == nil:
		return nil
	case !pool.IsRetryable(err):
		return q.Fail(err)
	case vfs.IsFull(err):
		return fmt.Errorf("%w: %w; truncate it or free some space", ErrFull, err)
	}
	return err
}

// occupy takes the Env for a slow step, which then runs without q.mu.
func (q *Queue) occupy() { q.busy, q.before = true, q.env.Encoder.Next }

// vacate ends the slow step.
func (q *Queue) vacate() {
	if q.busy = false; q.revoked {
		q.revokeRoom()
	}
	q.idle.Broadcast()
	q.line.head.signal()
}

// Wake has the first waiting append look again, as after a truncation.
func (q *Queue) Wake() {
	q.seize()
	defer q.mu.Unlock()
	q.line.full = nil
	q.line.head.signal()
}
