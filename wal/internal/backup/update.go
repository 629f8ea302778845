package backup

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/reader"
	"github.com/pmemkit/pmem/wal/internal/segment"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// update brings an earlier backup up to date, in place. The copy is a whole log after each step:
// new bytes lie outside it until the last one.
type update struct {
	*backup
	control *store.Control
	lock    store.LazyLock // taken once there is something to change
}

// updateCopy makes the backup at path equal to the log.
func updateCopy(ctx context.Context, source *reader.Follower, path string, config Config) error {
	dir, err := store.OpenDir(path, config.KeepsMode)
	if err != nil {
		return err
	}
	defer dir.Close() //nolint:errcheck // it is synced if it is changed
	control, err := store.Open(dir, true)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s: %w, and holds no log; the first backup needs a new or empty directory", path,
			fs.ErrExist)
	}
	if err != nil {
		return err
	}
	defer control.Close() //nolint:errcheck // likewise
	// The backup that made it may have died before its name was durable.
	if err := vfs.SyncAncestors(path); err != nil {
		return err
	}
	u := &update{newBackup(source, dir, config), control, store.LazyLock{Dir: dir, Mode: config.Mode}}
	defer u.lock.Release()
	if next := control.State().Checkpoint.Index; u.Next != 0 && u.Next < next {
		return refusal("%s already reaches to record %d, and cannot end before %d", path, next-1, u.Next)
	}
	return u.retry(ctx, u.attempt)
}

func (u *update) snapshot(state *format.Control) segment.Snapshot {
	return segment.Snapshot{Dir: u.dir, State: state, End: state.Checkpoint, Source: segment.Files}
}

func (u *update) attempt(ctx context.Context, s segment.Snapshot) (failed uint64, err error) {
	p, err := u.plan(s)
	// What was compared may have been newer than the snapshot.
	if (p.cut || errors.Is(err, segment.ErrNotFound)) && u.overtaken(s, s.State.First.Segment) {
		return 0, errOvertaken
	}
	if err == nil {
		err = u.begin(ctx, s, p)
	}
	if err != nil {
		return s.State.First.Segment, err
	}
	end := p.from
	u.copied = nil
	if p.copies {
		rest := *s.State
		rest.First = p.from
		if failed, err = u.copySegments(ctx, segment.Snapshot{Dir: s.Dir, State: &rest, End: s.End,
			Source: s.Source}); err != nil {
			_ = u.removeGarbage() // or a disk that it filled would stay full
			return failed, err
		}
		end = u.copied[len(u.copied)-1].End
	} else {
		u.meter.restart(0, 0)
	}
	return s.End.Segment, u.commit(s, p, u.finalState(s, p, end))
}

// begin readies the copy for new bytes: it takes the lock, cuts what the log no longer has, and marks the copy.
func (u *update) begin(ctx context.Context, s segment.Snapshot, p plan) (err error) {
	if err := u.lock.TakeUnchanged(u.control, p.old); err != nil {
		return err
	}
	if err := u.control.Sync(); err != nil {
		return err
	}
	if err := u.keepCut(ctx, p); err != nil {
		return err
	}
	unshared, err := u.unshare(p)
	if err != nil {
		return err
	}
	if err := u.storeTrim(p.old.Trim); err != nil { // an earlier attempt may have left it to the control file
		return err
	}
	if p.cut || p.copies || p.trim.Epoch != 0 {
		mark := func(state *format.Control) { u.markUpdating(state, s.State, p, unshared) }
		if err := u.control.Update(mark); err != nil {
			return err
		}
	}
	if err := u.storeTrim(cmp.Or(p.widen, p.trim)); err != nil {
		return err
	}
	state := u.control.State()
	u.held = format.Range{First: state.First.Segment, Next: state.LastSegment + 1}
	return u.removeGarbage()
}

// storeTrim gives one of the copy's packs a tally. The control file's overrides it until the update is done.
func (u *update) storeTrim(trim format.Trim) error {
	copied := sideOf(u.snapshot(u.control.State()))
	defer copied.Close()
	return copied.StoreTrim(copied.view, trim)
}

// unshare readies the segments that will be written in place.
func (u *update) unshare(p plan) (replaced bool, err error) {
	if !p.copies && p.trim.Epoch == 0 || p.end == (format.Position{}) {
		return false, nil
	}
	for sequence := max(min(p.end.Segment, p.from.Segment),
		p.old.First.Segment); sequence <= p.end.Segment; sequence++ {
		copied, err := store.UnshareSegment(u.dir, p.old.Log, sequence)
		if err != nil {
			return false, err
		}
		replaced = replaced || copied
	}
	return replaced, nil
}

// markUpdating gives the copy an epoch that no record to come is above, so that a writer's Open voids them.
// What a cut or an earlier attempt has left past the end must not have that epoch, or it would pass for proof of a
// stale control file.
func (u *update) markUpdating(state, source *format.Control, p plan, unshared bool) {
	switch {
	case p.end == format.Position{}:
		state.First, state.PriorEpoch = emptyAt(source.First), source.PriorEpoch
		state.LastSegment = state.First.Segment - 1
		state.EndAt(state.First, state.First.Index)
	case p.cut:
		state.LastSegment = p.end.Segment
		state.CutAt(format.Cut{End: p.end, Trim: p.trim}, p.end.Index)
	default:
		state.Trim = cmp.Or(p.trim, state.Trim)
	}
	u.raiseEpoch(state, source.Epoch, p.cut || p.old.Updating || unshared)
	if p.unrelated {
		state.Lineage.Spans = nil // a log that is restored from the copy must not vouch for those records
	}
	state.MakeBackup(u.kind(p.old.Backup), p.old.SourceEpoch)
	state.Updating, state.Gapped = true, state.Gapped || source.Gapped
	if !p.cut {
		state.LastEpoch = p.old.LastEpoch
	}
}

// raiseEpoch gives the copy's next state an epoch that is not below the source's, and with fresh a new one.
func (u *update) raiseEpoch(next *format.Control, source uint64, fresh bool) {
	now := u.control.State()
	epoch, end := max(now.Epoch, source), now.Checkpoint.Index
	if fresh && epoch == now.Epoch {
		epoch = format.NextEpoch(epoch, u.dir.Random())
	}
	next.Epoch, next.Lineage = now.Epoch, now.Lineage
	if epoch != now.Epoch {
		next.BeginEpoch(epoch, end, min(end, next.Checkpoint.Index))
	}
}

// emptyAt returns the first position of a log without segments.
func emptyAt(p format.Position) format.Position {
	p.Offset = format.DataStart
	return p
}

// keepCut copies the files that are about to lose records. Moving them would leave the copy damaged for a moment.
func (u *update) keepCut(ctx context.Context, p plan) error {
	if len(p.keep) == 0 {
		return nil
	}
	kept := u.dir.Join(fmt.Sprintf("cut-%d-%d", p.old.Epoch, p.old.Generation))
	if _, err := store.Keep(ctx, u.dir, kept, p.old.Log, p.keep, u.Mode); err != nil {
		return err
	}
	return u.dir.SyncDir(kept)
}

func (u *update) removeGarbage() error {
	state := u.control.State()
	names, err := u.dir.ReadDir(u.dir.Path())
	for _, sequence := range state.Log.Sequences(names) {
		if !state.InRange(sequence) {
			err = errors.Join(err, u.dir.Remove(u.dir.Join(state.Log.SegmentName(sequence))))
		}
	}
	return err
}

// finalState describes the copy once its records reach to end.
func (u *update) finalState(s segment.Snapshot, p plan, end format.Position) *format.Control {
	marked, state := u.control.State(), *s.State
	state.Generation, state.Gapped = marked.Generation, state.Gapped || marked.Gapped
	state.First, state.PriorEpoch, state.LastSegment = p.first, p.priorEpoch, end.Segment
	if len(u.copied) == 0 && (end.Segment < u.held.First || end.Segment >= u.held.Next) {
		end = emptyAt(end)
		state.First, state.LastSegment = end, end.Segment-1
	}
	state.EndAt(end, s.End.Index)
	state.Packed = state.Packed || marked.Packed
	for _, use := range marked.OldKeys { // which a history needs for longer than its log
		state.NeedKey(use.Key, use.Until)
	}
	if marked.Owner.Key != state.Owner.Key {
		state.NeedKey(marked.Owner.Key, min(marked.Checkpoint.Index, end.Index))
	}
	// Only a new epoch tells the copy's readers of a Reset, or of a cut inside the gap at its end. It also voids
	// what an earlier attempt left.
	fresh := state.ResetEpoch != marked.ResetEpoch || marked == p.old && marked.Updating ||
		marked.EndsInGap(marked.Checkpoint) && s.State.Epoch != marked.SourceEpoch
	u.raiseEpoch(&state, s.State.Epoch, fresh)
	if p.unrelated {
		state.Lineage.Spans = nil
	}
	state.MakeBackup(p.kind, s.State.Epoch)
	state.FitConsumers(true)
	state.LastEpoch = u.lastEpoch()
	if len(u.copied) == 0 && state.Checkpoint.SamePlace(marked.Checkpoint) {
		state.LastEpoch = marked.LastEpoch
	}
	return &state
}

// commit makes the new records part of the copy, and drops what the log has dropped.
func (u *update) commit(s segment.Snapshot, p plan, state *format.Control) error {
	now := u.control.State()
	if bytes.Equal(state.Encode(), now.Encode()) && now.Version == format.Version && !u.control.Uneven() {
		return nil
	}
	var err error
	if p.bridgeEpoch != 0 {
		err = u.bridge(p, state)
	} else if state.First.Before(p.from) && p.from.Segment < state.LastSegment {
		err = u.reindex(s, state, p.from.Segment)
	}
	if err != nil {
		return err
	}
	if len(u.copied) > 0 {
		if err := u.dir.SyncDir(u.dir.Path()); err != nil {
			return err
		}
	}
	if err := u.control.CheckPath(); err != nil {
		return err
	}
	if err := u.control.Update(func(next *format.Control) { *next = *state }); err != nil {
		return err
	}
	_ = u.removeGarbage() // the next update tries again
	return nil
}

// bridge leads from the copy's old end to the log's first record, where the log has dropped the seal or the gap that
// did.
func (u *update) bridge(p plan, state *format.Control) error {
	catalog := segment.NewCatalog(u.dir, state, state.Checkpoint, segment.Files)
	defer catalog.Close()
	for at, h := range format.Bridge(p.end, p.from, p.bridgeEpoch) {
		header, err := catalog.Header(catalog.View(), at.Segment)
		if at.Segment != p.end.Segment && at.Segment != p.from.Segment && err != nil {
			header, err = u.createFiller(state.Log, at.Segment)
		}
		if err == nil {
			err = u.write(header, header.Salt.AppendEmpty(nil, at.Offset, h), at.Offset)
		}
		if err != nil {
			return err
		}
	}
	for sequence := p.end.Segment; sequence <= p.from.Segment && sequence < state.LastSegment; sequence++ {
		if err := u.rebuildIndex(state, sequence); err != nil {
			return err
		}
	}
	return nil
}

// createFiller makes a segment for a sequence number that the log gave up unused.
func (u *update) createFiller(id format.LogID, sequence uint64) (format.SegmentHeader, error) {
	header := format.Filler(id, sequence, u.dir.Random())
	return header, store.Restore(context.Background(), u.dir, header, u.owner, u.Mode)
}

// reindex gives a whole sparse index to a segment that was copied in parts. The log's own spares
// a walk, if it is sound, and if the log has neither been cut since nor lost a record.
func (u *update) reindex(s segment.Snapshot, state *format.Control, sequence uint64) error {
	log := sideOf(s)
	defer log.Close()
	trailer, _ := log.Trailer(log.view, sequence)
	header, err := log.Header(log.view, sequence)
	if trailer == nil || err != nil || s.End.Logical != state.Checkpoint.Logical || u.overtaken(s, sequence) {
		return u.rebuildIndex(state, sequence)
	}
	return u.write(header, trailer, header.Size-int64(len(trailer)))
}

func (u *update) rebuildIndex(state *format.Control, sequence uint64) error {
	result, err := u.snapshot(state).Scan(sequence)
	if err != nil {
		return err
	}
	result.Rebase(u.logicalAfter(sequence) - (result.End.Logical - result.Start.Logical))
	return result.StoreTrailer(u.dir)
}

// logicalAfter returns the logical offset at the end of the first segment that was copied, or of one before it.
func (u *update) logicalAfter(sequence uint64) uint64 {
	first := u.copied[0]
	if sequence < first.Start.Segment {
		return first.Start.Logical
	}
	return first.End.Logical
}

// write makes b durable in one of the copy's segments.
func (u *update) write(header format.SegmentHeader, b []byte, offset int64) error {
	return store.PatchAt(u.dir, u.dir.Join(header.Log.SegmentName(header.Sequence)), b, offset)
}
