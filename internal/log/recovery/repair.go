package recovery

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/pmemkit/pmem/internal/log/control"
	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// Modes are the permissions of what Repair creates.
type Modes struct{ File, Dir fs.FileMode }

// Repair ends the log at the Survey's Cut, and returns the directory that keeps the files as they
// were from there on. The caller holds the writer's lock. Until the last step the log stays
// damaged, so after a crash Repair is simply run again.
func (s *Survey) Repair(ctx context.Context, dir string, file *control.File, modes Modes) (kept string, err error) {
	old, cut := s.State, s.Cut
	firstMoved, last := cut.Segment+1, cut.Segment
	empty := cut.Index == old.First.Index
	if empty {
		// Not even the first segment is known to be sound, so the range starts afresh.
		firstMoved, last = old.First.Segment, old.LastSegment
		cut = format.Position{Segment: last, Index: cut.Index, Volume: cut.Volume}.NextSegment()
	}
	// The epoch in the name makes a second attempt add to what the first one kept.
	kept = filepath.Join(dir, fmt.Sprintf("cut-%d", old.Epoch))
	if err := file.Settle(); err != nil {
		return "", err
	}
	if s.plan.buffer != nil { // so that what is kept has the buffer's records
		if err := s.plan.Secure(dir, old); err != nil {
			return "", err
		}
	}
	if err := s.keep(ctx, dir, kept, firstMoved, modes); err != nil {
		return "", err
	}
	if plan := s.plan; plan.buffer == nil && old.Checkpoint.Before(s.Cut) && plan.Unproven.Before(s.Cut) {
		plan.End = s.Cut
		if err := plan.Secure(dir, old); err != nil {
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
	return kept, s.restoreLength(dir)
}

// Confirm is Repair for a log without damage, and changes no byte. An earlier Repair may have died
// before its last syncs, which leaves the cut or the restored length in the page cache alone.
func (s *Survey) Confirm(dir string, file *control.File) error {
	if err := file.Settle(); err != nil || s.State.Checkpoint.Segment > s.State.LastSegment {
		return err
	}
	tail, err := vfs.Open(filepath.Join(dir, s.State.Log.SegmentName(s.State.Checkpoint.Segment)), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	return errors.Join(tail.Sync(), tail.Close())
}

// keep copies the files that will be written again, and moves the segments from firstMoved on.
func (s *Survey) keep(ctx context.Context, dir, kept string, firstMoved uint64, modes Modes) error {
	if err := vfs.MkdirAll(kept, modes.Dir); err != nil {
		return err
	}
	// An earlier attempt may have made the directory and died. Nothing moves into one that can vanish.
	if err := vfs.SyncDir(dir); err != nil {
		return err
	}
	copied := []string{format.ControlName}
	if firstMoved > s.State.First.Segment {
		copied = append(copied, s.State.Log.SegmentName(firstMoved-1))
	}
	for _, name := range copied {
		if err := saveOnce(filepath.Join(kept, name), modes.File, copyOf(ctx, filepath.Join(dir, name))); err != nil {
			return err
		}
	}
	if buffer := s.plan.buffer; buffer != nil {
		image := func(dst *vfs.File) error { return buffer.Image(dst.WriteAt) }
		if err := saveOnce(filepath.Join(kept, "buffer"), modes.File, image); err != nil {
			return err
		}
	}
	// The last goes first: should the proof of damage go with it, its absence is damage too.
	for sequence := s.State.LastSegment; sequence >= firstMoved; sequence-- {
		name := s.State.Log.SegmentName(sequence)
		if err := vfs.Rename(filepath.Join(dir, name), filepath.Join(kept, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	// The moves are durable before the range shrinks, or Open would delete the files as garbage.
	if err := vfs.SyncDir(kept); err != nil {
		return err
	}
	return vfs.SyncDir(dir)
}

func copyOf(ctx context.Context, from string) func(*vfs.File) error {
	return func(dst *vfs.File) error {
		src, err := vfs.Open(from, os.O_RDONLY, 0)
		if err != nil {
			return err
		}
		return errors.Join(copyAll(ctx, dst, src), src.Close())
	}
}

// saveOnce makes to a whole file by fill, unless an earlier attempt did.
func saveOnce(to string, mode fs.FileMode, fill func(*vfs.File) error) error {
	if _, err := vfs.Stat(to); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	temporary := to + ".new"
	dst, err := vfs.Open(temporary, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	if err != nil {
		return err
	}
	if err = fill(dst); err == nil {
		err = dst.Sync()
	}
	_ = dst.DropCache(0, 0) // only a hint
	if err = errors.Join(err, dst.Close()); err != nil {
		_ = vfs.Remove(temporary) // the next attempt overwrites it
		return err
	}
	return vfs.Rename(temporary, to)
}

func copyAll(ctx context.Context, dst, src *vfs.File) error {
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
func (s *Survey) restoreLength(dir string) error {
	catalog := whole(dir, s.State)
	defer catalog.Close()
	size, err := catalog.DeclaredSize(catalog.View(), s.Cut.Segment)
	if err != nil {
		return err
	}
	file, err := vfs.Open(catalog.Path(s.Cut.Segment), os.O_RDWR, 0)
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
