package writer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"sync"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/reader"
	"github.com/pmemkit/pmem/wal/internal/segment"
)

// minLoose is how many acknowledgements may wait to be merged, at least.
const minLoose = 64

// Consumer is a named reader of a log. It is safe for concurrent use.
type Consumer struct {
	writer *Writer
	name   string

	mu       sync.Mutex
	state    format.Consumer
	loose    []format.Range  // acknowledged out of order, and not yet in state
	ahead    map[uint64]bool // those of loose that Follow has yet to come to
	voidFrom uint64          // acknowledgements from here on are of records from before a cut or a Seek
	ended    error

	following bool
	delivery  uint64             // the next index that Follow would deliver
	wentBack  bool               // the log or the consumer has gone back below that
	interrupt context.CancelFunc // ends Follow's current iteration
}

func newConsumer(w *Writer, state format.Consumer) *Consumer {
	return &Consumer{writer: w, name: state.Name, state: state, voidFrom: math.MaxUint64, interrupt: func() {}}
}

// Ack acknowledges all of the indexes, or none.
func (c *Consumer) Ack(indexes []uint64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := cmp.Or(c.ended, c.writer.Err()); err != nil {
		return err
	}
	for _, index := range indexes {
		if err := c.check(index); err != nil {
			return err
		}
	}
	for _, index := range indexes {
		switch {
		case index == c.state.Next && len(c.state.Acked) == 0:
			c.state.Next++
		case index >= c.state.Next:
			c.addLoose(index)
		}
	}
	if len(c.loose) > max(minLoose, len(c.state.Acked)) {
		c.merge()
	}
	c.writer.consumers.changed()
	return nil
}

func (c *Consumer) addLoose(index uint64) {
	c.loose = append(c.loose, format.Range{First: index, Next: index + 1})
	if c.following && index >= c.delivery {
		if c.ahead == nil {
			c.ahead = map[uint64]bool{}
		}
		c.ahead[index] = true
	}
}

func (c *Consumer) check(index uint64) error {
	if index != 0 && index < min(c.delivery, c.voidFrom) {
		return nil // which spares a look at the log's end, whose cache line is the writer's
	}
	var err error
	if first, next := c.writer.Catalog.View().Bounds(); index == 0 || index >= next {
		err = segment.Outside(index, first, next)
	}
	if index < c.voidFrom {
		return err
	}
	return errors.Join(
		fmt.Errorf("%w: record %d has not been delivered since a cut or a Seek", reader.ErrTruncated, index), err)
}

// merge costs as much as there are runs, so acknowledgements wait until there are as many of them.
func (c *Consumer) merge() {
	if len(c.loose) > 0 {
		slices.SortFunc(c.loose, func(a, b format.Range) int { return cmp.Compare(a.First, b.First) })
		c.state.Ack(c.loose)
		c.loose, c.ahead = c.loose[:0], nil
	}
}

// cut follows a log that gives out the indexes from next on again.
func (c *Consumer) cut(next uint64) {
	c.state.Cut(next)
	c.voidFrom, c.wentBack = min(c.voidFrom, next), c.wentBack || next < c.delivery
	c.delivery = min(c.delivery, next)
	c.interrupt()
}

func (c *Consumer) reset(first, end, next uint64) {
	c.wentBack = c.wentBack || c.delivery > first
	c.state.Reset(end, next)
	c.cut(next)
	c.voidFrom = next
	c.writer.consumers.changed()
}

func (c *Consumer) end(why error) {
	c.ended = why
	c.interrupt()
}

// Store stores what has been acknowledged.
func (c *Consumer) Store() error { return cmp.Or(c.err(), c.writer.SyncAcks()) }

func (c *Consumer) err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ended
}

// Seek durably makes index the next to be delivered.
func (c *Consumer) Seek(index uint64) error {
	w := c.writer
	return w.swept(w.afterAppends(func(durable format.Position) error {
		if err := c.err(); err != nil {
			return err
		}
		if first := w.Catalog.View().State.First.Index; index < first || index > durable.Index {
			return segment.Outside(index, first, durable.Index)
		}
		c.mu.Lock()
		c.loose, c.ahead = nil, nil
		c.state.Next, c.state.Acked, c.wentBack = index, nil, true
		c.cut(index)
		c.voidFrom = index
		c.mu.Unlock()
		return w.storeAcks(durable)
	}))
}

// Follow lends yield the records that are not acknowledged, and waits for more.
func (c *Consumer) Follow(ctx context.Context, r *reader.Reader, yield func(uint64, []byte) bool) error {
	if err := c.begin(); err != nil {
		return err
	}
	defer c.finish()
	for {
		round, from, err := c.resume(ctx)
		if err != nil {
			return err
		}
		more := true
		err = r.Iterate(round, from, true, func(index uint64, data []byte) bool {
			deliver, goOn := c.take(round, index)
			more = !deliver || yield(index, data)
			return more && goOn
		})
		var gap *segment.Gap
		switch {
		case !more:
			return nil
		case errors.As(err, &gap):
			c.pass(round, format.Range(*gap))
		case err != nil && round.Err() == nil && !errors.Is(err, segment.ErrNotFound): // which is a front that moved
			return err
		}
	}
}

func (c *Consumer) begin() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.following {
		return fmt.Errorf("%w: consumer %q is already being followed; share that loop's records, or use another name",
			fs.ErrInvalid, c.name)
	}
	c.merge()
	c.following, c.delivery, c.wentBack = true, c.state.Next, false
	return nil
}

func (c *Consumer) finish() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.following = false
	c.interrupt()
}

// resume returns where to iterate from, and a context that ends if that stops being true.
func (c *Consumer) resume(ctx context.Context) (round context.Context, from uint64, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := cmp.Or(c.ended, ctx.Err()); err != nil {
		return nil, 0, err
	}
	if c.wentBack {
		return nil, 0, fmt.Errorf("%w: consumer %q has been moved to %d", reader.ErrTruncated, c.name, c.state.Next)
	}
	c.interrupt()
	round, c.interrupt = context.WithCancel(ctx)
	c.delivery = c.state.Unacked(c.delivery)
	return round, c.delivery, nil
}

// take decides on the record that the iteration has come to. A long run that is acknowledged is not worth reading.
func (c *Consumer) take(round context.Context, index uint64) (deliver, goOn bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if round.Err() != nil {
		return false, false
	}
	next := c.state.Unacked(index)
	c.delivery, c.voidFrom = index+1, max(c.voidFrom, index+1)
	return next == index && !c.ahead[index], next-index < minLoose
}

func (c *Consumer) pass(round context.Context, gap format.Range) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if round.Err() == nil {
		c.merge()
		c.state.Pass(format.Range{First: c.delivery, Next: gap.Next})
		c.delivery = gap.Next
		c.writer.consumers.changed()
	}
}
