package writer

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/pmemkit/pmem/internal/invariant"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/medium"
	"github.com/pmemkit/pmem/wal/internal/pack"
	"github.com/pmemkit/pmem/wal/internal/pool"
	"github.com/pmemkit/pmem/wal/internal/reader"
	"github.com/pmemkit/pmem/wal/internal/segment"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// space is where a queue's batches go. It is for one goroutine at a time.
type space interface {
	// makeRoom makes a batch of size bytes fit, after a check, and returns the offset by which batches must end.
	// All that was encoded has been published.
	makeRoom(size int64) (limit int64, err error)
	// publish makes committed records visible.
	publish(durable format.Position) error
	// check fails if the log's files have been replaced.
	check() error
}

// pipeline is what a batch passes through once it has its place.
type pipeline struct {
	*store.Latch
	encoder *format.Encoder
	codec   *pack.Codec
	medium  medium.Medium
	cache   *reader.Cache
	space   space
	catalog *segment.Catalog
}

// fail ends the log's changes because of a write or sync, unless cause is nil, and returns the error for callers.
func (p *pipeline) fail(cause error) error {
	if cause == nil {
		return nil
	}
	defer p.catalog.Changed.Notify()
	return p.Fail(cause)
}

// classify turns the error of a search for room into the caller's, and fails the log if it is final.
func (p *pipeline) classify(err error) error {
	switch {
	case !pool.IsRetryable(err):
		return p.fail(err)
	case errors.Is(err, pool.ErrCapped):
		return fmt.Errorf("%w: %w; truncate it", ErrFull, err)
	case vfs.IsFull(err):
		return fmt.Errorf("%w: %w; truncate it or free some space", ErrFull, err)
	}
	return err
}

// queue puts a log's appends in order, and decides which goroutine has the pipeline. It is safe for concurrent use.
//
//   - Indexes are given out under mu, and only to a batch that ends by limit.
//   - Commits are published in the order of their indexes, each only once it is durable. They are made one at a time,
//     but for reservations.
//   - A slow step has the pipeline to itself, without mu. All that was encoded before it has been published.
type queue struct {
	*pipeline
	maxRecordSize int
	maxInline     int64
	retention     *retention
	clock         *clock

	// order gives batches their indexes. It is the encoder, unless records are packed. Their places are then given only
	// by a group's leader, and order's offset is a bound, which each slow step makes exact again.
	order *format.Encoder

	mu       fairLock // never held across a system call
	limit    int64    // as of the last makeRoom
	revoked  bool     // limit no longer holds
	waiters  waitList
	inline   inlineCommitter
	parallel parallelCommitter

	stepping   bool            // a slow step is under way
	before     format.Position // the encoder's next position when it began
	pending    int             // calls of exclusive that wait for it to end
	stepEnded  sync.Cond
	dropping   bool        // records are being dropped for the first waiter
	checkTimer *time.Timer // slow steps have it

	groups groupCommitter
}

// newQueue returns a queue that goes on from the encoder's next position.
func newQueue(p *pipeline, config Config, retention *retention) *queue {
	q := &queue{pipeline: p, maxRecordSize: config.MaxRecordSize, maxInline: p.medium.MaxInline(), retention: retention}
	q.order = p.encoder
	if p.codec.Packs() {
		q.maxInline, q.order, q.groups.packs = 0, &format.Encoder{Next: p.encoder.Next}, true
	}
	q.groups.order, q.groups.durable = q.order, p.encoder.Next
	q.clock = newClock(config.Wall, retention.MaxAge)
	if q.maxInline > 0 {
		q.mu.gate = make(chan struct{}, 1)
	}
	q.mu.spins, q.stepEnded.L = q.maxInline > 0, &q.mu.mutex
	q.inline.pipeline = p
	q.parallel.inlineCommitter, q.parallel.mu, q.parallel.moved.L = &q.inline, &q.mu, &q.mu.mutex
	q.groups.pipeline, q.groups.delay, q.groups.opened = p, config.CommitDelay, time.Now()
	return q
}

// Inline reports whether appends commit with no system call.
func (q *queue) Inline() bool { return q.maxInline > 0 }

// floor returns the logical offset of the first position.
func (q *queue) floor() uint64 { return q.catalog.View().State.First.Logical }

// next returns the position after the last batch that was admitted. The caller holds q.mu.
func (q *queue) next() format.Position {
	if q.stepping {
		return q.before
	}
	return q.order.Next
}

// Flush commits all that is queued, and returns a position that is durable and follows it.
// Later appends go on meanwhile.
func (q *queue) Flush() (format.Position, error) {
	q.mu.Lock()
	next, done, ticket := q.next(), q.groups.hurry(), q.parallel.issued
	q.mu.Unlock()
	<-done
	q.parallel.await(ticket)
	if q.groups.packs {
		next = q.groups.lastDurable()
	}
	return next, q.Err()
}

// beginStep and endStep bracket a slow step. The caller holds q.mu.
func (q *queue) beginStep() { q.stepping, q.before = true, q.order.Next }

func (q *queue) endStep() {
	if q.groups.packs {
		q.order.Next = q.encoder.Next
		q.groups.setDurable(q.encoder.Next)
	}
	q.stepping = false
	q.stepEnded.Broadcast()
	q.waiters.head.signal()
}

// awaitCommits is the start of a slow step.
func (q *queue) awaitCommits() error {
	<-q.groups.hurry()
	q.parallel.await(q.parallel.issued) // which no one changes during a slow step
	err := q.Err()
	published := q.catalog.View().End().Index
	invariant.Check(err != nil || published == q.encoder.Next.Index, "a slow step follows all that is queued")
	return err
}

// exclusive commits all that is queued, and runs change as a slow step. It goes ahead of the appends that wait, as
// they may need the room that it makes.
func (q *queue) exclusive(change func() error) error {
	defer q.enter()()
	if err := q.awaitCommits(); err != nil {
		return err
	}
	q.groups.given.Store(0) // before a cut shows, or WaitDurable would wait for a record that is gone
	return change()
}

// enter begins a slow step that may move the log's end, and returns the function that ends it.
func (q *queue) enter() (leave func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.pending++
	for q.stepping {
		q.stepEnded.Wait()
	}
	q.pending--
	q.beginStep()
	return func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.revoked, q.waiters.full = true, nil
		q.endStep()
	}
}

// close commits all that is queued, and runs last as a slow step. It reports an earlier failure too, as queued records
// may have been lost to it.
func (q *queue) close(last func(failed bool) error) error {
	defer q.enter()()
	failure := q.awaitCommits()
	q.Shut()
	q.stopCheckTimer()
	q.clock.expiry.Stop()
	if err := last(failure != nil); failure == nil {
		return q.fail(err)
	}
	return failure
}
