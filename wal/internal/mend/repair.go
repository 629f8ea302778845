package mend

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/recovery"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// Repair cuts the log at its first damage. It returns what it found, and the directory that keeps what it cut.
func Repair(
	ctx context.Context, files recovery.Files, owner string, progress func(done, total int64),
) (r *Report, kept string, err error) {
	if err := store.Peek(files.Dir, store.Applicant{Owner: owner}.Admit); err != nil {
		return nil, "", err
	}
	lock := store.LazyLock{Dir: files.Dir, Mode: files.Mode}
	defer lock.Release()
	if err := lock.TakeIfPresent(); err != nil {
		return nil, "", err
	}
	control, err := store.OpenAlone(files.Dir)
	if err != nil {
		return nil, "", err
	}
	defer control.Close() //nolint:errcheck // it is synced if it is written
	defer files.DropBehind(control.State())()
	r, err = verify(ctx, files, control, progress)
	switch {
	case err != nil:
		return nil, "", err
	case len(r.Damage) == 0 && lock.Held():
		return r, "", r.confirm(control)
	case len(r.Damage) == 0 || r.Stale() != nil:
		return r, "", r.Stale()
	}
	if err = lock.TakeUnchanged(control, r.State); err == nil {
		kept, err = r.cut(ctx, control)
	}
	if err != nil {
		return r, kept, err
	}
	return r, kept, files.Source.ReleaseBound(r.State)
}

// AcceptRollback clears the mark of a log that is rolled back.
func AcceptRollback(files recovery.Files) error {
	lock, err := store.Acquire(files.Dir, files.Mode)
	if err != nil {
		return err
	}
	defer lock.Close() //nolint:errcheck // it holds nothing that must last
	control, err := store.OpenAlone(files.Dir)
	if err != nil {
		return err
	}
	defer control.Close() //nolint:errcheck // it is synced if it is written
	if err := control.Sync(); err != nil || !control.State().RolledBack {
		return err
	}
	return control.Update(func(state *format.Control) { state.RolledBack = false })
}

// cut ends the log at the Report's Cut, and returns the directory that keeps the files as they
// were from there on. The caller holds the writer's lock. Until the last step the log stays
// damaged, so after a crash Repair is simply run again.
func (r *Report) cut(ctx context.Context, file *store.Control) (kept string, err error) {
	dir, old, cut := r.files.Dir, r.State, r.Cut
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
	if err := r.files.RewriteTail(old, r.plan.Unflushed, r.plan.End); err != nil {
		return "", err
	}
	if err := r.keep(ctx, kept, firstMoved); err != nil {
		return "", err
	}
	if old.Checkpoint.Before(r.Cut) && r.plan.Unflushed == r.plan.End {
		if err := r.files.RewriteTail(old, r.plan.Unsynced, r.Cut); err != nil {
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
	return kept, r.restore(ctx)
}

// confirm is cut for a log without damage, and changes no byte. An earlier Repair may have died
// before its last syncs, which leaves the cut or the restored length in the page cache alone.
func (r *Report) confirm(file *store.Control) error {
	last := r.State.Checkpoint.Segment
	if err := file.Sync(); err != nil || last > r.State.LastSegment {
		return err
	}
	return store.Confirm(r.files.Dir, r.files.Path(r.State, last), os.O_RDWR)
}

// keep copies the files that will be written again, and moves the segments from firstMoved on.
func (r *Report) keep(ctx context.Context, kept string, firstMoved uint64) error {
	var copied []uint64
	if firstMoved > r.State.First.Segment {
		copied = append(copied, firstMoved-1)
	}
	if err := keepFiles(ctx, r.files, kept, r.State.Log, copied); err != nil {
		return err
	}
	// The last goes first: should the proof of damage go with it, its absence is damage too.
	dir := r.files.Dir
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

// keepFiles copies the control file, the given segments and the buffer.
func keepFiles(ctx context.Context, files recovery.Files, path string, id format.LogID, sequences []uint64) error {
	kept, err := store.Keep(ctx, files.Dir, path, id, sequences, files.Mode)
	if err != nil {
		return err
	}
	return files.Source.Save(kept)
}

// restore makes the segment of the cut fit for appends again, if it has lost its end or has unreadable pages.
func (r *Report) restore(ctx context.Context) error {
	catalog := r.files.Segments(r.State)
	defer catalog.Close()
	header, err := catalog.Header(catalog.View(), r.Cut.Segment)
	if err != nil {
		return err
	}
	return store.Restore(ctx, r.files.Dir, header, r.State.Owner, r.files.Mode)
}
