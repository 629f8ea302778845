package wal

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/segment"
)

// purgePiece is how much of the tail or the buffer is erased at a time, while appends wait.
const purgePiece = 2 << 20

// Purge erases what the log has dropped. When it returns nil, no file of the log or its buffer holds a byte of a
// record, key or value that was dropped before the call, even after a crash, and no new backup does. It removes the
// directories "cut-*" and "salvage-*". Backups that exist keep what they have, and so may the file system and the
// device, in blocks that no file owns.
//
// Other calls go on meanwhile. Purge needs no disk space, except to replace a file that has a second name or that a
// backup is reading: without room for that it is ErrFull. If damage hides which bytes of a segment are live, it erases
// the others and returns ErrCorrupt. If it is interrupted, call it again.
func (l *Log) Purge(ctx context.Context) error {
	if err := l.writable(); err != nil {
		return l.wrap("purge", err)
	}
	// Files go round, from the range to the pool and back. From here on none enters the pool with dropped bytes,
	// so one pass from the pool to the range meets them all.
	defer l.manager.BeginPurge()()
	p := purge{log: l}
	steps := []func(context.Context) error{
		p.awaitDisposals,
		p.eraseIdleFiles,
		p.dropSpare,
		p.eraseSegments,
		p.eraseBuffer,
		p.eraseOldMeta,
		p.removeStrays,
		p.removeKept,
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return p.damage
}

// purge is one call of Purge. It holds the Log's locks for a segment at a time, and keeps appends waiting for a piece.
type purge struct {
	log    *Log
	last   uint64 // the last segment that can hold dropped bytes
	damage error  // the first that kept a segment from being erased
}

// locked runs step with truncations, SetMeta and Close kept waiting.
func (p *purge) locked(ctx context.Context, step func() error) error {
	if err := ctx.Err(); err != nil {
		return p.log.wrap("purge", err)
	}
	return p.log.truncate("purge", step)
}

// alone runs step with appends kept waiting too. Its error is final, unless the manager says otherwise.
func (p *purge) alone(step func() error) error {
	return p.log.queue.Exclusive(func() error { return p.log.queue.Classify(step()) })
}

func (p *purge) lockedAlone(ctx context.Context, step func() error) error {
	return p.locked(ctx, func() error { return p.alone(step) })
}

// awaitDisposals outlasts those that began before the purge. Making a segment may include one.
func (p *purge) awaitDisposals(ctx context.Context) error {
	_ = p.log.manager.AwaitSpare(ctx) // so that appends need not wait for it too
	return p.lockedAlone(ctx, func() error { return p.log.manager.AwaitSpare(ctx) })
}

func (p *purge) eraseIdleFiles(ctx context.Context) error {
	err := p.log.manager.EraseIdle(ctx)
	if p.log.closed.Load() {
		return p.log.wrap("purge", ErrClosed)
	}
	return p.log.wrap("purge", p.log.queue.Classify(err))
}

func (p *purge) dropSpare(ctx context.Context) error {
	return p.lockedAlone(ctx, func() error {
		p.last = p.log.tail.Encoder.Next.Segment
		return p.log.tail.DropSpare()
	})
}

func (p *purge) eraseSegments(ctx context.Context) error {
	for at := (format.Position{}); at.Segment <= p.last; {
		err := p.locked(ctx, func() (err error) {
			at, err = p.eraseFrom(ctx, at)
			return err
		})
		if errors.Is(err, ErrCorrupt) && !errors.Is(err, ErrFailed) {
			p.damage = cmp.Or(p.damage, err)
			at = format.Position{Segment: at.Segment + 1}
		} else if err != nil {
			return err
		}
	}
	return nil
}

// eraseFrom erases a sealed segment or a piece of the tail, and returns where to go on.
func (p *purge) eraseFrom(ctx context.Context, at format.Position) (format.Position, error) {
	l := p.log
	v := l.catalog.View()
	if first := v.State.First.Segment; at.Segment < first {
		return format.Position{Segment: first}, nil
	}
	following := format.Position{Segment: at.Segment + 1}
	tail := v.End().Segment
	if at.Segment > min(tail, l.control.State().LastSegment) {
		return following, nil
	}
	if at.Segment == tail {
		return p.eraseTailFrom(ctx, v, at)
	}
	dead, err := l.catalog.Dead(ctx, v, at.Segment)
	if err != nil {
		return at, err
	}
	return following, l.queue.Classify(l.manager.EraseSealed(ctx, at.Segment, dead))
}

func (p *purge) eraseTailFrom(ctx context.Context, v *segment.View, at format.Position) (format.Position, error) {
	l := p.log
	var dead []vfs.Span
	var err error
	if at.Offset == 0 {
		if dead, err = l.catalog.Dead(ctx, v, at.Segment); err != nil {
			return at, err
		}
	}
	err = p.alone(func() error {
		end := l.tail.Encoder.Next
		if end.Segment != at.Segment {
			return nil // it has been sealed meanwhile
		}
		piece := vfs.Span{Start: max(at.Offset, end.Offset)}
		piece.End = piece.Start + purgePiece
		done, err := l.tail.Erase(ctx, dead, piece)
		at.Offset = piece.End
		if done {
			at = format.Position{Segment: at.Segment + 1}
		}
		return err
	})
	return at, err
}

func (p *purge) eraseBuffer(ctx context.Context) error {
	l := p.log
	for at := int64(0); at < l.buffer.capacity; at += purgePiece {
		err := p.lockedAlone(ctx, func() error {
			return l.buffer.flusher.Erase(l.tail.Encoder.Next, vfs.Span{Start: at, End: at + purgePiece})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *purge) eraseOldMeta(ctx context.Context) error {
	return p.locked(ctx, func() error { return p.log.final(p.log.control.EraseOld()) })
}

func (p *purge) removeStrays(ctx context.Context) error {
	_ = p.log.manager.AwaitSpare(ctx) // so that appends need not wait for it too
	return p.lockedAlone(ctx, func() error { return p.log.tail.RemoveStrays(ctx) })
}

// removeKept removes what repairs, salvages and updates have kept, and makes every removal so far durable.
func (p *purge) removeKept(ctx context.Context) error {
	dir := p.log.dir
	return p.locked(ctx, func() error {
		names, err := dir.ReadDir(dir.Path())
		if err != nil {
			return err
		}
		for _, name := range names {
			if !format.IsKeptName(name) {
				continue
			}
			if err := removeAll(ctx, dir, dir.Join(name)); err != nil {
				return err
			}
		}
		return p.log.final(dir.SyncDir(dir.Path()))
	})
}

// removeAll removes a file or a tree. It follows no symbolic link.
func removeAll(ctx context.Context, dir *vfs.Dir, path string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	err := dir.Remove(path)
	if !errors.Is(err, fs.ErrExist) { // which a directory that is not empty matches
		return err
	}
	names, err := dir.ReadDir(path)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := removeAll(ctx, dir, filepath.Join(path, name)); err != nil {
			return err
		}
	}
	return dir.Remove(path)
}
