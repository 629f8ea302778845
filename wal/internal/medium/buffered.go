package medium

import (
	"math"

	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/internal/sys/mapping"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// Buffered is the sink.Sink that commits to a ring. It is for one goroutine at a time.
type Buffered struct {
	ring         *Ring
	flusher      *RingFlusher
	maxUngrouped int64
	ends         store.EndSlots
	tail         *fileio.File
	epoch        uint64
}

// NewBuffered returns the Buffered and the RingFlusher of a ring that is bound, and empty at the given end.
// The ring's barriers are counted in dir, but for those of ungrouped commits.
func NewBuffered(r *Ring, at format.End, dir *vfs.Dir, lock *store.Lock) (*Buffered, *RingFlusher) {
	r.counter = dir
	s := &Buffered{ring: r, flusher: newFlusher(r, at, lock), epoch: at.Epoch}
	s.ends = store.EndSlots{Mapping: r.mapping, Offset: format.RingEnds, Key: r.endKey}
	if !r.mapping.Msyncs() {
		s.maxUngrouped = r.capacity/2 - format.Line
	}
	return s, s.flusher
}

// MaxUngrouped implements sink.Sink.
func (s *Buffered) MaxUngrouped() int64 { return s.maxUngrouped }

// Aim implements sink.Sink.
func (s *Buffered) Aim(tail *fileio.File) {
	s.tail = tail
	s.flusher.aim(tail)
}

// Restart implements sink.Sink.
func (s *Buffered) Restart(at format.End) error {
	err := s.ring.SetHead(at)
	if err == nil {
		s.epoch = at.Epoch
		s.flusher.moveTo(at)
	}
	return err
}

// Reserve implements sink.Sink. A group waits in Commit, as its size is not known before.
func (s *Buffered) Reserve(size int64) (limit int64, err error) {
	if s.maxUngrouped == 0 {
		return math.MaxInt64, nil
	}
	return s.flusher.awaitRoom(size)
}

// Commit implements sink.Sink.
func (s *Buffered) Commit(buf []byte, offset int64, end format.Position) error {
	size := end.Offset - offset
	records := buf[int64(len(buf))-size:]
	if _, err := s.flusher.awaitRoom(size); err != nil {
		return err
	}
	if s.ring.bypassedBy(size) {
		return s.bypass(records, offset, format.End{Durable: end, Epoch: s.epoch})
	}
	if s.maxUngrouped == 0 {
		s.ring.counter.CountSync()
	}
	if err := s.ring.Write(records, offset); err != nil {
		return err
	}
	s.flusher.committed(end)
	return nil
}

// Frames implements sink.Framer. It leaves to Commit a batch that wraps round the ring or bypasses
// it, and the report of a RingFlusher that has failed.
func (s *Buffered) Frames(offset, size int64) (*mapping.Mapping, int64) {
	r := s.ring
	at := offset % r.capacity
	if !r.mapping.TakesFrames() || at+size > r.capacity || r.bypassedBy(size) {
		return nil, 0
	}
	if _, err := s.flusher.awaitRoom(size); err != nil {
		return nil, 0
	}
	return r.mapping, format.RingStart + at
}

// Framed implements sink.Framer.
func (s *Buffered) Framed(end format.Position) { s.flusher.committed(end) }

// bypass commits straight to the tail, while the ring is empty and the RingFlusher idle. The records
// count once the head has passed them.
func (s *Buffered) bypass(records []byte, offset int64, end format.End) error {
	if err := s.tail.WriteTail(records, offset); err != nil {
		return err
	}
	if err := s.flusher.syncAndSetHead(s.tail, end); err != nil {
		return err
	}
	s.flusher.moveTo(end)
	return nil
}

// Publish implements sink.Sink. It leaves the disk alone, so that commits go on while that is stalled.
func (s *Buffered) Publish(end *format.End) error { return s.ends.Publish(end) }

// Linked implements sink.Sink.
func (s *Buffered) Linked() bool { return s.ring.file.Links() == 1 && s.tail.Handle().Links() == 1 }

// Check implements sink.Sink.
func (s *Buffered) Check() error {
	if info, err := s.ring.file.Stat(); err == nil && vfs.Replaced(s.ring.Path(), info) {
		return store.Replaced(s.ring.Path())
	}
	return nil
}

// Close implements sink.Sink. The ring stays open for readers.
func (*Buffered) Close() error { return nil }
