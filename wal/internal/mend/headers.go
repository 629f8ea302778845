package mend

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/recovery"
	"github.com/pmemkit/pmem/wal/internal/segment"
	"github.com/pmemkit/pmem/wal/internal/store"
)

var anyEpoch = format.Epochs{Min: 1, Max: format.MaxEpoch}

// identify returns the id of the log whose files have the given names. state may be nil.
func identify(log recovery.Files, state *format.Control, names []string) (format.LogID, error) {
	var ids []format.LogID
	for _, name := range names {
		if id, ok := format.LogOf(name); ok && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	switch locked := store.ReadLock(log.Dir).Log; {
	case state != nil && (state.Empty() || len(ids) == 0 || slices.Contains(ids, state.Log)):
		return state.Log, nil
	case state != nil:
		return state.Log, fmt.Errorf("%w: the control file is of log %s, and the segments are of log %s; "+
			"move it away to salvage those", fs.ErrInvalid, state.Log, ids[0])
	case len(ids) == 1:
		return ids[0], nil
	case slices.Contains(ids, locked) || len(ids) == 0 && locked != format.LogID{}:
		return locked, nil
	case len(ids) > 1:
		return ids[0], fmt.Errorf("%w: there are segments of logs %s and %s; move those of one away", fs.ErrInvalid,
			ids[0], ids[1])
	}
	return format.LogID{}, &format.Damage{Path: log.Dir.Join(format.ControlName),
		Reason: "no segment to rebuild the control file from"}
}

func sameLog(id format.LogID, backups []*segment.Catalog) error {
	for _, backup := range backups {
		if other := backup.View().State.Log; other != id {
			return fmt.Errorf("%w: %s is a backup of log %s, and this is log %s", fs.ErrInvalid, backup.Dir().Path(),
				other, id)
		}
	}
	return nil
}

// alone returns a catalog of all the bytes of one segment.
func (p *Plan) alone(id format.LogID, sequence uint64) *segment.Catalog {
	start := format.Position{Segment: sequence, Offset: format.DataStart}
	state := &format.Control{Log: id, Epoch: format.MaxEpoch, First: start, LastSegment: sequence}
	state.Checkpoint = state.FarEnd()
	return p.log.Segments(state)
}

// eachHeader gives found the valid record headers of one segment, in order, until it returns false.
func (p *Plan) eachHeader(
	ctx context.Context, id format.LogID, sequence uint64, found func(format.Position, format.Header) bool,
) error {
	catalog := p.alone(id, sequence)
	defer catalog.Close()
	v := catalog.View()
	cursor := catalog.Cursor(v, v.State.First, segment.CursorOptions{DropBehind: !p.log.KeepCache})
	defer cursor.Close()
	return segment.ExceptDamage(cursor.Search(anyEpoch, v.State.FarEnd(), func(h format.Header) (bool, error) {
		at := cursor.Position()
		at.Index = h.First()
		return found(at, h), ctx.Err()
	}))
}

// mendHeaders finds what damaged segment headers held, as a segment's records are valid only under
// its salt. It tries the header with one byte corrected, and those of the backups. state may be nil.
func (p *Plan) mendHeaders(
	ctx context.Context, id format.LogID, state *format.Control, backups []*segment.Catalog,
) (mended map[uint64]*format.Damage, err error) {
	p.log.Headers, mended = map[uint64]format.SegmentHeader{}, map[uint64]*format.Damage{}
	for _, sequence := range p.sequences {
		catalog := p.alone(id, sequence)
		_, err := catalog.Header(catalog.View(), sequence)
		catalog.Close()
		var damage *format.Damage
		if !errors.As(err, &damage) {
			if err != nil && (state == nil || state.InRange(sequence)) {
				return nil, err
			}
			continue
		}
		if ok, err := p.mendHeader(ctx, id, sequence, backups); err != nil {
			return nil, err
		} else if ok {
			mended[sequence] = damage
		}
	}
	return mended, nil
}

func (p *Plan) mendHeader(
	ctx context.Context, id format.LogID, sequence uint64, backups []*segment.Catalog,
) (ok bool, err error) {
	var b [format.SegmentHeaderSize]byte
	if _, err := p.log.Dir.ReadStart(p.log.Dir.Join(id.SegmentName(sequence)), b[:]); err != nil {
		return false, err
	}
	if header, ok := format.CorrectSegmentHeader(b); ok && header.Log == id && header.Sequence == sequence {
		p.log.Headers[sequence] = header
		return true, nil
	}
	for _, backup := range backups {
		header, err := backup.Header(backup.View(), sequence)
		if errors.Is(err, format.ErrCorrupt) {
			continue
		} else if err != nil {
			return false, err
		}
		p.log.Headers[sequence] = header
		err = p.eachHeader(ctx, id, sequence, func(format.Position, format.Header) bool {
			ok = true
			return false
		})
		if ok || err != nil {
			return ok, err
		}
		delete(p.log.Headers, sequence)
	}
	return false, nil
}

// noteMended reports the mended headers that are in the log's range.
func (p *Plan) noteMended(mended map[uint64]*format.Damage) {
	for _, sequence := range p.sequences {
		if damage := mended[sequence]; damage != nil && p.State.InRange(sequence) {
			p.Damage = append(p.Damage, damage)
		}
	}
}
