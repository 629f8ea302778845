// Package commit orders a log's appends, gathers them into group commits, and says when each is durable.
package commit

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/internal/log/manager"
	"github.com/pmemkit/pmem/internal/log/segment"
	"github.com/pmemkit/pmem/internal/log/sink"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// The errors of an append. Package wal documents them.
var (
	ErrTooLarge       = errors.New("too large")
	ErrFull           = errors.New("log is full")
	ErrFailed         = errors.New("log has failed and must be reopened")
	ErrClosed   error = closedError{}
)

type closedError struct{}

func (closedError) Error() string { return "log is closed" }
func (closedError) Unwrap() error { return fs.ErrClosed }

// Limits bound what a Queue accepts.
type Limits struct {
	RecordSize int
	LiveBytes  int64         // 0 is none
	Delay      time.Duration // 0 adapts
}

// Mode is how a caller waits for its commit.
type Mode int

const (
	// Lead waits, and does the commit's I/O itself if it comes first.
	Lead Mode = iota
	// Watch waits until the context ends, and so leaves the I/O to another goroutine.
	Watch
	// Async does not wait.
	Async
)

// Env is the parts of a log that a Queue drives. It keeps to each one's rule of concurrency.
type Env struct {
	Encoder *format.Encoder
	Sink    sink.Sink
	Catalog *segment.Catalog
	// Publish makes committed records visible.
	Publish func(durable format.Position) error
	// MakeRoom makes a batch of size bytes fit the Encoder. All that was encoded has been published.
	MakeRoom func(size int64) error
}

// Queue is the way to a log's tail. It is safe for concurrent use.
type Queue struct {
	// Room is notified when a truncation frees space, and when the Queue ends.
	Room segment.Signal

	env       Env
	limits    Limits
	ungrouped bool
	mapped    *sink.Mapped // env.Sink, if it is one

	ended atomic.Pointer[error] // ErrClosed, or the first failure
	given atomic.Uint64         // the index after the last one queued for a group

	// order is held while indexes are given out, and by whatever must keep appends out. On pmem it
	// is held for the commit too: a few hundred nanoseconds are cheaper than a hand-over.
	order   sync.Mutex
	counts  Counts // of ungrouped commits
	scratch []byte
	// stalled stands in for what order guards while its holder waits for room.
	stalled atomic.Pointer[snapshot]

	contenders contenders

	groups groups
}

// New returns a Queue that goes on from the Encoder's next position.
func New(env Env, limits Limits) *Queue {
	q := &Queue{env: env, limits: limits, ungrouped: env.Sink.Ungrouped()}
	q.mapped, _ = env.Sink.(*sink.Mapped)
	return q
}

// floor returns the logical offset of the first position.
func (q *Queue) floor() uint64 { return q.env.Catalog.View().State.First.Logical }

// Err returns why the Queue takes no more appends, or nil.
func (q *Queue) Err() error {
	if err := q.ended.Load(); err != nil {
		return *err
	}
	return nil
}

// Fail ends the Queue because of a failed write or sync, and returns the error for callers.
func (q *Queue) Fail(cause error) error {
	err := fmt.Errorf("%w: %w", ErrFailed, cause)
	q.ended.CompareAndSwap(nil, &err)
	q.Room.Notify()
	q.env.Catalog.Changed.Notify()
	return err
}

// Append orders one or more records after all earlier ones and returns the index of the last.
// If ctx ends after that, it returns the index with the context's error.
func (q *Queue) Append(ctx context.Context, records [][]byte, mode Mode) (last uint64, err error) {
	size, err := q.measure(records)
	if err != nil {
		return 0, err
	}
	for {
		if mode != Watch {
			if q.contenders.due.Load() || !q.order.TryLock() {
				q.contend()
			}
		} else if err := q.lockWithRoom(ctx, len(records), size); err != nil {
			return 0, err
		}
		if err := q.admit(len(records), size); err != nil {
			q.order.Unlock()
			return 0, err
		}
		if q.ungrouped {
			last, err = q.commitAlone(records, size)
			q.order.Unlock()
			return last, err
		}
		g, leads, taken := q.join(records, size, mode)
		last = q.env.Encoder.Next.Index - 1
		q.order.Unlock()
		if g != nil {
			return q.await(ctx, g, leads, mode, last)
		}
		select {
		case <-taken:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

func (q *Queue) measure(records [][]byte) (size int64, err error) {
	for _, data := range records {
		if len(data) > q.limits.RecordSize {
			return 0, q.tooLarge("a record", int64(len(data)), "MaxRecordSize", int64(q.limits.RecordSize))
		}
		size += format.RecordSize(len(data))
	}
	if size > format.MaxBatchSize {
		return 0, q.tooLarge("a batch", size, "the limit for one batch", format.MaxBatchSize)
	}
	if limit := q.limits.LiveBytes; limit > 0 && size > limit {
		return 0, q.tooLarge("a batch", size, "MaxSize", limit)
	}
	return size, nil
}

func (q *Queue) tooLarge(what string, size int64, name string, limit int64) error {
	if err := q.Err(); err != nil {
		return err
	}
	return fmt.Errorf("%s of %d bytes is %w: %s is %d", what, size, ErrTooLarge, name, limit)
}

// admit reserves space for a batch, so that it is refused before it has indexes, or not at all.
func (q *Queue) admit(records int, size int64) error {
	if err := q.Err(); err != nil {
		return err
	}
	next := q.env.Encoder.Next
	if limit := q.limits.LiveBytes; limit > 0 {
		if live := int64(next.Logical - q.floor()); live+size > limit {
			return fmt.Errorf("%w: it holds %d bytes, the batch needs %d and MaxSize is %d; truncate it", ErrFull, live, size, limit)
		}
	}
	if uint64(records) > math.MaxUint64-next.Index {
		return fmt.Errorf("the next index, %d, is %w: no more can be given out until Reset", next.Index, ErrTooLarge)
	}
	if q.env.Encoder.Fits(size) {
		return nil
	}
	return q.makeRoom(size)
}

func (q *Queue) makeRoom(size int64) error {
	q.stalled.Store(&snapshot{q.counts, q.env.Encoder.Next.Logical})
	defer q.stalled.Store(nil)
	if err := q.drain(); err != nil {
		return err
	}
	switch err := q.env.MakeRoom(size); {
	case err == nil:
		return nil
	case !manager.IsRetryable(err):
		return q.Fail(err)
	case vfs.IsFull(err):
		return fmt.Errorf("%w: %w; truncate it or free some space", ErrFull, err)
	default:
		return err
	}
}

// Given reports whether index has been queued since the last cut. Durable ones may not be counted.
func (q *Queue) Given(index uint64) bool { return index < q.given.Load() }

// Flush commits all that is queued, and returns a position that is durable and follows it.
// Later appends go on meanwhile.
func (q *Queue) Flush() (format.Position, error) {
	q.order.Lock()
	next, g := q.env.Encoder.Next, q.groups.hurry()
	q.order.Unlock()
	return next, q.wait(g)
}

// drain is Flush for a caller that holds order.
func (q *Queue) drain() error { return q.wait(q.groups.hurry()) }

func (q *Queue) wait(g *group) error {
	if g != nil {
		<-g.done
	}
	return q.Err()
}

// Exclusive commits all that is queued, and runs change with the Env to itself.
func (q *Queue) Exclusive(change func() error) error {
	q.order.Lock()
	defer q.order.Unlock()
	if err := q.drain(); err != nil {
		return err
	}
	q.given.Store(0) // before a cut shows, or WaitDurable would wait for a record that is gone
	err := change()
	q.Room.Notify()
	return err
}

// Close commits all that is queued, and runs last with the Env to itself. It reports an earlier
// failure too, as queued records may have been lost to it.
func (q *Queue) Close(last func(failed bool) error) error {
	q.order.Lock()
	defer q.order.Unlock()
	failure := q.drain()
	q.ended.Store(&ErrClosed)
	q.Room.Notify()
	if err := last(failure != nil); err != nil && failure == nil {
		return fmt.Errorf("%w: %w", ErrFailed, err)
	}
	return failure
}
