package medium

import (
	"math"

	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// Buffered is the sink.Medium that commits to a ring. It is for one goroutine at a time.
type Buffered struct {
	ring *Ring
	*flusher
	maxInline int64
	ends      store.EndSlots
	tail      *fileio.File
	epoch     uint64
}

// NewBuffered returns the Medium of a ring that is bound, and empty at the given end.
// The ring's barriers are counted in dir, but for those of inline commits.
func NewBuffered(r *Ring, at format.End, dir *vfs.Dir, lock *store.Lock) *Buffered {
	r.counter = dir
	s := &Buffered{ring: r, flusher: newFlusher(r, at, lock), epoch: at.Epoch}
	s.ends = store.EndSlots{Mapping: r.mapping, Offset: format.RingEnds, Key: r.endKey}
	if !r.mapping.Msyncs() {
		s.maxInline = r.capacity/2 - format.Line
	}
	return s
}

// MaxInline implements sink.Medium.
func (s *Buffered) MaxInline() int64 { return s.maxInline }

// Parallel implements Medium.
func (*Buffered) Parallel() bool { return false }

// Aim implements sink.Medium.
func (s *Buffered) Aim(tail *fileio.File) {
	s.tail = tail
	s.aim(tail)
}

// Restart implements sink.Medium.
func (s *Buffered) Restart(at format.End) error {
	err := s.ring.SetHead(at)
	if err == nil {
		s.epoch = at.Epoch
		s.moveTo(at)
	}
	return err
}

// Reserve implements sink.Medium. A group waits in Commit, as its size is not known before.
func (s *Buffered) Reserve(size int64) (limit int64, err error) {
	if s.maxInline == 0 {
		return math.MaxInt64, nil
	}
	return s.awaitRoom(size)
}

// Commit implements sink.Medium.
func (s *Buffered) Commit(buf []byte, offset int64, end format.Position) error {
	size := end.Offset - offset
	records := buf[int64(len(buf))-size:]
	if _, err := s.awaitRoom(size); err != nil {
		return err
	}
	if s.ring.bypassedBy(size) {
		return s.bypass(records, offset, format.End{Durable: end, Epoch: s.epoch})
	}
	if s.maxInline == 0 {
		s.ring.counter.CountSync()
	}
	if err := s.ring.Write(records, offset); err != nil {
		return err
	}
	s.committed(end)
	return nil
}

// Frames implements sink.Medium. It leaves to Commit a batch that wraps round the ring or bypasses
// it, and the report of a flusher that has failed.
func (s *Buffered) Frames(offset, size int64) (Frames, bool) {
	r := s.ring
	at := offset % r.capacity
	if !r.mapping.TakesFrames() || at+size > r.capacity || r.bypassedBy(size) {
		return Frames{}, false
	}
	if _, err := s.awaitRoom(size); err != nil {
		return Frames{}, false
	}
	return Frames{r.mapping, format.RingStart + at}, true
}

// Framed implements sink.Medium.
func (s *Buffered) Framed(end format.Position) { s.committed(end) }

// bypass commits straight to the tail, while the ring is empty and the flusher idle. The records
// count once the head has passed them.
func (s *Buffered) bypass(records []byte, offset int64, end format.End) error {
	if err := s.tail.WriteTail(records, offset); err != nil {
		return err
	}
	if err := s.syncAndSetHead(s.tail, end); err != nil {
		return err
	}
	s.moveTo(end)
	return nil
}

// Publish implements sink.Medium. It leaves the disk alone, so that commits go on while that is stalled.
func (s *Buffered) Publish(end *format.End) error { return s.ends.Publish(end) }

// Linked implements sink.Medium.
func (s *Buffered) Linked() bool { return s.ring.file.Links() == 1 && s.tail.Handle().Links() == 1 }

// Check implements sink.Medium.
func (s *Buffered) Check() error {
	if info, err := s.ring.file.Stat(); err == nil && vfs.Replaced(s.ring.Path(), info) {
		return store.Replaced(s.ring.Path())
	}
	return nil
}

// Close implements sink.Medium. The ring stays open for readers.
func (s *Buffered) Close() error {
	s.stop()
	return nil
}
