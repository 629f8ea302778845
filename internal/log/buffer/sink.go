package buffer

import (
	"math"

	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/internal/sys/mapping"
)

// Sink is the sink.Sink that commits to a ring. It is for one goroutine at a time.
type Sink struct {
	ring      *Ring
	flusher   *Flusher
	ungrouped bool
	tail      *fileio.File
	epoch     uint64
}

// NewSink returns the Sink and the Flusher of a ring that is bound, and empty at the given end.
func NewSink(r *Ring, at format.End) (*Sink, *Flusher) {
	f := newFlusher(r, at)
	return &Sink{ring: r, flusher: f, ungrouped: r.Medium() != mapping.File, epoch: at.Epoch}, f
}

// Ungrouped implements sink.Sink.
func (s *Sink) Ungrouped() bool { return s.ungrouped }

// Aim implements sink.Sink.
func (s *Sink) Aim(tail *fileio.File) {
	s.tail = tail
	s.flusher.aim(tail)
}

// Restart implements sink.Sink.
func (s *Sink) Restart(at format.End) error {
	err := s.ring.SetHead(at)
	if err == nil {
		s.epoch = at.Epoch
		s.flusher.moveTo(at)
	}
	return err
}

// Reserve implements sink.Sink. A group's size is not known until it is committed.
func (s *Sink) Reserve(size int64) (limit int64, err error) {
	if !s.ungrouped {
		return math.MaxInt64, nil
	}
	return s.flusher.awaitRoom(size)
}

// Commit implements sink.Sink.
func (s *Sink) Commit(buf []byte, offset int64, end format.Position) error {
	size := end.Offset - offset
	records := buf[int64(len(buf))-size:]
	if _, err := s.flusher.awaitRoom(size); err != nil {
		return err
	}
	if s.ring.bypassedBy(size) {
		return s.bypass(records, offset, format.End{Durable: end, Epoch: s.epoch})
	}
	if err := s.ring.Write(records, offset); err != nil {
		return err
	}
	s.flusher.committed(end)
	return nil
}

// bypass commits straight to the tail, while the ring is empty and the Flusher idle. The records
// count once the head has passed them.
func (s *Sink) bypass(records []byte, offset int64, end format.End) error {
	if err := s.tail.WriteTail(records, offset); err != nil {
		return err
	}
	if err := s.ring.syncAndSetHead(s.tail, end); err != nil {
		return err
	}
	s.flusher.moveTo(end)
	return nil
}
