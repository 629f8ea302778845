package mend

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// rebuild works out a state from the segments, the lock file and the buffer, and checks the log by
// it. stale is the control file's state, if it has one.
func (p *Plan) rebuild(
	ctx context.Context, id format.LogID, stale *format.Control, progress func(done, total int64),
) (err error) {
	owner, keys, err := p.findOwner(id, stale)
	if err != nil {
		return err
	}
	state := format.NewControl(id, owner)
	state.Labelled, state.Packed = false, owner.Key != 0
	warnings := []string{
		"the control file was rebuilt, so the meta is gone, and so are the consumers",
		"records that had been truncated may be back",
		"a buffer that was not named may hold more records",
	}
	for _, sequence := range p.sequences {
		restarted, err := p.extend(ctx, state, sequence)
		if err != nil {
			return err
		}
		if restarted {
			warnings = append(warnings, fmt.Sprintf("the segments before %s are from before a Reset, and are left out",
				id.SegmentName(sequence)))
		}
	}
	epoch := state.Epoch
	if lock := store.ReadLock(p.log.Dir); lock.Err != nil {
		return lock.Err
	} else if lock.Log == id {
		epoch = max(epoch, lock.End.Epoch)
		if lock.Original {
			reach(state, lock.End)
		}
	}
	if stale != nil {
		epoch, state.Gapped = max(epoch, stale.Epoch), state.Gapped || stale.Gapped
	}
	if state.Empty() && len(p.sequences) > 0 {
		state.LastSegment = slices.Max(p.sequences)
		state.First.Segment = state.LastSegment + 1
		state.Checkpoint = state.First
	}
	if state.Packed {
		catalog := p.log.Segments(state)
		state.First = catalog.PastErased(catalog.View())
		var used []format.KeyID
		if !owner.Known || owner.Key != 0 { // a label names only the last key of its segment
			used, err = catalog.PackKeys(catalog.View(), state.Checkpoint.Index)
		}
		catalog.Close()
		if err != nil {
			return err
		}
		if !owner.Known && len(used) > 0 { // or the log would pass for a plain one
			state.Owner.Key = used[len(used)-1]
		}
		keys = append(keys, used...)
	}
	for _, key := range keys {
		if key != state.Owner.Key {
			state.NeedKey(key, state.Checkpoint.Index)
		}
	}
	binding, head, err := p.log.Source.Discover(id)
	if err != nil {
		return err
	}
	if binding.Path != "" && p.goesOnFrom(head, state) {
		if state.Empty() || head.Durable.Before(state.First) { // a flush that was torn may lack its start
			state.First = head.Durable
		}
		state.Clean, state.Buffer, state.Epoch = false, binding, head.Epoch
		state.Checkpoint, state.LastSegment = head.Durable, head.Durable.Segment
	} else {
		state.Epoch = format.NextEpoch(max(epoch, head.Epoch), p.log.Dir.Random())
	}
	if p.Report, err = inspect(ctx, p.log, state, progress); err != nil {
		return err
	}
	p.rebuilt, p.minEpoch, p.Warnings = true, epoch, append(warnings, p.Warnings...)
	return p.Stale()
}

// goesOnFrom reports whether the log goes on from its buffer's head, as after a crash, or the segments are ahead of
// that. Even if the head's segment is lost, the buffer says which indexes were given out.
func (p *Plan) goesOnFrom(head format.End, state *format.Control) bool {
	at := head.Durable
	switch {
	case head.Epoch < state.Epoch || at.Segment == 0:
		return false
	case state.Empty() || slices.Contains(p.sequences, at.Segment):
		return true
	}
	isLatest := head.Epoch > state.Epoch || at.Segment >= state.Checkpoint.Segment
	return isLatest && at.Segment < state.First.Segment+format.MaxSegments
}

// findOwner returns the owner that the latest segment with a label names, or else a stale control file, and the other
// keys that segments name.
func (p *Plan) findOwner(id format.LogID, stale *format.Control) (owner format.Owner, keys []format.KeyID, err error) {
	for _, sequence := range slices.Backward(p.sequences) {
		var b [format.SegmentHeaderSize + format.LabelSize]byte
		if _, err := p.log.Dir.ReadStart(p.log.Dir.Join(id.SegmentName(sequence)), b[:]); err != nil {
			return owner, nil, err
		}
		header, mended := p.log.Headers[sequence]
		if !mended {
			header, _ = format.ParseSegmentHeader(b[:])
		}
		label := format.ParseLabel(b[format.SegmentHeaderSize:], header.Salt)
		if !owner.Known {
			owner = label
		} else if label.Key != owner.Key {
			keys = append(keys, label.Key)
		}
	}
	if !owner.Known && stale != nil {
		owner = stale.Owner
	}
	return owner, keys, nil
}

// extend takes a segment into the range if it has the latest records so far. The log ends after
// the last header of the highest epoch: later ones were cut.
func (p *Plan) extend(ctx context.Context, state *format.Control, sequence uint64) (restarted bool, err error) {
	entered := false
	err = p.eachHeader(ctx, state.Log, sequence, func(at format.Position, h format.Header) bool {
		if h.Epoch < state.Epoch {
			return true
		}
		if !entered && (state.Empty() || h.Index < state.Checkpoint.Index && h.Epoch > state.Epoch) {
			restarted, state.First = !state.Empty(), at
			state.First.Logical = p.firstLogical(state.Log, sequence)
		}
		at.Logical, state.Gapped = state.First.Logical, state.Gapped || h.Flags&format.Gap != 0
		state.Upgraded = cmp.Or(state.Upgraded, h.Stamp)
		state.Packed = state.Packed || h.Flags&format.Pack != 0
		entered, state.Epoch, state.LastSegment = true, h.Epoch, sequence
		if h.Flags&format.Seal == 0 {
			at = at.After(h)
		}
		if h.IsData() && h.Flags&format.EndOfBatch == 0 {
			at = at.After(format.Header{}) // the rest of the batch, should it not follow, is reported as lost
		}
		state.Checkpoint = at
		return true
	})
	return restarted, err
}

// firstLogical returns the logical offset that a segment's index starts from, or 0.
func (p *Plan) firstLogical(id format.LogID, sequence uint64) uint64 {
	catalog := p.alone(id, sequence)
	defer catalog.Close()
	if x := catalog.StoredIndex(catalog.View(), sequence); x != nil {
		return x.Trailer().BaseLogical
	}
	return 0
}

// reach moves the end of the log up to one that was published, so that no index is given out twice.
func reach(state *format.Control, end format.End) {
	switch {
	case end.Epoch < state.Epoch || end.Durable.Index <= state.Checkpoint.Index:
	case state.Empty():
		state.First.Index, state.Checkpoint.Index = end.Durable.Index, end.Durable.Index
	case state.Checkpoint.Before(end.Durable) && end.Durable.Segment-state.First.Segment < format.MaxSegments:
		state.Checkpoint, state.LastSegment = end.Durable, end.Durable.Segment
	default:
		state.EndAt(state.Checkpoint, end.Durable.Index)
	}
}
