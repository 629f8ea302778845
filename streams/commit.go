package streams

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/pmemkit/pmem/internal/streams/format"
	"github.com/pmemkit/pmem/wal"
)

// pending is a batch on its way to being durable.
type pending struct {
	format.Header
	records [][]byte // a place for the header, and the data
	values  [][]byte // copies of those of its SetMeta steps
	streams []*state // of each step, once it is queued
	size    int64    // in the log
	growth  usage    // the most that it adds
	claim   claim
}

// call is a caller's batch, and how it has fared.
type call struct {
	pending
	requests []request
	ctx      context.Context // nil unless the caller may give up
	replaces bool            // it is known to add no more than it drops
	heads    bool            // it is the first of those that wait for room
	forced   bool            // it only drops, and no room can be made for it

	last    uint64 // the stream index of the last record appended
	through uint64 // the log index to wait for
	awaited bool   // another has waited for it, with success
	err     error

	// The usual batch is one step with one record, and takes no other allocation.
	request [1]request
	room    draftRoom
	stream  [1]*state
}

var calls = sync.Pool{New: func() any { return new(call) }}

// Commit makes all of a batch's changes or none, durably, with one barrier that it shares with other
// callers. It does not change b. A batch takes up to 1.5 GiB, and one that changes nothing writes nothing.
//
// At MaxSize or on a full disk it reclaims space, and is wal.ErrFull only if that makes no room. A batch that only
// drops records, keys or streams always has room. So has a small one that adds no more than it drops.
func (s *Set) Commit(b *Batch) error {
	_, err := s.commit(b)
	return err
}

func (s *Set) commit(b *Batch) (last uint64, err error) {
	requests, err := s.checkBatch(b)
	if err != nil {
		return 0, s.wrap("commit to", err)
	}
	s.cleaner.yield()
	c := calls.Get().(*call)
	c.requests, c.streams = append(c.request[:0], requests...), c.stream[:0]
	s.submit(c)
	if errors.Is(c.err, wal.ErrFull) {
		s.makeRoom(c)
	}
	if err := s.conclude(c); err != nil {
		return 0, err
	}
	// Its batch has been applied, so nothing refers to it.
	last, *c = c.last, call{}
	calls.Put(c)
	return last, nil
}

// conclude waits for a call that has been ordered or refused. A refusal may rest on batches that are not yet durable.
// Once they are, the caller can see why. If they fail, that is the cause.
func (s *Set) conclude(c *call) error {
	if c.awaited {
		return s.wrap("commit to", c.err)
	}
	return s.wrap("commit to", cmp.Or(s.await(c.through), c.err))
}

// submit orders c, alone or in a group. The leader does the work of all, so that the others sleep only once, and the
// index stays in one core's cache.
func (s *Set) submit(c *call) {
	if !s.order.TryLock() {
		s.order.Do(c, s.orderGroup, s.awaitGroup)
		return
	}
	defer s.order.Unlock()
	s.orderCall(c)
}

func (s *Set) orderGroup(calls []*call) {
	for _, c := range calls {
		s.orderCall(c)
	}
}

func (s *Set) awaitGroup(calls []*call) {
	var through uint64
	for _, c := range calls {
		through = max(through, c.through)
	}
	// After a failure each caller finds out for itself, as the earlier batches may be durable.
	awaited := s.await(through) == nil
	for _, c := range calls {
		c.awaited = awaited
	}
}

// try is orderCall that takes the lock.
func (s *Set) try(c *call) {
	s.order.Lock()
	defer s.order.Unlock()
	s.orderCall(c)
}

// orderCall checks a caller's batch against all the earlier ones, and queues it. The caller holds s.order.
func (s *Set) orderCall(c *call) {
	c.through, c.awaited = 0, false
	c.err = s.writable()
	if c.err != nil {
		return
	}
	if c.ctx != nil && c.ctx.Err() != nil {
		c.err = c.ctx.Err()
		return
	}
	c.err = s.admit(c)
	c.through = s.next - 1
}

func (s *Set) writable() error {
	switch {
	case s.closed.Load():
		return wal.ErrClosed
	case s.options.ReadOnly:
		return wal.ErrReadOnly
	}
	return nil
}

func (s *Set) admit(c *call) error {
	d, last, err := s.resolve(c.requests, &c.room)
	if err != nil {
		return err
	}
	c.last, c.claim = last, c.claimFor(&d)
	d = s.afterDeferred(d)
	if len(d.steps) == 0 {
		s.leases.endDeleted(c.requests)
		return nil
	}
	c.Steps, c.records, c.growth = d.steps, d.records, d.growth
	s.encode(&c.pending)
	if err := s.checkRoom(c); err != nil {
		return err
	}
	if err := s.queue(&c.pending); err != nil {
		return err
	}
	s.deferred = deferred{}
	s.leases.endDeleted(c.requests)
	return nil
}

// encode gives p the header for the next place in the log. The caller holds s.order until p is queued.
func (s *Set) encode(p *pending) {
	p.At, p.Records, p.size = s.next, uint64(len(p.records)-1), 0
	p.records[0] = p.Encode(s.header[:0])
	if cap(p.records[0]) <= largestPiece {
		s.header = p.records[0]
	}
	for _, data := range p.records {
		p.size += recordSize(len(data))
	}
}

// queue gives p, which has just been encoded, to the log.
func (s *Set) queue(p *pending) error {
	last, err := s.log.AppendAsync(p.records...)
	if err != nil {
		return s.noteFailure(err)
	}
	p.keepValues()
	s.next, p.records = last+1, nil
	s.logBytes.Add(p.size)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inFlight = append(s.inFlight, p)
	s.promised.add(p.growth, +1)
	for i := range p.Steps {
		p.streams = append(p.streams, s.index.order(&p.Steps[i]))
	}
	return nil
}

func (p *pending) keepValues() {
	data := p.records[1:]
	for i := range p.Steps {
		if p.Steps[i].Kind == format.SetMeta {
			p.values = append(p.values, append([]byte{}, data[0]...))
		}
		data = data[p.Steps[i].Records():]
	}
}

// await returns once the batches up to the given log index are durable, and readers see them.
func (s *Set) await(through uint64) error {
	err := s.log.WaitDurable(context.Background(), through)
	s.mu.Lock()
	applied := through < s.index.next // by Close, if the log is closed
	for err == nil && through >= s.index.next {
		s.applyOldest()
	}
	s.wakeCleaner()
	s.mu.Unlock()
	if applied {
		return nil
	}
	return s.noteFailure(err)
}

// awaitAll is await for every batch that has been queued.
func (s *Set) awaitAll() error {
	s.order.Lock()
	last := s.next - 1
	s.order.Unlock()
	return s.await(last)
}

// applyOldest shows the first batch in flight, which is durable. The caller holds s.mu.
func (s *Set) applyOldest() {
	p, live := s.inFlight[0], s.index.usage.live
	s.inFlight[0], s.inFlight = nil, s.inFlight[1:]
	s.index.apply(p)
	s.promised.add(p.growth, -1)
	s.cleaner.sinceCheckpoint += p.size
	if p.claim != cleaning {
		s.cleaner.changedBytes += p.size + max(0, live-s.index.usage.live)
		s.waiters.wake()
	}
}

// noteFailure tells followers of an error that ends the log's changes.
func (s *Set) noteFailure(err error) error {
	if errors.Is(err, wal.ErrFailed) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.failure = err
		s.index.wakeAll()
		s.waiters.wake()
	}
	return err
}
