// Package writer orders a log's appends, gathers them into group commits, and says when each is durable.
package writer

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/medium"
	"github.com/pmemkit/pmem/wal/internal/reader"
	"github.com/pmemkit/pmem/wal/internal/segment"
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
	// Watch waits, for room too, until the context ends. If it can end, the I/O is left to another goroutine.
	Watch
	// Async does not wait.
	Async
)

// Env is the parts of a log that a Queue drives. It keeps to each one's rule of concurrency.
type Env struct {
	Encoder *format.Encoder
	Sink    medium.Sink
	Catalog *segment.Catalog
	Cache   *reader.Cache
	// Publish makes committed records visible.
	Publish func(durable format.Position) error
	// Check fails if the log's files have been replaced.
	Check func() error
	// MakeRoom makes a batch of size bytes fit the Encoder, after a Check. All that was encoded has been published.
	MakeRoom func(size int64) error
	// DropOldest, if set, truncates the front until a batch of size bytes fits under the cap. It may call the Queue.
	DropOldest func(size int64) error
}

// Queue is the way to a log's tail. It is safe for concurrent use.
type Queue struct {
	env          Env
	limits       Limits
	maxUngrouped int64
	framer       medium.Framer // env.Sink, if it is one

	ended   atomic.Pointer[error] // ErrClosed, or the first failure
	failure atomic.Pointer[error]
	given   atomic.Uint64 // the index after the last one queued for a group

	// mu is held while indexes are given out, and never across a system call. On pmem it is held
	// for the commit too: a few hundred nanoseconds are cheaper than a hand-over.
	mu       sync.Mutex
	busy     bool            // a slow step has the Env
	before   format.Position // the Encoder's next position when it began
	pending  int             // calls of Exclusive that wait for it to end
	revoked  bool            // the Encoder's room is to be taken back then
	dropping bool            // DropOldest is under way
	idle     sync.Cond
	line     line
	counts   Counts // of ungrouped commits
	scratch  []byte

	checkTimer *time.Timer // nil until needed; slow steps have it

	contenders contenders

	groups groups
}

// New returns a Queue that goes on from the Encoder's next position.
func New(env Env, limits Limits) *Queue {
	q := &Queue{env: env, limits: limits, maxUngrouped: env.Sink.MaxUngrouped()}
	q.framer, _ = env.Sink.(medium.Framer)
	if q.maxUngrouped > 0 {
		q.contenders.gate = make(chan struct{}, 1)
	}
	q.idle.L, q.groups.checked = &q.mu, time.Now()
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
	err := q.fail(cause)
	q.Wake()
	return err
}

// fail is Fail for a caller that holds q.mu, and will wake the line.
func (q *Queue) fail(cause error) error {
	err := fmt.Errorf("%w: %w", ErrFailed, cause)
	q.failure.CompareAndSwap(nil, &err)
	q.ended.CompareAndSwap(nil, &err)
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
	q.lock()
	ungrouped := size <= q.maxUngrouped
	if !q.admissible(len(records), size) {
		if err := q.admit(ctx, len(records), size, mode); err != nil {
			q.mu.Unlock()
			return 0, err
		}
	}
	if ungrouped {
		last, err = q.commitAlone(records, size)
		q.mu.Unlock()
		return last, err
	}
	g, leads := q.join(records, size, mode)
	if last = q.env.Encoder.Next.Index - 1; q.maxUngrouped > 0 {
		q.env.Encoder.Limit = 0 // so that the next batch waits for this one
	}
	q.mu.Unlock()
	return q.await(ctx, g, leads, mode, last)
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

// Given reports whether index has been queued since the last cut. Durable ones may not be counted.
func (q *Queue) Given(index uint64) bool { return index < q.given.Load() }

// next returns the position after the last batch that was admitted. The caller holds q.mu.
func (q *Queue) next() format.Position {
	if q.busy {
		return q.before
	}
	return q.env.Encoder.Next
}

// Flush commits all that is queued, and returns a position that is durable and follows it.
// Later appends go on meanwhile.
func (q *Queue) Flush() (format.Position, error) {
	q.seize()
	next, g := q.next(), q.groups.hurry()
	q.mu.Unlock()
	return next, q.wait(g)
}

// drain is Flush for a slow step.
func (q *Queue) drain() error { return q.wait(q.groups.hurry()) }

func (q *Queue) wait(g *group) error {
	if g != nil {
		<-g.done
	}
	return q.Err()
}

// Exclusive commits all that is queued, and runs change with the Env to itself. It goes ahead of
// the appends in the line, as they may be waiting for the room that it makes.
func (q *Queue) Exclusive(change func() error) error {
	return q.exclusive(func(failure error) error {
		if failure != nil {
			return failure
		}
		q.given.Store(0) // before a cut shows, or WaitDurable would wait for a record that is gone
		return change()
	})
}

func (q *Queue) exclusive(run func(failure error) error) error {
	q.seize()
	for q.pending++; q.busy; {
		q.idle.Wait()
	}
	q.pending--
	q.occupy()
	q.mu.Unlock()
	defer func() {
		q.seize()
		defer q.mu.Unlock()
		q.line.full = nil
		q.vacate()
	}()
	return run(q.drain())
}

// Close commits all that is queued, and runs last with the Env to itself. It reports an earlier
// failure too, as queued records may have been lost to it.
func (q *Queue) Close(last func(failed bool) error) error {
	return q.exclusive(func(failure error) error {
		q.ended.Store(&ErrClosed)
		q.stopCheckTimer()
		q.Wake()
		if err := last(failure != nil); err != nil && failure == nil {
			failure = fmt.Errorf("%w: %w", ErrFailed, err)
		}
		if failure != nil {
			q.failure.Store(&failure)
		}
		return failure
	})
}

// Failure returns the failure that ended the Queue, also after Close, or nil.
func (q *Queue) Failure() error {
	if err := q.failure.Load(); err != nil {
		return *err
	}
	return nil
}
