// Package salvage makes a damaged log whole again. It heals what backups provably hold, keeps every
// intact record where it is, and turns the rest into gaps.
package salvage

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/pmemkit/pmem/internal/log/control"
	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/internal/log/recovery"
	"github.com/pmemkit/pmem/internal/log/segment"
)

// Plan is what a log needs. Making one changes nothing.
type Plan struct {
	*recovery.Report
	// Next is the log's state afterwards.
	Next         format.Control
	Lost, Healed []format.Range

	log       recovery.Log
	sequences []uint64            // of the segments in the directory
	runs      []run               // what backups heal
	bridges   map[uint64][]bridge // by segment, over what they do not
	rebuilt   bool                // the control file is lost
	minEpoch  uint64              // and the highest epoch of which there is any sign
	badSlot   bool
}

// Prepare checks a log that has no writer. Its Control is not used. The backups stay open until the Plan is done with.
func Prepare(ctx context.Context, log recovery.Log, backups []*segment.Catalog, progress func(done, total int64)) (*Plan, error) {
	p := &Plan{log: log}
	names, err := log.Dir.ReadDir(log.Dir.Path())
	if err != nil {
		return nil, err
	}
	state, lost, err := p.loadControl()
	if err != nil {
		return nil, err
	}
	id, err := identify(log, state, names)
	if err != nil {
		return nil, err
	}
	p.sequences = id.Sequences(names)
	if err := sameLog(id, backups); err != nil {
		return nil, err
	}
	mended, err := p.mendHeaders(ctx, id, state, backups)
	if err != nil {
		return nil, err
	}
	if lost == nil {
		if p.Report, err = p.log.Inspect(ctx, state, progress); err != nil {
			return nil, err
		}
		if p.Stale() != nil {
			lost = p.Refusal
		}
	}
	if lost != nil {
		if err := p.rebuild(ctx, id, state, progress); err != nil {
			return nil, err
		}
		p.Damage = append([]*format.Damage{lost}, p.Damage...)
	}
	p.noteMended(mended)
	holes, err := p.heal(ctx, backups)
	if err != nil {
		return nil, err
	}
	p.decide(holes)
	return p, nil
}

// loadControl returns the log's state, or else the damage of its control file.
func (p *Plan) loadControl() (state *format.Control, lost *format.Damage, err error) {
	file, err := control.Open(p.log.Dir, false)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, &format.Damage{Path: p.log.Dir.Join(format.ControlName), Reason: "missing control file"}, nil
	case errors.As(err, &lost):
		return nil, lost, nil
	case err != nil:
		return nil, nil, err
	}
	p.badSlot = file.SlotDamage() != nil
	return file.State(), nil, file.Close()
}

// decide works out the new state. A hole at the front is dropped. One that runs from an earlier segment to the end
// is a gap that only the control file holds. Any other keeps its place, which is where a backup has its records.
func (p *Plan) decide(holes []recovery.Hole) {
	p.Lost, p.Next = recovery.Lost(holes), *p.State
	next, end := &p.Next, p.End
	for _, r := range p.runs {
		p.Healed = format.AddRange(p.Healed, format.Range{First: r.from.Index, Next: r.to.Index})
		if !p.End.SamePlace(p.State.Checkpoint) || p.rebuilt { // the walk could not count them
			end.Logical += r.to.Logical - r.from.Logical
		}
	}
	next.Checkpoint, next.LastSegment = end, min(next.LastSegment, end.Segment)
	next.BeginEpoch(format.NextEpoch(max(next.Epoch, p.minEpoch), p.log.Dir.Random()), end.Index, end.Index)
	if len(holes) > 0 && holes[0].From.SamePlace(next.First) {
		next.First, next.PriorEpoch, holes = holes[0].To, 0, holes[1:]
		next.First.Logical, next.FrontLost = min(next.First.Logical, end.Logical), true
	}
	last := len(holes) - 1
	atEnd := last >= 0 && holes[last].To.SamePlace(end)
	if atEnd && p.canBridge(holes[last]) {
		holes[last].Epoch = next.Epoch
	} else if atEnd {
		// Were the log to end in an empty segment, nothing would show a second attempt which records of the one before are live.
		from := cmp.Or(holes[last].Before, holes[last].From)
		from.Logical = end.Logical
		next.EndAt(from, end.Index)
		next.LastSegment, holes = from.Segment, holes[:last]
	}
	if _, unsound := p.Unsound[end.Segment]; unsound && next.First.SamePlace(next.Checkpoint) {
		// No record is left, so no segment needs mending.
		next.LastSegment = p.State.LastSegment
		next.First.Segment, next.First.Offset, next.First.Logical = next.LastSegment+1, format.DataStart, end.Logical
		next.EndAt(next.First, end.Index)
	}
	p.bridges = bridgesOver(holes)
	for _, bridges := range p.bridges {
		next.Gapped = next.Gapped || slices.ContainsFunc(bridges, func(b bridge) bool { return b.header.Flags&format.Gap != 0 })
	}
	if p.rebuilt {
		next.Lineage = format.Lineage{Start: end.Index}
	}
	if len(p.Lost) > 0 || p.OpenEnded || p.rebuilt {
		next.RollBack()
	}
	next.Clean, next.Buffer = true, format.Binding{}
	if len(p.Damage) > 0 && p.OpenEnded && !p.rebuilt {
		p.Warnings = append(p.Warnings, "the damage may hide records after the log's end, whose indexes will be given out again")
	}
}

// canBridge reports whether one gap's record can pass over a hole at the log's end, and leave room for a seal.
func (p *Plan) canBridge(hole recovery.Hole) bool {
	from, to := hole.From, hole.To
	if from.Segment != to.Segment || from.Offset == format.DataStart || to.Offset-from.Offset < format.HeaderSize {
		return false
	}
	header, err := p.headerFor(to.Segment)
	return err == nil && from.Index < to.Index && to.Index == p.End.Index && to.Offset <= format.Limit(header.Size)
}
