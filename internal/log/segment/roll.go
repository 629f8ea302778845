package segment

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// Refusal is a want of space, descriptors or memory that harmed nothing: the Writer can go on.
type Refusal struct{ error }

func (r Refusal) Unwrap() error { return r.error }

// refuse marks the errors that a later attempt may not meet.
func (w *Writer) refuse(err error) error {
	scarce := vfs.IsFull(err) || errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOMEM)
	if scarce && w.control.Err() == nil {
		return Refusal{err}
	}
	return err
}

// preparation is the making of the segment after the tail. On success it is in the range.
type preparation struct {
	cancel context.CancelFunc
	done   chan struct{}
	file   *file
	index  *index
	err    error
}

// nextSize doubles, so that a small log stays small.
func (w *Writer) nextSize() int64 {
	if w.supply.freeBytes() > 0 {
		return w.supply.config.Size
	}
	return max(format.MinSegmentSize, min(2*w.lastSize, w.supply.config.Size))
}

// prepare starts on the segment after the tail, in the background.
func (w *Writer) prepare(durable format.Position) {
	if w.spare != nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	p := &preparation{cancel: cancel, done: make(chan struct{})}
	w.spare = p
	size := w.nextSize()
	go func() {
		defer close(p.done)
		defer cancel()
		if p.file, p.err = w.extend(ctx, size, durable); p.err == nil {
			p.index = newIndex(size)
			w.spareBytes.Store(size)
		}
	}()
}

// extend adds a segment to the end of the range.
func (w *Writer) extend(ctx context.Context, size int64, durable format.Position) (*file, error) {
	state := w.control.State()
	sequence := state.LastSegment + 1
	if sequence-state.First.Segment >= format.MaxSegments {
		return nil, fmt.Errorf("%w: a log has at most %d segments", syscall.ENOSPC, format.MaxSegments)
	}
	f, err := w.supply.make(ctx, sequence, size)
	if err != nil {
		return nil, err
	}
	// The header and the name are durable before the range takes the segment in, so that inside
	// the range a missing file or a bad header is always damage.
	err = w.control.Update(func(state *format.Control) {
		state.LastSegment = sequence
		state.Advance(durable)
	})
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// takeSpare waits for the preparation, if there is one, and returns it.
func (w *Writer) takeSpare() *preparation {
	p := w.spare
	if p == nil {
		return &preparation{}
	}
	<-p.done
	w.spare = nil
	w.spareBytes.Store(0)
	return p
}

// stopPreparing leaves a spare segment, if there is one, in the range for the caller to drop.
// It returns the preparation's error if that is final.
func (w *Writer) stopPreparing() error {
	if w.spare != nil {
		w.spare.cancel()
	}
	p := w.takeSpare()
	w.setAside(p.file)
	if errors.Is(p.err, context.Canceled) || errors.As(w.refuse(p.err), new(Refusal)) {
		return nil
	}
	return p.err
}

func (w *Writer) setAside(f *file) {
	if f != nil && !w.supply.park(f) {
		_ = f.Close() // it holds no record
	}
}

// MakeRoom makes a call of size bytes fit. Any error but a Refusal is final.
func (w *Writer) MakeRoom(size int64) error {
	err := w.makeRoom(size)
	if state := w.control.State(); vfs.IsFull(err) && errors.As(err, new(Refusal)) &&
		state.First.Index == w.next.Index && state.First.Segment <= state.LastSegment {
		// The disk is full and the log is empty: its own segments are the room that there is.
		if err = w.restartRange(func(*format.Control) {}); err == nil {
			err = w.makeRoom(size)
		}
	}
	if err != nil || w.spiller == nil || !w.inline {
		return err
	}
	// Store would wait for the ring too, but a wait here is one that the caller can give up.
	limit, err := w.spiller.room(size + format.Line)
	w.limit = min(format.Limit(w.tail.header.Size), limit-format.Line)
	return err
}

func (w *Writer) makeRoom(size int64) error {
	if w.tail == nil && w.next.Segment <= w.control.State().LastSegment {
		if err := w.resume(); err != nil {
			return w.refuse(err)
		}
	}
	if w.tail != nil && w.next.Offset+size <= format.Limit(w.tail.header.Size) {
		return nil
	}
	// The ring holds bytes of one segment at a time.
	if err := w.spillTo(w.next); err != nil {
		return err
	}
	f, x, err := w.nextSegment(format.SegmentSizeFor(size))
	if err != nil {
		return w.refuse(err)
	}
	if w.tail == nil {
		w.adopt(f, x)
		return nil
	}
	if err := w.seal(); err != nil {
		return errors.Join(err, f.Close())
	}
	sealed := w.catalog.View().segment(w.next.Segment)
	w.leave()
	w.next = w.next.NextSegment()
	if err = w.moveRing(); err == nil {
		err = w.Publish(w.next)
	}
	if err != nil {
		return errors.Join(err, f.Close())
	}
	sealed.growing.Store(nil)
	w.adopt(f, x)
	return nil
}

// nextSegment returns an empty segment of at least need bytes, the last of the range.
func (w *Writer) nextSegment(need int64) (*file, *index, error) {
	switch p := w.takeSpare(); {
	case p.err != nil && !errors.As(w.refuse(p.err), new(Refusal)):
		return nil, nil, p.err
	case p.file != nil && p.file.header.Size >= need:
		return p.file, p.index, nil
	case p.file != nil:
		w.setAside(p.file)
		sequence := p.file.header.Sequence
		if err := w.control.Update(func(state *format.Control) { state.LastSegment = sequence - 1 }); err != nil {
			return nil, nil, err
		}
		w.supply.release(sequence, sequence)
	}
	// On a disk that is nearly full, a smaller segment is better than none.
	for size := max(need, w.nextSize()); ; size = max(need, size/2&^(format.DataStart-1)) {
		f, err := w.extend(context.Background(), size, w.next)
		if err == nil {
			return f, newIndex(size), nil
		}
		if !vfs.IsFull(err) || w.control.Err() != nil || size == need && w.supply.freeBytes() == 0 {
			return nil, nil, err
		}
		w.supply.dropFree()
	}
}

// seal closes the tail to records. The seal is durable before the next segment takes any, so a
// record there proves that everything here was durable.
func (w *Writer) seal() error {
	if w.index.count.Load() == 0 {
		w.index.add(w.next)
	}
	record := make([]byte, format.HeaderSize)
	w.salt.PutRecord(record, w.next.Offset, format.Header{Index: w.next.Index, Epoch: w.epoch, Flags: format.Seal}, nil)
	// WriteTail may clear the rest of its block, so the trailer comes second.
	if err := w.tail.WriteTail(record, w.next.Offset); err != nil {
		return err
	}
	trailer := w.index.trailer
	trailer.Entries = w.index.entries()
	encoded := w.salt.EncodeTrailer(trailer)
	// Starting on a block, where the seal leaves it free, spares direct I/O a read.
	start := w.tail.header.Size - int64(len(encoded))
	if lead := fileio.BlockPrefix(start); start-int64(lead) >= w.next.Offset+format.HeaderSize {
		encoded = append(make([]byte, lead, lead+len(encoded)), encoded...)
	}
	if _, err := w.tail.WriteAt(encoded, w.tail.header.Size-int64(len(encoded))); err != nil {
		return err
	}
	return w.tail.Sync()
}

// resume reopens the segment in which the log ends.
func (w *Writer) resume() error {
	// Indexing the tail may start in the segment before it, which must not be freed meanwhile.
	w.ranging.Lock()
	defer w.ranging.Unlock()
	v := w.catalog.View()
	if err := w.catalog.Check(v, w.next.Segment); err != nil {
		return err
	}
	h, err := w.catalog.handle(v.segment(w.next.Segment))
	if err != nil {
		return err
	}
	x, err := w.catalog.tailIndex(v, h.header.Size)
	if err != nil {
		return err
	}
	f := w.supply.unpark(w.next.Segment)
	if f == nil {
		open, err := w.supply.open(w.catalog.Path(w.next.Segment), w.next.Offset)
		if err != nil {
			return err
		}
		f = &file{open, h.header}
	}
	w.adopt(f, x)
	return nil
}

// tailIndex returns an index of the live records in v's last segment, for the Writer to go on with.
func (c *Catalog) tailIndex(v *View, size int64) (*index, error) {
	x, e := newIndex(size), v.End()
	if !v.tailHasRecords() {
		return x, nil
	}
	if _, _, err := c.Find(v, e.Index-1); err != nil {
		return nil, err
	}
	learned, err := c.indexOf(v, v.segment(e.Segment))
	if err != nil {
		return nil, err
	}
	for _, entry := range learned.entries() {
		x.note(learned.position(e.Segment, entry))
	}
	return x, nil
}
