package pool

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
)

// preparation is the making of the segment after the tail. On success it is in the range.
type preparation struct {
	cancel context.CancelFunc
	done   chan struct{}
	file   *Segment
	err    error
}

// readySpare returns the segment after the tail, if it has been made.
func (r *Range) readySpare() *Segment {
	p := r.spare.Load()
	if p == nil {
		return nil
	}
	select {
	case <-p.done:
		return p.file
	default:
		return nil
	}
}

// nextSize is twice what the last segment was given, so that a small log stays small, unless a free file suits.
func (r *Range) nextSize() int64 {
	written, free, config := r.written.Load(), r.pool.nextFreeSize(), &r.pool.config
	if free == config.Size && (written > format.MinSegmentSize/2 || config.Preallocate > 0) || free > 0 &&
		r.shortfall() > 0 {
		return free
	}
	grown := 2 * written
	if r.pool.zeroes() && r.commitSize.Load() >= written/4 && written > format.MinSegmentSize/2 {
		grown = 8 * written // or the next would fill before the one after it was ready
	}
	return max(format.MinSegmentSize, min(grown&^(format.DataStart-1), config.Size))
}

// Prepare starts on the segment after the tail, in the background.
func (r *Range) Prepare(durable format.Position) {
	ctx, cancel := context.WithCancel(context.Background())
	p := &preparation{cancel: cancel, done: make(chan struct{})}
	if !r.spare.CompareAndSwap(nil, p) {
		cancel()
		return
	}
	size := r.nextSize()
	r.wanted.Store(false)
	fill := r.fillingFor(size, false)
	go func() {
		defer close(p.done)
		defer cancel()
		p.file, p.err = r.extend(ctx, order{size, fill, false}, durable)
	}()
}

// order describes a segment that is to be made.
type order struct {
	size  int64
	fill  filling
	draws bool // a full disk takes it from the reserve
}

// extend adds a segment to the end of the range.
func (r *Range) extend(ctx context.Context, o order, durable format.Position) (*Segment, error) {
	state := r.control.State()
	sequence := state.LastSegment + 1
	if sequence-state.First.Segment >= format.MaxSegments {
		return nil, fmt.Errorf("%w: a log has at most %d segments", syscall.ENOSPC, format.MaxSegments)
	}
	f, err := r.makeSegment(ctx, sequence, o)
	if err != nil {
		return nil, err
	}
	// The header and the name are durable before the range takes the segment in, so that inside
	// the range a missing file or a bad header is always damage.
	if err := r.Update(durable, func(state *format.Control) { state.LastSegment = sequence }); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	f.Index = format.NewIndex(o.size)
	return f, nil
}

// takeSpare waits for the preparation, if there is one. It returns its segment, or its error if that is final.
func (r *Range) takeSpare() (*Segment, error) {
	p := r.spare.Load()
	if p == nil {
		return nil, nil
	}
	r.wanted.Store(true)
	<-p.done
	r.spare.Store(nil)
	if errors.Is(p.err, context.Canceled) || IsRetryable(r.classify(p.err)) {
		return nil, nil
	}
	return p.file, p.err
}

// StopPreparing leaves a spare segment, if there is one, in the range for the caller to drop.
func (r *Range) StopPreparing() error {
	if p := r.spare.Load(); p != nil {
		p.cancel()
	}
	f, err := r.takeSpare()
	r.pool.setAside(f)
	return err
}

// Next returns an empty segment that holds a batch of the given size, the last of the range. With exact it holds
// no more, and may come from the reserve.
func (r *Range) Next(batch int64, durable format.Position, exact bool) (*Segment, error) {
	spare, err := r.takeSpare()
	if err != nil {
		return nil, err
	}
	need, size := format.SegmentSizeFor(batch), r.roomy(batch)
	if exact {
		size = need
	}
	if spare != nil && (spare.Header.Size == size || spare.Header.Size > size && !exact) {
		return spare, nil
	}
	if spare != nil {
		r.pool.setAside(spare)
		if err := r.DropAfter(spare.Header.Sequence - 1); err != nil {
			return nil, err
		}
	}
	if !exact {
		size = max(size, r.nextSize())
	}
	// On a disk that is nearly full, a smaller segment is better than none.
	for {
		empty := r.pool.isEmpty()
		last := size == need && empty
		f, err := r.extend(context.Background(), order{size, r.fillingFor(size, true), exact}, durable)
		if !vfs.IsFull(err) || r.control.Err() != nil || last {
			return f, r.classify(err)
		}
		r.pool.sweep()
		r.pool.trim(0)
		if empty {
			size = max(need, size/2&^(format.DataStart-1))
		}
	}
}

// Resume reopens the segment in which the log ends, at the given position.
func (r *Range) Resume(end format.Position) (*Segment, error) {
	// Indexing the tail may start in the segment before it, which must not be freed meanwhile.
	r.leaving.Lock()
	defer r.leaving.Unlock()
	header, index, err := r.catalog.Tail()
	if err != nil {
		return nil, r.classify(err)
	}
	f, path := &Segment{Header: header, Index: index}, r.catalog.Path(end.Segment)
	bad := r.pool.badPagesOnceAllocated(path, end.Offset, header.Size)
	f.BadAhead = bad.Touch(end.Offset, header.Size)
	if f.BadAhead {
		f.handle, err = r.pool.openToSeal(header, end.Offset, bad)
	} else {
		f.handle, err = r.pool.reopen(r.pool.takeMapped(end.Segment), path, end.Offset)
	}
	if err != nil {
		return nil, r.classify(err)
	}
	return f, nil
}

// AwaitSpare waits for the segment that is being prepared, if one is.
func (r *Range) AwaitSpare(ctx context.Context) error {
	if p := r.spare.Load(); p != nil {
		select {
		case <-p.done:
		case <-ctx.Done():
		}
	}
	return harmless(ctx.Err())
}

// Use makes f the tail. The Catalog's View must reach it.
func (r *Range) Use(f *Segment) error {
	sequence := f.Header.Sequence
	r.written.Store(f.Header.Size)
	r.catalog.SetIndex(sequence, f.Index)
	r.catalog.SetSize(sequence, f.Header.Size)
	info, err := f.Handle().Stat()
	if err != nil {
		return err
	}
	// A spare segment may have been waiting for long.
	r.tail.Store(&named{r.catalog.Path(sequence), info})
	return r.Check()
}

// Populate readies the tail for writes up to end, and returns how far it is ready.
func (r *Range) Populate(f *Segment, end int64) (int64, error) {
	populated, err := f.populateTo(end)
	return populated, r.classify(err)
}

// SetAside takes back the tail once it is no longer written.
func (r *Range) SetAside(f *Segment) { r.pool.setAside(f) }

// NoteWritten says how much of the last tail was filled, if not all.
func (r *Range) NoteWritten(size int64) { r.written.Store(size) }
