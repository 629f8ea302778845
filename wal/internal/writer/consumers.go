package writer

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/segment"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// ErrUnconsumed reports a truncation that would pass a consumer.
var ErrUnconsumed = errors.New("records are not yet consumed")

const (
	// ackDelay is how long acknowledgements wait to be stored together.
	ackDelay = 500 * time.Millisecond
	// awaitedAckDelay is that while an append waits for them to make room.
	awaitedAckDelay = time.Millisecond
)

// consumerSet is a log's consumers. Only the holder of changeMu stores them, or changes the list.
type consumerSet struct {
	list    atomic.Pointer[[]*Consumer] // in the order of their names
	awaited atomic.Bool                 // an append has found no room since the last acknowledgement
	storing alarm
}

func (s *consumerSet) all() []*Consumer { return *s.list.Load() }

// each runs change on every consumer, with its lock held and its acknowledgements merged.
func (s *consumerSet) each(change func(*Consumer)) {
	for _, c := range s.all() {
		c.mu.Lock()
		c.merge()
		change(c)
		c.mu.Unlock()
	}
}

// from moves the consumers up to the log's first index, and returns them as they then are.
func (s *consumerSet) from(first uint64) (states []format.Consumer) {
	s.each(func(c *Consumer) {
		c.state.Pass(format.Range{Next: first})
		states = append(states, c.state)
	})
	return states
}

// slowest returns the consumer that is furthest behind. With none, next is the highest index.
func (s *consumerSet) slowest() (name string, next uint64) {
	next = math.MaxUint64
	s.each(func(c *Consumer) {
		if c.state.Next < next {
			name, next = c.state.Name, c.state.Next
		}
	})
	return name, next
}

// changed has the consumers stored soon.
func (s *consumerSet) changed() {
	if s.awaited.Load() && s.awaited.CompareAndSwap(true, false) {
		s.storing.reset(awaitedAckDelay)
	} else {
		s.storing.set(ackDelay)
	}
}

func (w *Writer) loadConsumers() {
	var list []*Consumer
	for _, state := range w.Control.State().Consumers {
		list = append(list, newConsumer(w, state))
	}
	w.consumers.list.Store(&list)
	w.consumers.storing.ring = func() { _ = w.SyncAcks() } // a failure ends the log, so the next call hears of it
	if len(list) > 0 && w.retention.DropConsumed {
		w.consumers.changed()
	}
}

// Consumers returns the consumers as they are now.
func (w *Writer) Consumers() []format.Consumer { return w.consumers.from(0) }

// SyncAcks stores what has been acknowledged.
func (w *Writer) SyncAcks() error {
	return w.swept(w.afterAppends(w.storeAcks))
}

// storeAcks makes one update of the control file, if any is needed, which with DropConsumed also truncates the log.
func (w *Writer) storeAcks(durable format.Position) error {
	v := w.Catalog.View()
	_, next := w.consumers.slowest()
	first := min(next, durable.Index)
	if w.retention.DropConsumed && next != math.MaxUint64 && first > v.State.First.Index {
		at, err := w.positionOf(v, first, durable)
		if err == nil {
			return w.startAt(v, at, durable)
		}
		// A record that cannot be read stays for now, which must not cost the acknowledgements.
	}
	return w.storeConsumers(w.Consumers(), durable)
}

func (w *Writer) storeConsumers(states []format.Consumer, durable format.Position) error {
	if slices.EqualFunc(states, w.Control.State().Consumers, func(a, b format.Consumer) bool {
		return a.Name == b.Name && a.Next == b.Next && a.Lost == b.Lost && slices.Equal(a.Acked, b.Acked)
	}) {
		return nil
	}
	return w.fail(w.segments.Update(durable, func(state *format.Control) {
		state.Consumers, state.Backup = states, format.NoBackup
	}))
}

func (s *consumerSet) find(name string) (int, bool) {
	return slices.BinarySearchFunc(s.all(), name, func(c *Consumer, name string) int { return cmp.Compare(c.name, name) })
}

// Consumer returns the one with the given name, and first adds it if it is new.
func (w *Writer) Consumer(name string) (c *Consumer, err error) {
	if name == "" || len(name) > format.MaxConsumerName {
		return nil, fmt.Errorf("%w: a consumer's name has 1 to %d bytes, not %d",
			fs.ErrInvalid, format.MaxConsumerName, len(name))
	}
	err = w.afterAppends(func(durable format.Position) error {
		at, found := w.consumers.find(name)
		if found {
			c = w.consumers.all()[at]
			return nil
		}
		state := *w.Control.State()
		c = newConsumer(w, format.Consumer{Name: name, Next: state.First.Index})
		state.Consumers = slices.Insert(w.Consumers(), at, c.state)
		if err := w.reserveConsumers(&state); err != nil {
			return err
		}
		if err := w.storeConsumers(state.Consumers, durable); err != nil {
			return err
		}
		list := slices.Insert(slices.Clone(w.consumers.all()), at, c)
		w.consumers.list.Store(&list)
		return nil
	})
	return c, err
}

// reserveConsumers claims all the room that state can come to need, so that acknowledging needs none.
func (w *Writer) reserveConsumers(state *format.Control) error {
	if len(state.Consumers) > format.MaxConsumers {
		return fmt.Errorf("the number of consumers is %w: a log has at most %d", ErrTooLarge, format.MaxConsumers)
	}
	if policy := w.retention; policy.MaxDiskSize > 0 && int64(2*state.Room()+controlGrowth) > policy.MaxDiskSize/8 {
		return fmt.Errorf("%w: a MaxDiskSize of %d has no room for another consumer", ErrFull, policy.MaxDiskSize)
	}
	err := w.Control.Reserve(state)
	if vfs.IsFull(err) && w.Control.Err() == nil {
		return fmt.Errorf("%w: %w", ErrFull, err)
	}
	return w.fail(err)
}

// RemoveConsumer forgets a consumer, and ends its calls.
func (w *Writer) RemoveConsumer(name string) error {
	return w.afterAppends(func(durable format.Position) error {
		at, found := w.consumers.find(name)
		if !found {
			return noConsumer(name)
		}
		if err := w.storeConsumers(slices.Delete(w.Consumers(), at, at+1), durable); err != nil {
			return err
		}
		c, list := w.consumers.all()[at], slices.Delete(slices.Clone(w.consumers.all()), at, at+1)
		w.consumers.list.Store(&list)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.end(noConsumer(name))
		w.consumers.changed() // the others may have consumed more
		return nil
	})
}

type noConsumer string

func (name noConsumer) Error() string { return fmt.Sprintf("there is no consumer %q", string(name)) }
func (noConsumer) Unwrap() error      { return segment.ErrNotFound }

// closeConsumers stores the last acknowledgements.
func (w *Writer) closeConsumers() {
	w.consumers.storing.stop()
	w.consumers.each(func(c *Consumer) { c.end(store.ErrClosed) })
	if len(w.consumers.all()) == 0 {
		return
	}
	if durable, err := w.Flush(); err == nil {
		_ = w.storeAcks(durable) // Close reports the failure
	}
}
