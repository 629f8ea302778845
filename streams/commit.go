package streams

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/pmemkit/pmem/internal/streams/format"
	"github.com/pmemkit/pmem/wal"
)

// largestExcused is the size of the largest batch that may add data to a full set.
const largestExcused = 4 << 10

// pending is a batch on its way to being durable.
type pending struct {
	format.Header
	records [][]byte // a place for the header, and the data
	values  [][]byte // copies of those of its SetMeta steps
	size    int64    // in the log
	grows   bool     // it adds a caller's data, and so may not use the reserves
	excused bool     // it drops more than it adds, and so does not count as growing
	last    uint64   // the stream index of the last record appended
}

// Commit makes all of a batch's changes or none, durably, with one barrier that it shares with other
// callers. It does not change b. A batch takes up to 1.5 GiB.
//
// At MaxSize or on a full disk it reclaims space, and is wal.ErrFull only if that makes no room.
// A batch that only drops records or keys always has room, as has one of up to 4 KiB that drops more than it adds.
func (s *Set) Commit(b *Batch) error {
	var steps []request
	if b != nil {
		steps = b.steps
	}
	_, err := s.commit(steps)
	return err
}

func (s *Set) commit(requests []request) (last uint64, err error) {
	for i := range requests {
		if err := requests[i].check(s.options.MaxRecordSize); err != nil {
			return 0, s.wrap("commit to", err)
		}
	}
	s.cleaner.yield()
	c := &call{requests: requests}
	if s.submit(c); errors.Is(c.err, wal.ErrFull) {
		p, try := &c.pending, func() error {
			s.order.Lock()
			defer s.order.Unlock()
			s.orderCall(c)
			return c.err
		}
		if c.err = s.makeRoom(p, try); errors.Is(c.err, wal.ErrFull) && p.grows && s.shrinks(p) {
			p.excused = true
			c.err = s.makeRoom(p, try)
		}
	}
	// A refusal may rest on batches that are not yet durable. Once they are, the caller can see why. If they fail, that is the cause.
	if !c.awaited {
		c.err = cmp.Or(s.await(c.through), c.err)
	}
	if c.err != nil {
		return 0, s.wrap("commit to", c.err)
	}
	return c.last, nil
}

// orderCall checks a caller's batch against all the earlier ones, and queues it. The caller holds s.order.
func (s *Set) orderCall(c *call) {
	switch c.through, c.awaited = 0, false; {
	case s.closed.Load():
		c.err = wal.ErrClosed
	case s.options.ReadOnly:
		c.err = wal.ErrReadOnly
	default:
		if c.err = s.resolve(&c.pending, c.requests); c.err == nil && len(c.Steps) > 0 {
			c.err = s.queue(&c.pending)
		}
		c.through = s.next - 1
	}
}

// resolve fills p with the steps that change something.
func (s *Set) resolve(p *pending, requests []request) error {
	*p = pending{Header: format.Header{Steps: make([]format.Step, 0, len(requests))}, records: make([][]byte, 1, 1+len(requests)), excused: p.excused}
	changed := map[string]bounds{}
	for i := range requests {
		r := &requests[i]
		b, ok := changed[r.stream]
		if !ok {
			b = s.orderedBounds(r.stream)
		}
		step := format.Step{Kind: r.kind, Stream: r.stream, Key: r.key, Index: r.index, Sizes: make([]uint32, len(r.records))}
		if r.kind == format.Append && !r.expects {
			step.Index = b.next
		}
		b, changes, err := b.after(&step)
		if err != nil {
			return fmt.Errorf("stream %q: %w", r.stream, err)
		}
		if changed[r.stream], p.last = b, b.next-1; !changes {
			continue
		}
		for j, data := range r.records {
			step.Sizes[j], p.records, p.grows = uint32(len(data)), append(p.records, data), !p.excused
		}
		if p.Steps = append(p.Steps, step); r.kind == format.SetMeta {
			p.values = append(p.values, bytes.Clone(r.records[0]))
		}
	}
	return nil
}

// shrinks reports whether p is small and drops more than it adds, like a truncation with a note of it in the meta.
func (s *Set) shrinks(p *pending) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	var growth int64
	for i := range p.Steps {
		step := &p.Steps[i]
		for _, size := range step.Sizes {
			growth += recordSize(size)
		}
		growth -= s.index.streams[step.Stream].droppedBy(step)
	}
	return growth < 0 && p.size <= largestExcused
}

func (s *Set) orderedBounds(name string) bounds {
	s.mu.Lock()
	defer s.mu.Unlock()
	if st := s.index.streams[name]; st != nil {
		return st.ordered
	}
	return unwritten
}

// queue gives p its place in the log. The caller holds s.order.
func (s *Set) queue(p *pending) error {
	p.At, p.Records, p.size = s.next, uint64(len(p.records)-1), 0
	p.records[0] = p.Encode(s.header[:0])
	if cap(p.records[0]) <= largestPiece {
		s.header = p.records[0]
	}
	for _, data := range p.records {
		p.size += recordSize(len(data))
	}
	if p.grows {
		if err := s.checkRoom(p.size); err != nil {
			return err
		}
	}
	last, err := s.log.AppendAsync(p.records...)
	if err != nil {
		return s.noteFailure(err)
	}
	s.next, p.records = last+1, nil
	s.logBytes.Add(p.size)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inFlight = append(s.inFlight, p)
	for i := range p.Steps {
		s.index.order(&p.Steps[i])
	}
	return nil
}

// await returns once the batches up to the given log index are durable, and readers see them.
func (s *Set) await(through uint64) error {
	err := s.log.WaitDurable(context.Background(), through)
	s.mu.Lock()
	applied := through < s.index.next // by Close, if the log is closed
	for err == nil && through >= s.index.next {
		p := s.inFlight[0]
		s.inFlight[0], s.inFlight = nil, s.inFlight[1:]
		s.index.apply(&p.Header, p.values)
		s.cleaner.sinceCheckpoint += p.size
	}
	s.wakeCleaner()
	if s.mu.Unlock(); applied {
		return nil
	}
	return s.noteFailure(err)
}

// noteFailure tells followers of an error that ends the log's changes.
func (s *Set) noteFailure(err error) error {
	if errors.Is(err, wal.ErrFailed) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.failure = err
		s.index.wakeAll()
	}
	return err
}

// recordSize returns what a record counts as in the log's LiveBytes.
func recordSize[N int | uint32](length N) int64 { return (32 + int64(length) + 7) &^ 7 }
