package wal

import (
	"context"
	"iter"

	"github.com/pmemkit/pmem/wal/internal/writer"
)

// Consumer is a named reader whose place the log keeps. Each record is delivered to it at least once: what it has not
// acknowledged when its process ends is delivered again. It is safe for concurrent use.
type Consumer struct {
	log   *Log
	inner *writer.Consumer
}

// Consumer returns the consumer with the given name, of 1 to 255 bytes. A new one starts at the first index, durably.
// A log has up to MaxConsumers. Adding one takes 10 KiB of disk, and so can be ErrFull.
//
// TruncateFront does not pass a consumer, but MaxAge, DropOldest, gaps and Reset do, which its Lost counts. Whatever
// gives indexes out again moves it back.
func (l *Log) Consumer(name string) (*Consumer, error) {
	c := &Consumer{log: l}
	err := l.change("open a consumer of", func(w *writer.Writer) (err error) {
		c.inner, err = w.Consumer(name)
		return err
	})
	if err != nil {
		return nil, err
	}
	return c, nil
}

// RemoveConsumer durably forgets a consumer, whose calls are ErrNotFound from then on. So is an unknown name.
func (l *Log) RemoveConsumer(name string) error {
	return l.change("remove a consumer of", func(w *writer.Writer) error { return w.RemoveConsumer(name) })
}

// Follow yields the records that c has not acknowledged, in order, and then waits for more. The caller may keep their
// Data. It ends with the error of ctx, with ErrClosed, ErrFailed or ErrCorrupt, or with ErrTruncated after a Seek, or
// a cut of records that it has delivered. A second Follow meanwhile is fs.ErrInvalid.
func (c *Consumer) Follow(ctx context.Context) iter.Seq2[Record, error] {
	return keepable(c.log.iterate(ctx, func(deliver func(uint64, []byte) bool) error {
		return c.inner.Follow(ctx, &c.log.reader, deliver)
	}))
}

// Ack acknowledges records, in any order and from any goroutine, and does no I/O. That is durable at Sync, at Close,
// or within a second. Up to 256 runs above the first unacknowledged record outlast the Log, and others are delivered
// again.
//
// An index that the log has not reached is ErrNotFound. After a cut or a Seek, one from that point on is ErrTruncated
// until Follow has delivered it again. With an error, none is acknowledged.
func (c *Consumer) Ack(indexes ...uint64) error {
	return c.log.wrap("acknowledge in", c.inner.Ack(indexes))
}

// Sync makes the acknowledgements so far durable. It works on a full disk.
func (c *Consumer) Sync() error { return c.log.wrap("sync a consumer of", c.inner.Store()) }

// Seek durably makes index the next to be delivered, and ends a running Follow. All before it counts as acknowledged,
// and nothing after it. An index outside Bounds is ErrNotFound.
func (c *Consumer) Seek(index uint64) error { return c.log.wrap("seek in", c.inner.Seek(index)) }

// ConsumerStats describes a consumer. A read-only Log has it as it was last stored.
type ConsumerStats struct {
	Name string
	// Next is the first index that it has not acknowledged, and Pending how many of the log's it has not.
	Next, Pending uint64
	// Lost counts the indexes that were dropped, or were a gap, before it acknowledged them.
	Lost uint64
}
