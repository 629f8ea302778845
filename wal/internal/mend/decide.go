package mend

import (
	"cmp"
	"context"
	"slices"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/segment"
)

// decide works out what the backups heal, and what becomes of the rest.
func (p *Plan) decide(ctx context.Context, backups []*segment.Catalog) error {
	h := &healer{Plan: p, ours: p.log.Catalog(p.State, p.End), backups: backups, front: p.State.First}
	defer h.ours.Close()
	runs, holes, err := h.heal(ctx, p.Holes...)
	if err != nil {
		return err
	}
	p.runs, h.vacant = runs, true
	if holes, err = h.healGaps(ctx, holes); err != nil {
		return err
	}
	if err := h.healEnd(ctx, holes); err != nil {
		return err
	}
	p.planMending(holes)
	if err := h.healFront(ctx); err != nil {
		return err
	}
	p.account()
	return nil
}

// holeAtEnd returns the last of the holes, if it reaches the log's end.
func (p *Plan) holeAtEnd(holes []Hole) (hole Hole, found bool) {
	if len(holes) == 0 {
		return hole, false
	}
	hole = holes[len(holes)-1]
	return hole, hole.To.SamePlace(p.End)
}

// placeBefore returns where the log ends without a hole at its end. Were that in an empty segment, nothing would
// show a second attempt which records of the one before are live.
func placeBefore(hole Hole) format.Position { return cmp.Or(hole.Before, hole.From) }

// planMending works out the state in which the log is mended. A hole at the front is dropped. One that runs from an
// earlier segment to the end is a gap that only the control file holds. Any other keeps its place, which is where a
// backup has its records.
func (p *Plan) planMending(holes []Hole) {
	p.next = *p.State
	next, end, extends := &p.next, p.End, len(p.growth.back) > 0
	end.Index = max(end.Index, p.growth.end.Index)
	next.Checkpoint, next.LastSegment = end, min(next.LastSegment, end.Segment)
	next.BeginEpoch(format.NextEpoch(max(next.Epoch, p.minEpoch), p.log.Dir.Random()), end.Index, end.Index)
	_, endsInHole := p.holeAtEnd(holes)
	healsOnlyHole := extends && endsInHole && len(holes) == 1
	if len(holes) > 0 && !healsOnlyHole && p.isLostFront(holes[0]) {
		next.FrontLost = next.FrontLost || next.First.Index < holes[0].To.Index
		next.First, next.PriorEpoch, holes = holes[0].To, 0, holes[1:]
		next.First.Logical = min(next.First.Logical, end.Logical)
	}
	last, endsInHole := p.holeAtEnd(holes)
	switch {
	case endsInHole && !extends && p.canBridge(last):
		holes[len(holes)-1].Epoch = next.Epoch
	case endsInHole:
		from := placeBefore(last)
		from.Logical = end.Logical
		next.EndAt(from, end.Index)
		next.LastSegment, holes = min(from.Segment, p.State.LastSegment), holes[:len(holes)-1]
		p.growth.lostTo = last.To
	case extends:
		from := p.growth.from
		from.Logical = end.Logical
		next.EndAt(from, end.Index)
	}
	if _, unsound := p.Unsound[end.Segment]; unsound && !extends && next.First.SamePlace(next.Checkpoint) {
		// No record is left, so no segment needs mending.
		next.LastSegment = p.State.LastSegment
		next.First.Segment, next.First.Offset, next.First.Logical = next.LastSegment+1, format.DataStart, end.Logical
		next.EndAt(next.First, end.Index)
		p.growth.lostTo = format.Position{}
	}
	p.bridges = bridgesOver(holes)
	next.Gapped = next.Gapped || p.bridges.haveGap()
	if p.rebuilt {
		next.Lineage = format.Lineage{Start: end.Index}
	}
	next.Clean, next.Buffer = true, format.Binding{}
}

// isLostFront reports whether the log starts with a hole, and not with what healing has left of a gap.
func (p *Plan) isLostFront(hole Hole) bool {
	first := p.State.First
	startsInGap := len(p.Gaps) > 0 && p.Gaps[0].First == first.Index && first.Index < hole.To.Index
	return hole.From.SamePlace(first) && !startsInGap
}

// canBridge reports whether one gap's record can pass over a hole at the log's end, and leave room for a seal.
func (p *Plan) canBridge(hole Hole) bool {
	from, to := hole.From, hole.To
	if from.Segment != to.Segment || from.Offset == format.DataStart || to.Offset-from.Offset < format.HeaderSize {
		return false
	}
	header, err := p.headerFor(to.Segment)
	return err == nil && from.Index < to.Index && to.Index == p.End.Index && to.Offset <= format.Limit(header.Size)
}

// account sorts the indexes that lack a record into healed, lost and gaps, and marks a log that loses any.
func (p *Plan) account() {
	p.Bounds = format.Range{First: p.next.First.Index, Next: p.next.Checkpoint.Index}
	for _, r := range slices.Concat(p.growth.front, p.runs, p.growth.back) {
		p.Healed = format.AddRange(p.Healed, r.indexes())
	}
	if len(p.Healed) > 0 {
		p.Bounds.First = min(p.Bounds.First, p.Healed[0].First)
	}
	pastEnd := format.Range{First: p.End.Index, Next: p.Bounds.Next}
	p.GivenUp = without(format.AddRange(lostIn(p.Holes), pastEnd), p.Healed)
	beforeFront := format.AddRange(nil, format.Range{First: p.Bounds.First, Next: p.State.First.Index})
	gaps := union(beforeFront, p.Gaps)
	p.Gaps = without(gaps, p.Healed)

	mayHideMore := p.OpenEnded || pastEnd.First < pastEnd.Next
	if len(p.GivenUp) > 0 || mayHideMore || p.rebuilt {
		p.next.RollBack()
	}
	// An update looks for healed gaps only in a log that has been rolled back, which an older version did not record.
	if p.next.Lineage.Since == 0 && !slices.Equal(gaps, p.Gaps) {
		p.next.Lineage.Since = p.next.Epoch
	}
	if p.closes() && mayHideMore && !p.rebuilt {
		p.Warnings = append(p.Warnings,
			"the damage may hide records after the log's end, whose indexes will be given out again")
	}
}

// union joins two ordered lists of ranges that do not overlap.
func union(a, b []format.Range) (all []format.Range) {
	both := slices.Concat(a, b)
	slices.SortFunc(both, func(x, y format.Range) int { return cmp.Compare(x.First, y.First) })
	for _, r := range both {
		all = format.AddRange(all, r)
	}
	return all
}

// without returns what is in one ordered list of ranges and not in another.
func without(ranges, taken []format.Range) (left []format.Range) {
	for _, r := range ranges {
		for len(taken) > 0 && taken[0].First < r.Next {
			left = format.AddRange(left, format.Range{First: r.First, Next: taken[0].First})
			r.First = max(r.First, taken[0].Next)
			if taken[0].Next > r.Next {
				break
			}
			taken = taken[1:]
		}
		left = format.AddRange(left, r)
	}
	return left
}
