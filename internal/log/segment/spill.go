package segment

import (
	"slices"
	"sync"
	"time"

	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/internal/log/ring"
	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/internal/sys/mapping"
)

const (
	// A busy ring is moved in writes of about these sizes.
	minSpill = 1 << 20
	maxSpill = 4 << 20
	// linger is the longest that records wait in the ring for company.
	linger = 50 * time.Millisecond
)

// spiller commits to a ring, and moves what is there to the tail in the background.
type spiller struct {
	ring   *ring.Ring
	inline bool // the ring is on pmem
	worker sync.WaitGroup

	mu      sync.Mutex
	changed sync.Cond
	tail    *fileio.File
	epoch   uint64
	head    format.Position   // the segments are durable up to here
	end     format.Position   // and the ring up to here
	wanted  format.Position   // someone is waiting for head to get here
	marks   []format.Position // ends of commits between head and end, a stride or more apart
	since   time.Time         // about when the oldest record in the ring was committed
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

// stride is the least that is worth a write, and the distance between marks.
func (s *spiller) stride() int64 { return min(s.ring.Capacity()/4, minSpill) }

func (s *spiller) ripe(from format.Position) bool { return s.end.Offset-from.Offset >= s.stride() }

func (s *spiller) want(p format.Position) {
	if s.wanted.Before(p) {
		s.wanted = p
		s.changed.Broadcast()
	}
}

func (s *spiller) work() {
	var current, following piece
	s.mu.Lock()
	defer s.mu.Unlock()
	for !s.stopped && s.err == nil {
		if !current.staged && (s.head == s.end || !s.ripe(s.head) && !s.head.Before(s.wanted)) {
			s.changed.Wait()
			continue
		}
		if !current.staged {
			current.from, current.to = s.head, s.cut(s.head)
		}
		tail, epoch, start := s.tail, s.epoch, time.Now()
		s.mu.Unlock()
		err := s.move(tail, &current, &following, epoch)
		s.mu.Lock()
		if s.err = err; err == nil {
			s.head, s.since = current.to, start
			s.marks = slices.DeleteFunc(s.marks, func(mark format.Position) bool { return !s.head.Before(mark) })
			s.timer.Reset(linger)
		}
		current, following = following, piece{buf: current.buf}
		s.changed.Broadcast()
	}
}

// piece is the commits that share one write to a segment.
type piece struct {
	from, to format.Position
	buf      []byte
	staged   bool // buf holds them
}

// cut returns where the piece that starts at from ends. A piece is only part of a full ring, so
// that writers can go on while the rest is moved.
func (s *spiller) cut(from format.Position) format.Position {
	for _, mark := range s.marks {
		if mark.Offset-from.Offset >= min(s.ring.Capacity()/2, maxSpill) {
			return mark
		}
	}
	return s.end
}

// move writes current to the segment, and meanwhile copies the following piece out of the ring if it is ripe.
func (s *spiller) move(tail *fileio.File, current, following *piece, epoch uint64) error {
	if !current.staged {
		if err := s.stage(current); err != nil {
			return err
		}
	}
	s.mu.Lock()
	ripe := s.ripe(current.to)
	following.from, following.to = current.to, s.cut(current.to)
	s.mu.Unlock()
	var staging sync.WaitGroup
	defer staging.Wait()
	if ripe {
		staging.Go(func() { _ = s.stage(following) }) // if it fails, its own move tries again
	}
	if err := tail.WriteTailIn(current.buf, current.from.Offset); err != nil {
		return err
	}
	return s.settle(tail, format.Hint{Durable: current.to, Epoch: epoch})
}

func (s *spiller) stage(p *piece) error {
	lead := fileio.BlockPrefix(p.from.Offset)
	n := lead + int(p.to.Offset-p.from.Offset)
	if cap(p.buf) < n || cap(p.buf) > 4*max(n, maxSpill) {
		p.buf = fileio.NewBuffer(n)
	}
	p.buf = p.buf[:n]
	err := s.ring.ReadAt(p.buf[lead:], p.from.Offset)
	p.staged = err == nil
	return err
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
	last := s.head
	if len(s.marks) > 0 {
		last = s.marks[len(s.marks)-1]
	}
	if s.end = end; s.ripe(last) {
		s.marks = append(s.marks, end)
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
