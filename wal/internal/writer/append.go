package writer

import (
	"context"
	"errors"
	"fmt"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/segment"
)

// The errors of an append. Package wal documents them.
var (
	ErrTooLarge = errors.New("too large")
	ErrFull     = errors.New("log is full")
)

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

// Append orders one or more records after all earlier ones and returns the index of the last.
// If ctx ends after that, it returns the index with the context's error.
func (q *queue) Append(ctx context.Context, records [][]byte, mode Mode) (last uint64, err error) {
	size, err := q.measure(records)
	if err != nil {
		return 0, err
	}

	// Room is found before indexes are given out, so a batch is refused whole or not at all.
	large := size <= q.maxInline && q.inline.large(size)
	if large {
		q.mu.Lock() // it is held too briefly for time slices
	} else {
		q.mu.lockForAppend(&q.inline.counts)
	}
	if !q.admissible(len(records), size) {
		if err := q.admit(ctx, len(records), size, mode); err != nil {
			q.mu.Unlock()
			return 0, err
		}
	}

	if !q.clock.fresh.Load() {
		q.order.Stamp = max(q.order.Stamp, q.clock.stamp()) // a clock that steps back reorders nothing
		q.retention.watchAge()
	}

	// On pmem a large batch only takes its place under the lock, and is copied beside others.
	// A small one does so only if it would otherwise pass one.
	if large || q.parallel.busy() {
		return q.parallel.commit(records, size, q.limit, q.waiters.head != nil)
	}

	// Or else the caller commits by itself: its time under the lock costs less than a hand-over.
	if size <= q.maxInline {
		last, err = q.inline.commit(records, size, q.limit)
		q.mu.Unlock()
		return last, err
	}

	// Elsewhere the batch joins a group, whose leader writes and syncs for all.
	g, leads := q.groups.join(records, size, mode)
	last = q.order.Next.Index - 1
	if q.maxInline > 0 {
		q.revoked = true // an inline commit must not pass this one
	}
	q.mu.Unlock()
	return q.groups.await(ctx, g, leads, mode, last)
}

func (q *queue) measure(records [][]byte) (size int64, err error) {
	for _, data := range records {
		if len(data) > q.maxRecordSize {
			return 0, q.tooLarge("a record", int64(len(data)), "MaxRecordSize", int64(q.maxRecordSize))
		}
		size += format.RecordSize(len(data))
	}
	if size > format.MaxBatchSize {
		return 0, q.tooLarge("a batch", size, "the limit for one batch", format.MaxBatchSize)
	}
	if limit := q.retention.MaxSize; limit > 0 && size > limit {
		return 0, q.tooLarge("a batch", size, "MaxSize", limit)
	}
	if q.roomFor(size) > q.retention.maxBatch {
		return 0, q.tooLarge("a batch", size, "the most that MaxDiskSize has room for", q.retention.maxBatch)
	}
	return size, nil
}

func (q *queue) tooLarge(what string, size int64, name string, limit int64) error {
	if err := q.Err(); err != nil {
		return err
	}
	return fmt.Errorf("%s of %d bytes is %w: %s is %d", what, size, ErrTooLarge, name, limit)
}

// WaitDurable waits until the record with the given index is durable.
func (q *queue) WaitDurable(ctx context.Context, index uint64) error {
	q.groups.awaitQueued(ctx, index)
	for {
		// The end is read last, so that a commit cannot slip between these.
		version, pending, err := q.catalog.Changed.Version(), q.groups.has(index), q.Err()
		first, next := q.catalog.View().Bounds()
		switch {
		case index < next:
			return nil
		case err != nil:
			return err
		case !pending:
			return segment.Outside(index, first, next)
		case ctx.Err() != nil:
			return ctx.Err()
		}
		q.catalog.Changed.Wait(ctx, version, index)
	}
}
