package writer

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pmemkit/pmem/wal/internal/format"
)

const (
	// handOver is about what it costs to move the tail's state to another core, for a reservation and again to publish
	// it. A batch that is copied faster than that is better committed inline.
	handOver = time.Microsecond
	// minParallel is the least size of a reservation, however slow the medium.
	minParallel = 4 << 10
	// maxCopiers is how many reservations there can be. About that many threads saturate a socket's DIMMs.
	maxCopiers = 4
	// turnSpins is how often a writer looks for its turn before it parks: for about the copy of 100 KiB.
	turnSpins = 20_000
)

var errAbandoned = errors.New("an append panicked while its records were being stored")

// reservation is a batch's place, which its caller fills without the queue's lock.
type reservation struct {
	start   int64
	copied  *[]byte // its encoded bytes, unless it is framed
	end     format.Position
	records int
	size    int64
	took    time.Duration // if it was timed
	filled  bool
	err     error
}

// parallelCommitter has large batches copied and fenced by several callers at once, and publishes them in order.
// A record's lag covers the reservations before it, so recovery takes one that was never filled for a torn write.
type parallelCommitter struct {
	*inlineCommitter
	mu *fairLock // the queue's, which guards all but the atomics

	issued    uint64 // the next ticket
	published uint64 // the index after the last record that has been, while there are reservations
	places    [maxCopiers]reservation
	moved     sync.Cond // retired has
	parked    int

	_          [64]byte      // waiters poll these
	retired    atomic.Uint64 // the tickets before it have been published, or have failed
	failedFrom atomic.Uint64 // the first that failed, plus one; 0 if none has
	away       atomic.Int32  // callers that have given up their processor
	_          [64]byte
}

func (c *parallelCommitter) busy() bool { return c.issued != c.retired.Load() }
func (c *parallelCommitter) full() bool { return c.issued-c.retired.Load() == maxCopiers }

// commit releases the lock, and returns the batch's last index once it and all before it are durable. With crowded,
// other appends are waiting.
func (c *parallelCommitter) commit(records [][]byte, size, limit int64, crowded bool) (last uint64, err error) {
	crowded = crowded || c.busy()
	if !c.busy() {
		c.published = c.encoder.Next.Index
	}
	ticket, first, own := c.issued, c.published, *c.encoder
	own.Index = nil
	frames, framed := c.frames(records, size, limit)
	var copied *[]byte
	if !framed {
		copied = copies.Get().(*[]byte)
		defer recycleCopy(copied)
	}
	c.encoder.Reserve(records, framed)
	end := c.encoder.Next
	c.places[ticket%maxCopiers] = reservation{start: own.Next.Offset, copied: copied, end: end, records: len(records), size: size}
	c.issued++
	c.mu.Unlock()

	c.fill(ticket, func() error {
		if framed {
			_, err := frames.Store(&own, first, records)
			return err
		}
		start := own.Next.Offset
		*copied = encodePadded(*copied, &own, first, records, size)
		return c.medium.Commit(*copied, start, end)
	})
	c.await(ticket + 1)
	if failed := c.failedFrom.Load(); failed != 0 && ticket+1 >= failed {
		return 0, c.Err()
	}
	// Writers that never block would keep every processor from the others, and from the making of the next segment.
	sliceOver := end.Logical%sliceBytes < uint64(size)
	if sliceOver && (crowded || c.away.Load() > 0) {
		c.away.Add(1)
		yield()
		c.away.Add(-1)
	}
	return end.Index - 1, nil
}

// copies holds the memory of batches that cannot be framed.
var copies = sync.Pool{New: func() any { return new([]byte) }}

func recycleCopy(copied *[]byte) {
	if cap(*copied) <= maxScratch {
		copies.Put(copied)
	}
}

// fill runs store, and then retires what it can, even if store panics.
func (c *parallelCommitter) fill(ticket uint64, store func() error) {
	var start time.Time
	var took time.Duration
	err, timed := errAbandoned, ticket%sampleEvery == 0
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		r := &c.places[ticket%maxCopiers]
		r.filled, r.err, r.took = true, err, took
		c.retire()
	}()
	if timed {
		start = time.Now()
	}
	err = store()
	if timed {
		took = time.Since(start)
	}
}

// retire publishes the reservations that no unfilled one precedes. Whoever fills the earliest does so for the others,
// which may have no processor.
func (c *parallelCommitter) retire() {
	from := c.retired.Load()
	ticket := from
	for ; ticket < c.issued && c.places[ticket%maxCopiers].filled; ticket++ {
		if c.failedFrom.Load() != 0 {
			continue
		}
		if err := c.fail(c.publish(&c.places[ticket%maxCopiers])); err != nil {
			c.failedFrom.Store(ticket + 1)
		}
	}
	if ticket == from {
		return
	}
	c.retired.Store(ticket)
	if c.parked > 0 {
		c.moved.Broadcast()
	}
}

func (c *parallelCommitter) publish(r *reservation) error {
	if r.err != nil {
		return r.err
	}
	if r.took > 0 {
		c.observe(r.size, r.took)
	}
	c.counts.add(1, r.records, r.size)
	if r.copied != nil {
		c.cache.AddCommit(*r.copied, r.start, r.end.Offset)
	}
	c.published = r.end.Index
	return c.space.publish(r.end)
}

// await returns once the tickets before the given one are retired. The caller does not hold the lock.
func (c *parallelCommitter) await(ticket uint64) {
	for range turnSpins {
		if c.retired.Load() >= ticket {
			return
		}
	}
	c.away.Add(1)
	defer c.away.Add(-1)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.parked++
	for c.retired.Load() < ticket {
		c.moved.Wait()
	}
	c.parked--
}

// awaitPlace releases the lock until the earliest reservation is retired.
func (c *parallelCommitter) awaitPlace() {
	next := c.retired.Load() + 1
	c.mu.Unlock()
	defer c.mu.Lock()
	c.await(next)
}
