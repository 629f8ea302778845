package manager

import (
	"errors"
	"math"

	"github.com/pmemkit/pmem/internal/log/control"
	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/internal/log/sink"
	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// Tail moves the end of a log: it points the Encoder, the Sink and the Publisher at the segment
// that takes the next record. It is for one goroutine at a time, which has those three to itself
// with everything that was encoded published.
type Tail struct {
	Encoder   format.Encoder
	Publisher Publisher

	sink    sink.Sink
	manager *Manager
	file    *file // nil until the first append after Open or a cut
}

// NewTail returns a Tail that goes on from the checkpoint.
func NewTail(m *Manager, s sink.Sink, lock *control.Lock) *Tail {
	t := &Tail{sink: s, manager: m, Publisher: Publisher{manager: m, lock: lock}}
	t.restart(m.control.State())
	return t
}

func (t *Tail) restart(state *format.Control) {
	t.Encoder = format.Encoder{Next: state.Checkpoint, Epoch: state.Epoch}
	t.Publisher.end = t.end()
}

func (t *Tail) end() format.End { return format.End{Durable: t.Encoder.Next, Epoch: t.Encoder.Epoch} }

// MakeRoom makes a batch of size bytes fit.
func (t *Tail) MakeRoom(size int64) error {
	err := t.findSegment(size)
	if state := t.manager.control.State(); vfs.IsFull(err) && IsRetryable(err) &&
		state.First.Index == t.Encoder.Next.Index && state.First.Segment <= state.LastSegment {
		// The disk is full and the log is empty: its own segments are the room that there is.
		if err = t.restartRange(func(*format.Control) {}); err == nil {
			err = t.findSegment(size)
		}
	}
	if err != nil {
		return err
	}
	// A commit would wait for the Sink too, but a wait here is one that the caller can give up.
	limit, err := t.sink.Reserve(size + format.Line)
	t.Encoder.Limit = min(format.Limit(t.file.header.Size), limit-format.Line)
	return err
}

func (t *Tail) findSegment(size int64) error {
	m, next := t.manager, t.Encoder.Next
	if t.file == nil && next.Segment <= m.control.State().LastSegment {
		f, err := m.resume(next)
		if err != nil {
			return err
		}
		t.adopt(f)
	}
	if t.file != nil && next.Offset+size <= format.Limit(t.file.header.Size) {
		return nil
	}
	// A Sink holds bytes of one segment at a time.
	if err := m.flusher.Flush(next); err != nil {
		return err
	}
	f, err := m.nextSegment(format.SegmentSizeFor(size), next)
	if err != nil {
		return err
	}
	if t.file != nil {
		if err := t.rotate(); err != nil {
			return errors.Join(err, f.Close())
		}
	}
	t.adopt(f)
	return nil
}

// rotate ends the tail, and publishes the start of the next segment as the end of the log.
func (t *Tail) rotate() error {
	if err := t.seal(); err != nil {
		return err
	}
	sealed := t.Encoder.Next.Segment
	t.leave()
	t.Encoder.Next = t.Encoder.Next.NextSegment()
	if err := t.sink.Restart(t.end()); err != nil {
		return err
	}
	if err := t.Publisher.Publish(t.Encoder.Next); err != nil {
		return err
	}
	t.manager.catalog.SetIndex(sealed, nil)
	return nil
}

// seal closes the tail to records. The seal is durable before the next segment takes any, so a
// record there proves that everything here was durable.
func (t *Tail) seal() error {
	record, trailer := t.Encoder.Seal()
	offset, size := t.Encoder.Next.Offset, t.file.header.Size
	// WriteTail may clear the rest of its block, so the trailer comes second.
	if err := t.file.WriteTail(record, offset); err != nil {
		return err
	}
	// Starting on a block, where the seal leaves it free, spares direct I/O a read.
	start := size - int64(len(trailer))
	if prefix := fileio.BlockPrefix(start); start-int64(prefix) >= offset+format.HeaderSize {
		trailer = append(make([]byte, prefix, prefix+len(trailer)), trailer...)
	}
	if _, err := t.file.WriteAt(trailer, size-int64(len(trailer))); err != nil {
		return err
	}
	return t.file.Sync()
}

// adopt makes f the tail. The Catalog's View must reach it.
func (t *Tail) adopt(f *file) {
	t.file, t.Encoder.Salt, t.Encoder.Index = f, f.header.Salt, f.index
	t.Publisher.prepareAt = f.header.Size / 2
	t.sink.Aim(f.File)
	t.manager.lastSize.Store(f.header.Size)
	t.manager.catalog.SetIndex(f.header.Sequence, f.index)
}

// leave stops writing the tail.
func (t *Tail) leave() {
	t.manager.pool.setAside(t.file)
	t.file, t.Encoder.Index, t.Encoder.Limit, t.Publisher.prepareAt = nil, nil, 0, math.MaxInt64
}

// Close records that nothing follows the tail, along with what also changes, and gives up the
// spare segment. Then it does as Abandon.
func (t *Tail) Close(also func(*format.Control)) error {
	m, next := t.manager, t.Encoder.Next
	err := errors.Join(m.stopPreparing(), m.flusher.Flush(next))
	last := m.control.State().LastSegment
	if err == nil {
		err = m.control.Update(func(state *format.Control) {
			state.Checkpoint, state.Clean, state.LastSegment = next, true, min(last, next.Segment)
			also(state)
		})
	}
	if err == nil {
		m.pool.release(next.Segment+1, last)
	}
	return errors.Join(err, t.Abandon())
}

// Abandon releases the files, and leaves the log as a crash would.
func (t *Tail) Abandon() error {
	err := t.manager.stopPreparing()
	t.manager.flusher.Stop()
	t.leave()
	return errors.Join(err, t.manager.pool.close())
}
