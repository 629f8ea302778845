package pool

import (
	"errors"
	"math"

	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/medium"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// Tail moves the end of a log: it points the Encoder, the Sink and the Publisher at the segment
// that takes the next record. It is for one goroutine at a time, which has those three to itself
// with everything that was encoded published.
type Tail struct {
	Encoder   format.Encoder
	Publisher Publisher

	sink    medium.Sink
	lock    *store.Lock
	manager *Manager
	file    *file  // nil until the first append after Open or a cut
	gapFrom uint64 // the first index of a gap that ends at the next record and is not yet in a segment, or 0
}

// NewTail returns a Tail that goes on from the checkpoint.
func NewTail(m *Manager, s medium.Sink, lock *store.Lock) *Tail {
	t := &Tail{sink: s, lock: lock, manager: m, Publisher: Publisher{manager: m, sink: s}}
	t.restart(m.control.State())
	return t
}

func (t *Tail) restart(state *format.Control) {
	t.Encoder = format.Encoder{Next: state.Checkpoint, Epoch: state.Epoch}
	t.Publisher.end, t.gapFrom = t.end(), state.Gap.Index
}

func (t *Tail) end() format.End { return format.End{Durable: t.Encoder.Next, Epoch: t.Encoder.Epoch} }

// Check is the Manager's, for the Sink's files too. It puts back a lock file that was deleted.
func (t *Tail) Check() error {
	if err := t.manager.Check(); err != nil {
		return err
	}
	if t.lock.Lost() {
		_ = t.lock.Restore(&t.Publisher.end) // only readers need it, and the next Check tries again
	}
	return t.sink.Check()
}

// MakeRoom makes a batch of size bytes fit, after a Check.
func (t *Tail) MakeRoom(size int64) error {
	if err := t.prepareToWrite(); err != nil {
		return err
	}
	err := t.findSegment(size, false)
	if state := t.manager.control.State(); vfs.IsFull(err) && IsRetryable(err) &&
		state.First.Index == t.Encoder.Next.Index && state.First.Segment <= state.LastSegment {
		// The disk is full and the log is empty: its own segments are the room that there is.
		if err = t.DropSegments(); err == nil {
			t.manager.Sweep()
			err = t.findSegment(size, false)
		}
	}
	if err != nil {
		return err
	}
	// The margin is for the padding of the batch's last line.
	populated, err := t.file.populateTo(t.Encoder.Next.Offset + size + format.Line)
	if err != nil {
		return t.manager.classify(err)
	}
	// A commit would wait for the Sink too, but a wait here is one that the caller can give up.
	limit, err := t.sink.Reserve(size + format.Line)
	t.Encoder.Limit = min(format.Limit(t.file.header.Size), min(limit, populated)-format.Line)
	return err
}

// StartSegment ends the tail, and goes on in a segment that just holds size bytes. A full disk takes it from the reserve.
func (t *Tail) StartSegment(size int64) error {
	if err := t.prepareToWrite(); err != nil {
		return err
	}
	return t.findSegment(size, true)
}

func (t *Tail) prepareToWrite() error {
	if err := t.Check(); err != nil {
		return err
	}
	// A history that is only trimmed stays one. It must not once it has a record of its own.
	if file := t.manager.control; file.State().Backup != format.NoBackup {
		return file.Update(func(state *format.Control) { state.Backup = format.NoBackup })
	}
	return nil
}

// findSegment gives the tail room for size bytes. With exact, that is in a new segment which has no more.
func (t *Tail) findSegment(size int64, exact bool) error {
	m, next := t.manager, t.Encoder.Next
	if t.file == nil && next.Segment <= m.control.State().LastSegment {
		f, err := m.resume(next)
		if err != nil {
			return err
		}
		if err := t.adopt(f); err != nil {
			return err
		}
	}
	if t.gapFrom != 0 {
		size += format.HeaderSize
	}
	if !exact && t.fits(size) {
		return t.commitGap()
	}
	// A Sink holds bytes of one segment at a time.
	if err := m.flusher.Flush(next); err != nil {
		return err
	}
	f, err := m.nextSegment(format.SegmentSizeFor(size), next, exact)
	if err != nil {
		return err
	}
	if t.file != nil {
		if err := t.rotate(); err != nil {
			return errors.Join(err, f.Close())
		}
	}
	if err := t.adopt(f); err != nil {
		return err
	}
	return t.commitGap()
}

func (t *Tail) fits(size int64) bool {
	if t.file == nil || t.file.badAhead {
		return false
	}
	next := t.Encoder.Next
	return next.Offset+size <= format.Limit(t.file.header.Size) && (t.gapFrom == 0 || t.file.index.Reaches(next.Index))
}

// commitGap moves a gap from the control file to the tail, if there is one. It is durable before
// what follows it is written, as that vouches for it.
func (t *Tail) commitGap() error {
	if t.gapFrom == 0 {
		return nil
	}
	if err := t.writeGap(); err != nil {
		return err
	}
	return t.publishMove()
}

func (t *Tail) writeGap() error {
	offset, first := t.Encoder.Next.Offset, t.gapFrom
	t.gapFrom = 0
	if err := t.file.WriteTail(t.Encoder.Gap(first), offset); err != nil {
		return err
	}
	return t.file.Sync()
}

// publishMove follows a durable move of the end that the Sink has not made.
func (t *Tail) publishMove() error {
	if err := t.sink.Restart(t.end()); err != nil {
		return err
	}
	return t.Publisher.Publish(t.Encoder.Next)
}

// rotate ends the tail, and publishes the start of the next segment as the end of the log.
func (t *Tail) rotate() error {
	if err := t.seal(); err != nil {
		return err
	}
	sealed := t.Encoder.Next.Segment
	t.leave()
	t.Encoder.Next = t.Encoder.Next.NextSegment()
	if err := t.publishMove(); err != nil {
		return err
	}
	t.manager.catalog.SetIndex(sealed, nil)
	return nil
}

// seal closes the tail to records. The seal is durable before the next segment takes any, so a
// record there proves that everything here was durable.
func (t *Tail) seal() error {
	t.file.stop()
	// A gap is not published here, so that no log ends in the room that is kept for its seal.
	if t.gapFrom != 0 {
		if err := t.writeGap(); err != nil {
			return err
		}
	}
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
func (t *Tail) adopt(f *file) error {
	t.file, t.Encoder.Salt, t.Encoder.Index = f, f.header.Salt, f.index
	t.Publisher.prepareAt = f.header.Size / 2
	t.sink.Aim(f.File)
	m := t.manager
	m.written.Store(f.header.Size)
	m.catalog.SetIndex(f.header.Sequence, f.index)
	m.catalog.SetSize(f.header.Sequence, f.header.Size)
	info, err := f.Handle().Stat()
	if err != nil {
		return err
	}
	// A spare segment may have been waiting for long.
	m.tail.Store(&named{m.catalog.Path(f.header.Sequence), info})
	return m.Check()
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
	if err == nil {
		err = t.Check()
	}
	last := m.control.State().LastSegment
	if err == nil {
		err = m.control.Update(func(state *format.Control) {
			state.Checkpoint, state.Clean, state.LastSegment = next, true, min(last, next.Segment)
			also(state)
		})
	}
	if err == nil {
		m.pool.retire(next.Segment+1, last)
	}
	return errors.Join(err, t.Abandon())
}

// Abandon releases the files, and leaves the log as a crash would.
func (t *Tail) Abandon() error {
	err := t.manager.stopPreparing()
	t.manager.flusher.Stop()
	t.leave()
	return errors.Join(err, t.manager.pool.close(t.manager.shortfall()), t.sink.Close())
}
