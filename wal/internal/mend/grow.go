package mend

import (
	"context"
	"errors"
	"io/fs"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/segment"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// growth is what a mended log gains beyond its ends. All of it is written outside the log, in earlier epochs than
// the log's, so it counts for nothing until one change of the control file takes it in.
type growth struct {
	front, back []run
	holes       []Hole          // between those and the log
	from, end   format.Position // where back goes on from, and where it ends
	lostTo      format.Position // where the records ended that the log has lost at its end, or zero
	origin      *format.Control // the log before it lost its front
}

// healEnd finds the records that belong after the log's last. Nothing is in their way there. Those of a log that was
// not closed may go on past its end: that a backup has them shows that they were durable.
func (h *healer) healEnd(ctx context.Context, holes []Hole) error {
	from := h.ours.View().LastPlace()
	if hole, found := h.holeAtEnd(holes); found {
		from = placeBefore(hole)
	}
	farthest := h.State.First.Segment + format.MaxSegments/2
	to := format.Position{Segment: max(farthest, from.Segment), Offset: format.UnknownEnd, Index: h.End.Index}
	if !h.State.Clean && !h.rebuilt {
		to.Index = math.MaxUint64
	}
	runs, left, err := h.heal(ctx, Hole{From: from, To: to})
	// A segment joins the range before it takes a record, so these are from a copy that went on without this log.
	runs = slices.DeleteFunc(runs, func(r run) bool {
		return r.to.Index > h.End.Index && r.from.Segment > h.State.LastSegment
	})
	if err != nil || len(runs) == 0 {
		return err
	}
	g := &h.growth
	g.back, g.from, g.end = runs, from, runs[len(runs)-1].to
	g.holes = slices.DeleteFunc(left, func(hole Hole) bool { return !hole.From.Before(g.end) })
	return nil
}

// healFront finds the records that an earlier salvage lost before the log's first.
func (h *healer) healFront(ctx context.Context) error {
	startsEarlier := func(backup *segment.Catalog) bool { return backup.View().State.First.Index < h.State.First.Index }
	if !h.State.FrontLost || !slices.ContainsFunc(h.backups, startsEarlier) {
		return nil
	}
	origin, err := h.beforeFrontLoss()
	if err != nil {
		return err
	}
	if origin.First.Index >= h.State.First.Index {
		h.Warnings = append(h.Warnings, "an earlier salvage moved the first index; "+
			"without the directory that it kept, the records that it lost cannot be told from truncated ones")
		return nil
	}
	h.front = origin.First
	runs, left, err := h.heal(ctx, Hole{From: origin.First, To: h.next.First})
	if err != nil || len(runs) == 0 {
		return err
	}
	g := &h.growth
	g.front, g.origin = runs, origin
	for _, hole := range left {
		if hole.Epoch == 0 { // the log may have no record after it
			hole.Epoch = runs[len(runs)-1].epoch
		}
		if runs[0].from.Before(hole.From) {
			g.holes = append(g.holes, hole)
		}
	}
	return nil
}

// beforeFrontLoss returns the earliest state since which only salvages have moved the log's first position. The
// control file does not say where that was, but the copy that each of them kept does.
func (p *Plan) beforeFrontLoss() (*format.Control, error) {
	names, err := p.log.Dir.ReadDir(p.log.Dir.Path())
	if err != nil {
		return nil, err
	}
	state := p.State
	for state.FrontLost {
		since := state.Lineage.Since
		i := slices.IndexFunc(names, func(name string) bool {
			digits, isKept := strings.CutPrefix(name, keptPrefix)
			epoch, err := strconv.ParseUint(digits, 10, 64)
			return isKept && err == nil && format.NextEpoch(epoch, since) == since
		})
		if i < 0 {
			break
		}
		kept, err := p.keptState(names[i])
		if err != nil {
			return nil, err
		}
		if kept == nil || kept.Log != state.Log || kept.Backup != format.NoBackup || kept.Lineage.Since >= since {
			break
		}
		state = kept
	}
	return state, nil
}

// keptState returns the state in a directory that a salvage kept, or nil if that is missing or damaged.
func (p *Plan) keptState(name string) (*format.Control, error) {
	dir, err := vfs.OpenDir(filepath.Join(p.log.Dir.Path(), name))
	if err != nil {
		return nil, err
	}
	defer dir.Close() //nolint:errcheck // only read
	file, err := store.Open(dir, false)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, format.ErrCorrupt) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return file.State(), file.Close()
}

// grown returns the state of the log with its growth, and the holes in that.
func (p *Plan) grown() (format.Control, []Hole) {
	state, g := p.next, p.growth
	holes := slices.Clone(g.holes)
	if len(g.front) > 0 {
		state.First, state.LastSegment = g.front[0].from, max(state.LastSegment, state.Checkpoint.Segment)
		state.First.Logical = min(g.origin.First.Logical, p.next.First.Logical)
		if state.First.Index == g.origin.First.Index {
			state.FrontLost, state.PriorEpoch = g.origin.FrontLost, g.origin.PriorEpoch
		}
	}
	next := state.Checkpoint.Index
	if len(g.back) > 0 {
		state.EndAt(g.end, next)
		state.LastSegment, state.LastEpoch = g.end.Segment, 0
	}
	// The log goes on in a new segment, so that the places of the records lost at its end stay free for healing.
	if from := state.Gap; state.EndsInGap(state.Checkpoint) && from.Index < g.lostTo.Index {
		last := g.lostTo.Segment
		if g.lostTo.Offset > format.DataStart {
			last++
		}
		to := format.Position{Segment: max(last, from.Segment+2), Offset: format.DataStart, Index: next}
		holes = append(holes, Hole{From: from, To: to, Epoch: p.State.Epoch})
		state.EndAt(to, next)
		state.LastSegment, state.LastEpoch = to.Segment, 0
	}
	return state, holes
}

// grow gives the mended log its growth.
func (p *Plan) grow(ctx context.Context) error {
	state, holes := p.grown()
	runs := slices.Concat(p.growth.front, p.growth.back)
	if len(runs) == 0 && len(holes) == 0 {
		if !p.recounts {
			return nil
		}
		return p.settle(ctx, state, len(p.Healed) > 0)
	}
	needKeys(&state, runs)
	bridges := bridgesOver(holes)
	state.Gapped = state.Gapped || bridges.haveGap()
	var written []uint64
	for sequence := state.First.Segment; sequence <= state.LastSegment; sequence++ {
		hasRun := slices.ContainsFunc(runs, func(r run) bool { return r.from.Segment == sequence })
		if hasRun || len(bridges[sequence]) > 0 || !p.stays(sequence) {
			written = append(written, sequence)
		}
		if !hasRun && !p.stays(sequence) {
			delete(p.log.Headers, sequence) // under its old salt, a backup would take it for the segment that it has
		}
	}
	err := p.removeOutside(written)
	if err == nil {
		err = p.mend(ctx, written, runs, bridges)
	}
	if err == nil {
		err = p.settle(ctx, state, true)
	} else {
		_ = p.removeOutside(written) // what stays is garbage for the next Open
	}
	if vfs.IsFull(err) && len(runs) == 0 {
		p.Warnings = append(p.Warnings,
			"the disk is full, so the records lost at the end can be healed only until the next append")
		return nil
	}
	return err
}

// removeOutside removes those of the segments that are not in the mended log's range.
func (p *Plan) removeOutside(sequences []uint64) error {
	for _, sequence := range sequences {
		if p.stays(sequence) {
			continue
		}
		if err := p.log.Dir.Remove(p.path(sequence)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// settle makes the log's logical offsets exact, and stores its state if that has changed. The new epoch tells
// readers, and updates of backups, that what they know of the log is out of date.
func (p *Plan) settle(ctx context.Context, state format.Control, changed bool) error {
	logical, err := p.recount(ctx, &state)
	if err != nil || !changed && logical == state.Checkpoint.Logical {
		return err
	}
	end := state.Checkpoint.Index
	state.Checkpoint.Logical = logical
	state.BeginEpoch(format.NextEpoch(state.Epoch, p.log.Dir.Random()), end, end)
	return store.Overwrite(p.log.Dir, &state, p.log.Mode)
}
