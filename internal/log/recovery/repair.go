package recovery

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/internal/log/segment"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// Modes are the permissions of what Repair creates.
type Modes struct{ File, Dir fs.FileMode }

// Repair ends the log at the Report's Cut, and returns the directory that keeps the files as they
// were from there on. The caller holds the writer's lock. Until the last step the log stays
// damaged, so after a crash Repair is simply run again.
func (r *Report) Repair(ctx context.Context, modes Modes) (kept string, err error) {
	dir, file, old, cut := r.log.Dir, r.log.Control, r.State, r.Cut
	firstMoved, last := cut.Segment+1, cut.Segment
	empty := cut.Index == old.First.Index
	if empty {
		// Not even the first segment is known to be sound, so the range starts afresh.
		firstMoved, last = old.First.Segment, old.LastSegment
		cut = format.Position{Segment: last, Index: cut.Index, Logical: cut.Logical}.NextSegment()
	}
	// The epoch in the name makes a second attempt add to what the first one kept.
	kept = dir.Join(fmt.Sprintf("cut-%d", old.Epoch))
	if err := file.Sync(); err != nil {
		return "", err
	}
	// What is kept must have the buffer's records.
	if err := r.log.rewriteTail(old, r.plan.unflushed, r.plan.End); err != nil {
		return "", err
	}
	if err := r.keep(ctx, dir, kept, firstMoved, modes); err != nil {
		return "", err
	}
	if old.Checkpoint.Before(r.Cut) && r.plan.unflushed == r.plan.End {
		if err := r.log.rewriteTail(old, r.plan.unsynced, r.Cut); err != nil {
			return "", err
		}
	}
	err = file.Update(func(state *format.Control) {
		state.Epoch++
		state.Checkpoint, state.LastSegment, state.Clean = cut, last, true
		state.Buffer = format.Binding{}
		if empty {
			state.First = cut
		}
	})
	if err != nil || empty {
		return kept, err
	}
	// Any sooner, and a crash would leave what passes for a torn tail, with the loss unreported.
	return kept, r.restoreLength(dir)
}

// Confirm is Repair for a log without damage, and changes no byte. An earlier Repair may have died
// before its last syncs, which leaves the cut or the restored length in the page cache alone.
func (r *Report) Confirm() error {
	if err := r.log.Control.Sync(); err != nil || r.State.Checkpoint.Segment > r.State.LastSegment {
		return err
	}
	return r.log.syncSegment(r.State, r.State.Checkpoint.Segment, os.O_RDWR)
}

func (l Log) syncSegment(state *format.Control, sequence uint64, flag int) error {
	file, err := l.Dir.Open(l.Dir.Join(state.Log.SegmentName(sequence)), flag, 0)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// keep copies the files that will be written again, and moves the segments from firstMoved on.
func (r *Report) keep(ctx context.Context, dir *vfs.Dir, kept string, firstMoved uint64, modes Modes) error {
	if err := dir.MkdirAll(kept, modes.Dir); err != nil {
		return err
	}
	// An earlier attempt may have made the directory and died. Nothing moves into one that can vanish.
	if err := dir.SyncDir(dir.Path()); err != nil {
		return err
	}
	copied := []string{format.ControlName}
	if firstMoved > r.State.First.Segment {
		copied = append(copied, r.State.Log.SegmentName(firstMoved-1))
	}
	for _, name := range copied {
		if err := saveOnce(dir, filepath.Join(kept, name), modes.File, copyOf(ctx, dir, dir.Join(name))); err != nil {
			return err
		}
	}
	save := func(name string, fill func(io.WriterAt) error) error {
		return saveOnce(dir, filepath.Join(kept, name), modes.File, fill)
	}
	if err := r.log.Source.Save(save); err != nil {
		return err
	}
	// The last goes first: should the proof of damage go with it, its absence is damage too.
	for sequence := r.State.LastSegment; sequence >= firstMoved; sequence-- {
		name := r.State.Log.SegmentName(sequence)
		if err := dir.Rename(dir.Join(name), filepath.Join(kept, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	// The moves are durable before the range shrinks, or Open would delete the files as garbage.
	if err := dir.SyncDir(kept); err != nil {
		return err
	}
	return dir.SyncDir(dir.Path())
}

func copyOf(ctx context.Context, dir *vfs.Dir, from string) func(io.WriterAt) error {
	return func(dst io.WriterAt) error {
		src, err := dir.Open(from, os.O_RDONLY, 0)
		if err != nil {
			return err
		}
		return errors.Join(copyAll(ctx, dst, src), src.Close())
	}
}

// saveOnce makes to a whole file by fill, unless an earlier attempt did.
func saveOnce(dir *vfs.Dir, to string, mode fs.FileMode, fill func(io.WriterAt) error) error {
	if _, err := dir.Stat(to); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	temporary := to + ".new"
	_ = dir.Remove(temporary) // if it stays, Open fails
	dst, err := dir.Open(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	if err = fill(dst); err == nil {
		err = dst.Sync()
	}
	_ = dst.DropCache(0, 0) // only a hint
	if err = errors.Join(err, dst.Close()); err != nil {
		_ = dir.Remove(temporary) // the next attempt overwrites it
		return err
	}
	return dir.Rename(temporary, to)
}

func copyAll(ctx context.Context, dst io.WriterAt, src *vfs.File) error {
	buf := make([]byte, format.MinSegmentSize)
	for offset := int64(0); ctx.Err() == nil; offset += int64(len(buf)) {
		n, readErr := src.ReadAt(buf, offset)
		if readErr != nil && !errors.Is(readErr, io.EOF) {
			return readErr
		}
		if _, err := dst.WriteAt(buf[:n], offset); err != nil || readErr != nil {
			return err
		}
	}
	return ctx.Err()
}

// restoreLength gives the segment of the cut its size back, if it has lost its end.
func (r *Report) restoreLength(dir *vfs.Dir) error {
	catalog := whole(dir, r.State, segment.Files)
	defer catalog.Close()
	size, err := catalog.DeclaredSize(catalog.View(), r.Cut.Segment)
	if err != nil {
		return err
	}
	file, err := dir.Open(catalog.Path(r.Cut.Segment), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	have, err := file.Size()
	if err == nil && have < size {
		if err = file.Truncate(size); err == nil {
			err = file.Sync()
		}
	}
	return errors.Join(err, file.Close())
}
