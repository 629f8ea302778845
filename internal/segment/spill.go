package segment

import (
	"errors"
	"sync"
	"time"

	"github.com/pmemkit/pmem/internal/fileio"
	"github.com/pmemkit/pmem/internal/format"
	"github.com/pmemkit/pmem/internal/mapping"
	"github.com/pmemkit/pmem/internal/ring"
)

const (
	// maxSpill is the most that is gathered for one write to a segment.
	maxSpill = 4 << 20
	// linger is the longest that records wait in the ring for company.
	linger = 50 * time.Millisecond
)

// spiller commits to a ring, and moves what is there to the tail in the background.
type spiller struct {
	ring   *ring.Ring
	inline bool // the ring is on pmem
	worker sync.WaitGroup

	writing, staged []byte // the worker's

	mu      sync.Mutex
	changed sync.Cond
	tail    *fileio.File
	epoch   uint64
	head    format.Position // the segments are durable up to here
	end     format.Position // and the ring up to here
	wanted  format.Position // someone is waiting for head to get here
	since   time.Time       // about when the oldest record in the ring was committed
	timer   *time.Timer
	err     error
	stopped bool
}

func newSpiller(r *ring.Ring, at format.Hint) *spiller {
	s := &spiller{ring: r, inline: r.Medium() != mapping.File, epoch: at.Epoch, head: at.Durable, end: at.Durable}
	s.changed.L = &s.mu
	s.timer = time.AfterFunc(linger, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.want(s.end)
	})
	s.worker.Go(s.work)
	return s
}

func (s *spiller) ripe() bool {
	return s.end.Offset-s.head.Offset >= min(s.ring.Capacity()/4, maxSpill)
}

func (s *spiller) want(p format.Position) {
	if s.wanted.Before(p) {
		s.wanted = p
		s.changed.Broadcast()
	}
}

func (s *spiller) work() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for !s.stopped && s.err == nil {
		if s.head == s.end || !s.ripe() && !s.head.Before(s.wanted) {
			s.changed.Wait()
			continue
		}
		tail, from, to, start := s.tail, s.head.Offset, format.Hint{Durable: s.end, Epoch: s.epoch}, time.Now()
		s.mu.Unlock()
		err := s.move(tail, from, to)
		s.mu.Lock()
		if s.err = err; err == nil {
			s.head, s.since = to.Durable, start
			s.timer.Reset(linger)
		}
		s.changed.Broadcast()
	}
}

// move copies each piece out of the ring while the one before it is being written. The first is
// small, as the device waits for it.
func (s *spiller) move(tail *fileio.File, from int64, to format.Hint) error {
	end := to.Durable.Offset
	stop := min(from+maxSpill/4, end)
	err := s.stage(&s.writing, from, stop)
	for err == nil && from < end {
		next := min(stop+maxSpill-int64(fileio.Lead(stop)), end)
		var staging sync.WaitGroup
		var stageErr error
		if stop < end {
			staging.Go(func() { stageErr = s.stage(&s.staged, stop, next) })
		}
		err = tail.WriteTailIn(s.writing, from)
		staging.Wait()
		if err = errors.Join(err, stageErr); stop < end {
			s.writing, s.staged = s.staged, s.writing
		}
		from, stop = stop, next
	}
	if err != nil {
		return err
	}
	return s.settle(tail, to)
}

func (s *spiller) stage(buf *[]byte, from, to int64) error {
	lead := fileio.Lead(from)
	n := lead + int(to-from)
	if cap(*buf) < n {
		*buf = fileio.NewBuffer(n)
	}
	*buf = (*buf)[:n]
	return s.ring.ReadAt((*buf)[lead:], from)
}

// settle syncs the segment and then persists the head, and only after both is ring space free.
func (s *spiller) settle(tail *fileio.File, head format.Hint) error {
	if err := tail.Sync(); err != nil {
		return err
	}
	return s.ring.SetHead(head)
}

func (s *spiller) bypasses(size int64) bool { return size > s.ring.Capacity()/2 }

// room waits until a commit of size bytes can be made, and returns the offset that commits may reach.
func (s *spiller) room(size int64) (limit int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.err == nil && s.head != s.end && (s.bypasses(size) || s.end.Offset+size > s.head.Offset+s.ring.Capacity()) {
		s.want(s.end)
		s.changed.Wait()
	}
	return max(s.head.Offset+s.ring.Capacity(), s.end.Offset+size), s.err
}

// commit makes p, which ends at end, durable.
func (s *spiller) commit(p []byte, end format.Position) error {
	size := int64(len(p))
	if _, err := s.room(size); err != nil {
		return err
	}
	if s.bypasses(size) {
		// The ring is empty and the worker idle. The call counts once the head has passed it.
		if err := s.tail.WriteTail(p, end.Offset-size); err != nil {
			return err
		}
		if err := s.settle(s.tail, format.Hint{Durable: end, Epoch: s.epoch}); err != nil {
			return err
		}
		s.place(format.Hint{Durable: end, Epoch: s.epoch})
		return nil
	}
	if err := s.ring.Write(p, end.Offset-size); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.head == s.end {
		s.since = time.Now()
		s.timer.Reset(linger)
	}
	wasRipe := s.ripe()
	if s.end = end; !wasRipe && s.ripe() {
		s.changed.Broadcast()
	}
	return nil
}

// reach waits until the segments are durable up to p, or up to all that is committed if that is less.
func (s *spiller) reach(p format.Position) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.err == nil && s.head != s.end && s.head.Before(p) {
		s.want(s.end)
		s.changed.Wait()
	}
	return s.err
}

// restart moves an empty ring to another place in the log.
func (s *spiller) restart(at format.Hint) error {
	err := s.ring.SetHead(at)
	if err == nil {
		s.place(at)
	}
	return err
}

func (s *spiller) place(at format.Hint) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.head, s.end, s.wanted, s.epoch = at.Durable, at.Durable, at.Durable, at.Epoch
}

func (s *spiller) aim(tail *fileio.File) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tail = tail
}

func (s *spiller) stop() {
	s.mu.Lock()
	s.stopped = true
	s.changed.Broadcast()
	s.mu.Unlock()
	s.worker.Wait()
	s.timer.Stop()
}

// Stored returns a position up to which the segments themselves are durable, for a checkpoint.
// Without a buffer that is durable.
func (w *Writer) Stored(durable format.Position) format.Position {
	if w.spiller == nil {
		return durable
	}
	w.spiller.mu.Lock()
	defer w.spiller.mu.Unlock()
	return w.spiller.head
}

// spillTo waits until the segments hold the records before p.
func (w *Writer) spillTo(p format.Position) error {
	if w.spiller == nil {
		return nil
	}
	return w.spiller.reach(p)
}

// moveRing tells an empty ring that the next record has moved.
func (w *Writer) moveRing() error {
	if w.spiller == nil {
		return nil
	}
	return w.spiller.restart(format.Hint{Durable: w.next, Epoch: w.epoch})
}

// Backlog describes the records that are only in the buffer.
type Backlog struct {
	Bytes   int64
	Records uint64
	Age     time.Duration
}

// Backlog may be called at any time.
func (w *Writer) Backlog() Backlog {
	s := w.spiller
	if s == nil {
		return Backlog{}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.head == s.end {
		return Backlog{}
	}
	return Backlog{s.end.Offset - s.head.Offset, s.end.Index - s.head.Index, time.Since(s.since)}
}
