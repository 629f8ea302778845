package recovery

import (
	"fmt"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/segment"
)

// staleReach is how far checkCurrent looks past a place at which a later writer would have begun, in case its first
// records are damaged.
const staleReach = 32 << 10

// checkCurrent fails if the control file is older than the segments, as it is if it has been put
// back from a backup. Going by it would delete their records. No crash leaves such a record: an
// epoch is recorded before it is used, and a segment joins the range before it takes a record,
// except in a backup that is marked as being updated.
func (l Files) checkCurrent(state *format.Control, sequences []uint64, end format.Position) error {
	for _, sequence := range sequences {
		if sequence < end.Segment {
			continue
		}
		from, epochs := format.Position{Segment: sequence, Offset: format.DataStart}, format.Epochs{Min: state.Epoch,
			Max: format.MaxEpoch}
		if sequence == end.Segment {
			from = end
		}
		if sequence <= state.LastSegment && !state.Clean || state.Updating {
			epochs.Min++
		}
		if err := l.probe(state, from, epochs); err != nil {
			return err
		}
	}
	return nil
}

func (l Files) probe(state *format.Control, from format.Position, epochs format.Epochs) (stale error) {
	alone := *state
	alone.First, alone.LastSegment = from, from.Segment
	catalog := l.Segments(&alone)
	defer catalog.Close()
	cursor := catalog.Cursor(catalog.View(), from, segment.CursorOptions{Brief: true})
	defer cursor.Close()
	err := cursor.Search(epochs, format.Position{Segment: from.Segment, Offset: from.Offset + staleReach},
		func(h format.Header) (bool, error) {
			_, err := cursor.Verify(h)
			if err == nil {
				stale = l.StaleControl(h, cursor.Position())
			}
			return stale == nil, segment.ExceptDamage(err)
		})
	if stale != nil {
		return stale
	}
	return segment.ExceptDamage(err)
}

// StaleControl returns the damage of a control file that is older than the record h.
func (l Files) StaleControl(h format.Header, at format.Position) *format.Damage {
	reason := fmt.Sprintf("the control file is out of date: segment %d holds record %d, which was written after it",
		at.Segment, h.Index)
	return &format.Damage{Path: l.Dir.Join(format.ControlName), Stale: true, Reason: reason}
}
