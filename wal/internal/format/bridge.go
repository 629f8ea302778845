package format

import "iter"

// Bridge yields the seals and gaps that lead from one position to a later one, each with its place.
func Bridge(from, to Position, epoch uint64) iter.Seq2[Position, Header] {
	return func(yield func(Position, Header) bool) {
		for at := from; at.Before(to); {
			h := Header{Index: at.Index, Epoch: epoch, Flags: Seal}
			switch gap := (Range{First: at.Index, Next: to.Index}); {
			case at.Segment == to.Segment:
				h = GapHeader(gap, to.Offset-at.Offset-HeaderSize, epoch)
			case at.Segment+1 == to.Segment && to.Offset == DataStart && at.Index < to.Index:
				h = GapHeader(gap, 0, epoch)
			}
			if !yield(at, h) {
				return
			}
			at = at.After(h)
		}
	}
}
