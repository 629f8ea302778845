package writer

import (
	"errors"
	"math"

	"github.com/pmemkit/pmem/internal/invariant"
	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/medium"
	"github.com/pmemkit/pmem/wal/internal/pool"
	"github.com/pmemkit/pmem/wal/internal/segment"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// tail is the space at the end of a log. It points the encoder and the medium at the segment that takes the next
// record. All but check and publish are for a slow step.
type tail struct {
	encoder  format.Encoder
	medium   medium.Medium
	segments *pool.Range
	catalog  *segment.Catalog
	control  *store.Control
	lock     *store.Lock
	packs    bool

	file               *pool.Segment // opened by the first append after Open or a cut
	gapFrom            uint64        // the first index of a gap that ends at the next record and is not yet in a segment, or 0
	published          format.End
	adoptedAt, commits int64 // the offset at which file became the tail, and the commits since
	prepareAt          int64 // the durable offset at which work on the next segment starts
}

// restart goes on from the checkpoint.
func (t *tail) restart() {
	state := t.control.State()
	t.encoder = format.Encoder{Next: state.Checkpoint, Epoch: state.Epoch, Stamp: t.encoder.Stamp}
	t.published, t.gapFrom = t.end(), state.Gap.Index
}

func (t *tail) end() format.End { return format.End{Durable: t.encoder.Next, Epoch: t.encoder.Epoch} }

// publish tells other processes before this one, so that whoever learns that a record is durable
// can count on every reader finding it.
func (t *tail) publish(durable format.Position) error {
	if invariant.Enabled {
		invariant.Check(t.published.Durable.Before(durable), "the published end moves on")
	}
	t.published.Durable = durable
	if err := t.medium.Publish(&t.published); err != nil {
		return err
	}
	t.catalog.Advance(durable)
	t.commits++
	if durable.Offset >= t.prepareAt {
		t.prepareAt = math.MaxInt64
		t.segments.NoteCommits((durable.Offset - t.adoptedAt) / t.commits)
		t.segments.Prepare(durable)
	}
	return nil
}

// check also puts back a lock file that was deleted.
func (t *tail) check() error {
	if err := t.segments.Check(); err != nil {
		return err
	}
	if t.lock.Lost() {
		_ = t.lock.Restore(&t.published) // only readers need it, and the next check tries again
	}
	return t.medium.Check()
}

func (t *tail) makeRoom(size int64) (limit int64, err error) {
	if err := t.prepareToWrite(); err != nil {
		return 0, err
	}
	if err = t.segments.CheckBudget(); err == nil {
		err = t.findSegment(size, false)
	}
	state := t.control.State()
	holdsOnlySpace := state.First.Index == t.encoder.Next.Index && !state.Empty()
	if holdsOnlySpace && vfs.IsFull(err) && pool.IsRetryable(err) {
		if err = t.dropSegments(); err == nil {
			t.segments.Sweep()
			err = t.findSegment(size, false)
		}
	}
	if err != nil {
		return 0, err
	}
	// The margin is for the padding of the batch's last line.
	populated, err := t.segments.Populate(t.file, t.encoder.Next.Offset+size+format.Line)
	if err != nil {
		return 0, err
	}
	// A commit would wait for the medium too, but a wait here is one that the caller can give up.
	reserved, err := t.medium.Reserve(size + format.Line)
	limit = max(t.segments.LastStart(t.file.Header.Size), t.encoder.Next.Offset+size)
	return min(limit, t.encoder.Next.Offset+t.left(), min(reserved, populated)-format.Line), err
}

// startSegment goes on in a segment that just holds size bytes. A full disk takes it from the reserve.
func (t *tail) startSegment(size int64) error {
	if err := t.prepareToWrite(); err != nil {
		return err
	}
	return t.findSegment(size, true)
}

func (t *tail) prepareToWrite() error {
	if err := t.check(); err != nil || t.control.State().Backup == format.NoBackup {
		return err
	}
	// A history that is only trimmed stays one. It must not once it has a record of its own.
	return t.control.Update(func(state *format.Control) { state.Backup = format.NoBackup })
}

// findSegment gives the tail room for size bytes. With exact, that is in a new segment which has no more.
func (t *tail) findSegment(size int64, exact bool) error {
	next := t.encoder.Next
	if t.file == nil && next.Segment <= t.control.State().LastSegment {
		f, err := t.segments.Resume(next)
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
	// A medium holds bytes of one segment at a time.
	if err := t.medium.Flush(next); err != nil {
		return err
	}
	f, err := t.segments.Next(size, next, exact)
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

func (t *tail) fits(size int64) bool {
	if t.file == nil || t.file.BadAhead || t.encoder.Next.Offset > t.segments.LastStart(t.file.Header.Size) {
		return false
	}
	if t.packs && t.encoder.Next.Offset > format.DataStart && !t.segments.Reserves() {
		size = max(size, t.file.Header.Size/32) // what is left would take ever smaller commits
	}
	return size <= t.left() && (t.gapFrom == 0 || t.file.Index.Reaches(t.encoder.Next.Index))
}

// left returns the room in the tail. Packs may stand for far more than they take, but a segment's index counts only so
// high, and a reserve must be able to hold a segment's records however they compress the next time.
func (t *tail) left() int64 {
	next, limit := t.encoder.Next, format.Limit(t.file.Header.Size)
	if !t.control.State().Packed || len(t.file.Index.Entries()) == 0 {
		return limit - next.Offset
	}
	most, held := int64(math.MaxUint32), int64(next.Logical-t.file.Index.Trailer().BaseLogical)
	if t.segments.Reserves() {
		most = limit - format.DataStart
	}
	return min(limit-next.Offset, most-held)
}

// commitGap moves a gap from the control file to the tail, if there is one. It is durable before
// what follows it is written, as that vouches for it.
func (t *tail) commitGap() error {
	if t.gapFrom == 0 {
		return nil
	}
	if err := t.writeGap(); err != nil {
		return err
	}
	return t.publishMove()
}

func (t *tail) writeGap() error {
	offset, first := t.encoder.Next.Offset, t.gapFrom
	t.gapFrom = 0
	if err := t.file.WriteTail(t.encoder.Gap(first), offset); err != nil {
		return err
	}
	return t.file.Sync()
}

// publishMove follows a durable move of the end that the medium has not made.
func (t *tail) publishMove() error {
	if err := t.medium.Restart(t.end()); err != nil {
		return err
	}
	return t.publish(t.encoder.Next)
}

// rotate ends the tail, and publishes the start of the next segment as the end of the log.
func (t *tail) rotate() error {
	if err := t.seal(); err != nil {
		return err
	}
	sealed := t.encoder.Next.Segment
	t.leave()
	t.encoder.Next = t.encoder.Next.NextSegment()
	if err := t.publishMove(); err != nil {
		return err
	}
	t.catalog.SetIndex(sealed, nil)
	return nil
}

// seal closes the tail to records. The seal is durable before the next segment takes any, so a
// record there proves that everything here was durable.
func (t *tail) seal() error {
	t.file.StopPopulating()
	// A gap is not published here, so that no log ends in the room that is kept for its seal.
	if t.gapFrom != 0 {
		if err := t.writeGap(); err != nil {
			return err
		}
	}
	record, trailer := t.encoder.Seal()
	offset, size := t.encoder.Next.Offset, t.file.Header.Size
	invariant.Check(offset+format.HeaderSize <= format.DataEnd(size), "a segment has room for its seal")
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

// adopt makes f the tail.
func (t *tail) adopt(f *pool.Segment) error {
	t.file, t.encoder.Salt, t.encoder.Index = f, f.Header.Salt, f.Index
	t.prepareAt, t.adoptedAt, t.commits = t.segments.PrepareAt(f.Header.Size), t.encoder.Next.Offset, 0
	t.medium.Aim(f.File)
	return t.segments.Use(f)
}

// leave stops writing the tail.
func (t *tail) leave() {
	t.segments.SetAside(t.file)
	t.file, t.encoder.Index, t.prepareAt = nil, nil, math.MaxInt64
}

// finish records that nothing follows the tail and that the log has no buffer, and gives up the spare segment.
func (t *tail) finish() error {
	next := t.encoder.Next
	if err := errors.Join(t.segments.StopPreparing(), t.medium.Flush(next)); err != nil {
		return err
	}
	if err := t.check(); err != nil {
		return err
	}
	return t.segments.EndWith(next.Segment, func(state *format.Control) {
		state.Checkpoint, state.Clean = next, true
		medium.Unbind(state, t.catalog.Dir().Random())
	})
}

// close releases the files. Unless finish came first, it leaves the log as a crash would.
func (t *tail) close() error {
	err := errors.Join(t.segments.StopPreparing(), t.medium.Close())
	t.leave()
	return errors.Join(err, t.segments.Close())
}
