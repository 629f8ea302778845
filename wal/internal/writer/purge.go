package writer

import (
	"cmp"
	"context"
	"errors"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/segment"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// purgePiece is how much of the tail or the buffer is erased at a time, while appends wait.
const purgePiece = 2 << 20

// purge is one call of Purge. It holds the Writer's locks for a segment at a time, and keeps appends waiting for a
// piece.
type purge struct {
	*Writer
	ctx    context.Context
	last   uint64 // the last segment that can hold dropped bytes
	damage error  // the first that kept a segment from being erased
}

// Purge erases what the log has dropped.
func (w *Writer) Purge(ctx context.Context) error {
	// Files go round, from the range to the pool and back. From here on none enters the pool with dropped bytes,
	// so one pass from the pool to the range meets them all.
	defer w.segments.BeginPurge()()
	p := purge{Writer: w, ctx: ctx}
	for _, step := range []func() error{
		p.awaitDisposals, p.eraseIdleFiles, p.dropSpare, p.eraseSegments, p.eraseBuffer, p.eraseOldMeta,
		p.removeStrays, p.removeKept,
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return p.damage
}

// locked runs step with truncations, SetMeta and Close kept waiting.
func (p *purge) locked(step func() error) error {
	if err := p.ctx.Err(); err != nil {
		return err
	}
	return p.swept(p.change(step))
}

// alone runs step with appends kept waiting too. Its error is final, unless the pool says otherwise.
func (p *purge) alone(step func() error) error {
	return p.exclusive(func() error { return p.classify(step()) })
}

func (p *purge) lockedAlone(step func() error) error {
	return p.locked(func() error { return p.alone(step) })
}

// awaitDisposals outlasts those that began before the purge. Making a segment may include one.
func (p *purge) awaitDisposals() error {
	_ = p.segments.AwaitSpare(p.ctx) // so that appends need not wait for it too
	return p.lockedAlone(func() error { return p.segments.AwaitSpare(p.ctx) })
}

func (p *purge) eraseIdleFiles() error {
	err := p.segments.EraseIdle(p.ctx)
	if errors.Is(p.Err(), store.ErrClosed) {
		return store.ErrClosed
	}
	return p.classify(err)
}

// dropSpare retires the segment after the tail. The next commit starts on another, if that is due.
func (p *purge) dropSpare() error {
	return p.lockedAlone(func() error {
		p.last = p.encoder.Next.Segment
		if err := p.segments.StopPreparing(); err != nil {
			return err
		}
		if p.tail.file != nil {
			p.tail.prepareAt = p.segments.PrepareAt(p.tail.file.Header.Size)
		}
		return p.segments.DropAfter(p.last)
	})
}

func (p *purge) eraseSegments() error {
	for at := (format.Position{}); at.Segment <= p.last; {
		err := p.locked(func() (err error) {
			at, err = p.eraseFrom(at)
			return err
		})
		if errors.Is(err, format.ErrCorrupt) && !errors.Is(err, store.ErrFailed) {
			p.damage = cmp.Or(p.damage, err)
			at = format.Position{Segment: at.Segment + 1}
		} else if err != nil {
			return err
		}
	}
	return nil
}

// eraseFrom erases a sealed segment or a piece of the tail, and returns where to go on.
func (p *purge) eraseFrom(at format.Position) (_ format.Position, err error) {
	v := p.Catalog.View()
	first, last, following := v.State.First.Segment, v.End().Segment, format.Position{Segment: at.Segment + 1}
	switch {
	case at.Segment < first:
		return format.Position{Segment: first}, nil
	case at.Segment > min(last, p.Control.State().LastSegment):
		return following, nil
	}
	var dead []vfs.Span
	var patches []segment.Patch
	if at.Offset == 0 || at.Segment < last {
		if dead, patches, err = p.Catalog.Dead(p.ctx, v, at.Segment); err != nil {
			return at, err
		}
	}
	if at.Segment < last {
		return following, p.classify(p.segments.EraseSealed(p.ctx, at.Segment, dead, patches))
	}
	err = p.alone(func() error {
		end := p.encoder.Next
		if end.Segment != at.Segment {
			return nil // it has been sealed meanwhile
		}
		start := max(at.Offset, end.Offset)
		done, err := p.eraseTail(dead, patches, vfs.Span{Start: start, End: start + purgePiece})
		at.Offset = start + purgePiece
		if done {
			at = following
		}
		return err
	})
	return at, err
}

// eraseTail erases the tail's dead spans, and a piece after the log's end. It reports whether no more follows that.
func (p *purge) eraseTail(dead []vfs.Span, patches []segment.Patch, piece vfs.Span) (done bool, err error) {
	t, end, backup := p.tail, p.encoder.Next, p.Control.State().Backup
	if err := t.medium.Flush(end); err != nil {
		return false, err
	}
	if err := t.check(); err != nil {
		return false, err
	}
	done, replaced, err := p.segments.EraseTail(p.ctx, end.Segment, dead, piece, patches)
	if t.file != nil {
		t.file.ForgetBlocks() // or direct I/O would write the old bytes back, as a block prefix
	}
	if !replaced || err != nil {
		return done, err
	}
	// Only a new epoch makes readers in other processes open the copy.
	defer p.segments.ForgetFile(end.Segment)
	return done, t.newEpoch(func(state *format.Control) {
		state.Checkpoint, state.LastSegment, state.Backup = end, end.Segment, backup
	})
}

func (p *purge) eraseBuffer() (err error) {
	for at := int64(0); at < p.medium.Backlog().Capacity && err == nil; at += purgePiece {
		piece := vfs.Span{Start: at, End: at + purgePiece}
		err = p.lockedAlone(func() error { return p.medium.Erase(p.encoder.Next, piece) })
	}
	return err
}

func (p *purge) eraseOldMeta() error {
	return p.locked(func() error { return p.fail(p.Control.EraseOld()) })
}

func (p *purge) removeStrays() error {
	_ = p.segments.AwaitSpare(p.ctx) // so that appends need not wait for it too
	return p.lockedAlone(func() error { return p.segments.RemoveStrays(p.ctx) })
}

// removeKept also makes every removal so far durable.
func (p *purge) removeKept() error {
	dir := p.files.Dir
	return p.locked(func() error {
		if err := store.RemoveKept(p.ctx, dir); err != nil {
			return err
		}
		return p.fail(dir.SyncDir(dir.Path()))
	})
}
