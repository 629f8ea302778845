package mend

import (
	"context"

	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/internal/sys/pagecache"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/segment"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// readBlock is the size of the reads by which recount passes the page cache.
const readBlock = 1 << 20

// reindex gives the unsound sealed segments an index of what they now hold. Until then an entry can lead into a gap.
func (p *Plan) reindex(state *format.Control, end format.Position) error {
	snapshot := segment.Snapshot{Dir: p.log.Dir, State: state, End: end, Source: segment.Files}
	var previous format.Position
	for _, sequence := range p.touched() {
		logical, unsound := p.Unsound[sequence]
		if !unsound || sequence >= end.Segment {
			continue
		}
		result, err := snapshot.Scan(sequence)
		if err != nil {
			return err
		}
		if previous.Segment == sequence {
			logical = previous.Logical
		}
		result.Rebase(logical)
		previous = result.End
		if err := result.StoreTrailer(p.log.Dir); err != nil {
			return err
		}
	}
	return nil
}

// recount corrects each index whose logical offsets are not the summed sizes of the records, as after a loss they
// are estimates. It returns the logical offset of the log's end.
func (p *Plan) recount(ctx context.Context, state *format.Control) (uint64, error) {
	snapshot := segment.Snapshot{Dir: p.log.Dir, State: state, End: state.Checkpoint, Source: segment.Files}
	var block []byte
	if !p.log.KeepCache {
		size := min(state.Checkpoint.Logical-state.First.Logical, readBlock)
		block = fileio.NewSectorBuffer(int(max(size&^(pagecache.Page-1), format.MinSegmentSize)))
	}
	logical := state.First.Logical
	for sequence := state.First.Segment; sequence <= min(state.LastSegment, state.Checkpoint.Segment); sequence++ {
		start, check := logical, p.checkIndex(state, sequence)
		result, err := snapshot.Walk(sequence, block, func(_ []byte, at format.Position) error {
			at.Logical += start
			check.pass(at)
			return ctx.Err()
		})
		if err != nil {
			return 0, err
		}
		logical += result.End.Logical
		// An index in a segment that has only now been sealed is from before a cut.
		sealedNow := sequence >= p.next.Checkpoint.Segment || !p.stays(sequence)
		if sequence == state.Checkpoint.Segment || check.passed() && !sealedNow {
			continue
		}
		if err := store.Restore(ctx, p.log.Dir, result.Header, state.Owner, p.log.Mode); err != nil {
			return 0, err
		}
		result.Rebase(start)
		if err := result.StoreTrailer(p.log.Dir); err != nil {
			return 0, err
		}
	}
	return logical, nil
}

// indexCheck compares a segment's stored index with a walk.
type indexCheck struct {
	ahead []format.Position // the entries that the walk has not reached
	wrong bool
}

func (p *Plan) checkIndex(state *format.Control, sequence uint64) *indexCheck {
	catalog := p.alone(state.Log, sequence)
	defer catalog.Close()
	index := catalog.StoredIndex(catalog.View(), sequence)
	if index == nil {
		return &indexCheck{wrong: true}
	}
	check := new(indexCheck)
	for _, entry := range index.Entries() {
		if at := index.Position(sequence, entry); !at.Before(state.First) && at.Index >= state.First.Index {
			check.ahead = append(check.ahead, at)
		}
	}
	return check
}

func (c *indexCheck) pass(at format.Position) {
	if len(c.ahead) > 0 && !at.Before(c.ahead[0]) {
		c.wrong = c.wrong || c.ahead[0] != at
		c.ahead = c.ahead[1:]
	}
}

func (c *indexCheck) passed() bool { return !c.wrong && len(c.ahead) == 0 }
