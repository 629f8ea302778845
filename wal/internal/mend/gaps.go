package mend

import (
	"cmp"
	"context"
	"slices"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/segment"
)

// healGaps heals the gaps that an earlier salvage left, and returns the holes that there are afterwards. It takes all
// that lies between two records as one, since a crash in an earlier attempt leaves damage beside the rest of a gap.
func (h *healer) healGaps(ctx context.Context, holes []Hole) ([]Hole, error) {
	if len(h.backups) == 0 {
		return holes, nil
	}
	var healed []run
	for _, indexes := range union(h.Gaps, lostIn(holes)) {
		between, err := h.between(indexes)
		if err != nil {
			if err := segment.ExceptDamage(err); err != nil {
				return nil, err
			}
			continue
		}
		runs, left, err := h.heal(ctx, between)
		if err != nil {
			return nil, err
		}
		if len(runs) == 0 {
			continue
		}
		// What no record follows is cut off and left to healEnd. Or else the log's end could move to a healed
		// record's place while a sound gap still leads past it.
		if indexes.Next >= h.End.Index {
			runs, left = nil, []Hole{between}
		}
		holes = slices.DeleteFunc(holes, func(hole Hole) bool {
			return !hole.From.Before(between.From) && !between.To.Before(hole.To)
		})
		holes, healed = append(holes, left...), append(healed, runs...)
		for sequence := between.From.Segment; sequence <= between.To.Segment; sequence++ {
			if _, known := h.Unsound[sequence]; !known {
				h.Unsound[sequence] = h.baseOf(sequence, between.From.Logical)
			}
		}
	}
	h.runs = append(h.runs, healed...)
	slices.SortFunc(h.runs, byIndex)
	slices.SortStableFunc(holes, func(a, b Hole) int {
		return cmp.Or(cmp.Compare(a.From.Segment, b.From.Segment), cmp.Compare(a.From.Offset, b.From.Offset))
	})
	return holes, nil
}

// baseOf returns the logical offset at which a segment's records start, or else an estimate.
func (h *healer) baseOf(sequence, estimate uint64) uint64 {
	if sequence == h.State.First.Segment {
		return h.State.First.Logical
	}
	return max(cmp.Or(h.firstLogical(h.State.Log, sequence), estimate), h.State.First.Logical)
}

// between returns all that lies between the records on either side of some indexes, which have none.
func (h *healer) between(indexes format.Range) (hole Hole, err error) {
	v := h.ours.View()
	hole.From, hole.To = h.State.First, v.LastPlace()
	if i := slices.IndexFunc(h.runs, func(r run) bool { return r.to.Index == indexes.First }); i >= 0 {
		hole.From = h.runs[i].to
	} else if indexes.First > h.State.First.Index {
		at, header, err := h.ours.Find(v, indexes.First-1)
		if err != nil {
			return hole, err
		}
		hole.From = at.After(header)
	}
	if i := slices.IndexFunc(h.runs, func(r run) bool { return r.from.Index == indexes.Next }); i >= 0 {
		hole.To, hole.Epoch = h.runs[i].from, h.runs[i].epoch
	} else if indexes.Next < h.End.Index {
		at, header, err := h.ours.Find(v, indexes.Next)
		if err != nil {
			return hole, err
		}
		hole.To, hole.Epoch = at, header.Epoch
	}
	return hole, nil
}
