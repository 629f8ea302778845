package recovery

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/pmemkit/pmem/wal/internal/format"
)

// Repair ends the log at the Report's Cut, and returns the directory that keeps the files as they
// were from there on. The caller holds the writer's lock. Until the last step the log stays
// damaged, so after a crash Repair is simply run again.
func (r *Report) Repair(ctx context.Context, modes Modes) (kept string, err error) {
	dir, file, old, cut := r.log.Dir, r.log.Control, r.State, r.Cut
	firstMoved, last := cut.Segment+1, min(cut.Segment, old.LastSegment) // a log that is only a gap may have no segment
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
	if err := r.keep(ctx, kept, firstMoved, modes); err != nil {
		return "", err
	}
	if old.Checkpoint.Before(r.Cut) && r.plan.unflushed == r.plan.End {
		if err := r.log.rewriteTail(old, r.plan.unsynced, r.Cut); err != nil {
			return "", err
		}
	}
	err = file.Update(func(state *format.Control) {
		state.BeginEpoch(format.NextEpoch(old.Epoch, dir.Random()), cut.Index, cut.Index)
		state.Checkpoint, state.LastSegment, state.Clean = cut, last, true
		state.Buffer = format.Binding{}
		if empty {
			state.First = cut
		}
		if cut.Index < r.End.Index || r.OpenEnded {
			state.RollBack()
		}
	})
	if err != nil || empty || old.Empty() {
		return kept, err
	}
	// Any sooner, and a crash would leave what passes for a torn tail, with the loss unreported.
	return kept, r.restore(ctx, modes)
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
func (r *Report) keep(ctx context.Context, kept string, firstMoved uint64, modes Modes) error {
	var copied []uint64
	if firstMoved > r.State.First.Segment {
		copied = append(copied, firstMoved-1)
	}
	if err := r.log.Keep(ctx, kept, r.State.Log, copied, modes); err != nil {
		return err
	}
	// The last goes first: should the proof of damage go with it, its absence is damage too.
	dir := r.log.Dir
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

// restore makes the segment of the cut fit for appends again, if it has lost its end or has unreadable pages.
func (r *Report) restore(ctx context.Context, modes Modes) error {
	catalog := r.log.files(r.State)
	defer catalog.Close()
	header, err := catalog.Header(catalog.View(), r.Cut.Segment)
	if err != nil {
		return err
	}
	return Restore(ctx, r.log.Dir, header, r.State.Owner, modes.File)
}
