package salvage

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/internal/log/recovery"
	"github.com/pmemkit/pmem/internal/log/segment"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// run is records that lie side by side in a backup, and belong at the same place in the log.
type run struct {
	backup   *segment.Catalog
	from, to format.Position
	epoch    uint64 // of the first
}

// heal finds what the backups provably hold of each hole, and returns the holes that are left.
func (p *Plan) heal(ctx context.Context, backups []*segment.Catalog) (holes []recovery.Hole, err error) {
	ours := p.log.Catalog(p.State, p.End)
	defer ours.Close()
	holes = p.Holes
	for _, backup := range backups {
		var left []recovery.Hole
		for _, hole := range holes {
			h := healer{Plan: p, ours: ours, backup: backup, hole: hole}
			runs, err := h.prove(ctx)
			if err != nil {
				return nil, err
			}
			for _, r := range runs {
				if p.log.Headers[r.from.Segment], err = backup.Header(backup.View(), r.from.Segment); err != nil {
					return nil, err
				}
				if hole.From.Before(r.from) {
					to := r.from
					to.Logical = hole.From.Logical
					left = append(left, recovery.Hole{From: hole.From, To: to, Epoch: r.epoch})
				}
				hole.From, hole.Before = r.to, r.to
			}
			if p.runs = append(p.runs, runs...); hole.From.Before(hole.To) || hole.From.Index < hole.To.Index {
				left = append(left, hole)
			}
		}
		holes = left
	}
	slices.SortFunc(p.runs, func(a, b run) int { return cmp.Compare(a.from.Index, b.from.Index) })
	return holes, nil
}

// healer compares one hole with one backup. A restored copy of a log goes on with the same epochs and
// salts as the original did, so only checksums and data tell two histories apart. A record that
// both have proves that all the earlier ones are the same too.
type healer struct {
	*Plan
	ours, backup *segment.Catalog
	hole         recovery.Hole

	file    *vfs.File // the damaged segment that is being compared, if it exists
	remains []byte
}

// evidence is what the damaged bytes say of a backup's record.
type evidence int

const (
	silent evidence = iota
	same
	different
)

// prove returns the backup's records that belong in the hole.
func (h *healer) prove(ctx context.Context) (runs []run, err error) {
	defer h.open(0) //nolint:errcheck // it only closes
	v := h.backup.View()
	cursor, proven, refuted := h.backup.Cursor(v, format.Position{}, segment.CursorOptions{}), h.hole.From, false
	first, next := v.Bounds()
	for index, placed := max(first, h.hole.From.Index), false; index < min(next, h.hole.To.Index) && !refuted; {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		at, header, record, err := nextRecord(cursor, index, placed)
		if placed = err == nil; !placed {
			if index, err = skip(index, err); err != nil {
				return nil, err
			}
			continue
		}
		end := cursor.Position()
		salted, err := h.sameSalt(at.Segment)
		if err != nil {
			return nil, err
		}
		if index++; at.Before(h.hole.From) || h.hole.To.Before(end) || !salted {
			refuted = true
			break
		}
		found, err := h.compare(at, header, record, proven)
		if refuted = found == different; err != nil {
			return nil, err
		} else if found == same {
			proven = end
		}
		if last := len(runs) - 1; last >= 0 && runs[last].to.SamePlace(at) {
			runs[last].to = end
		} else {
			runs = append(runs, run{h.backup, at, end, header.Epoch})
		}
	}
	if !refuted && len(runs) > 0 {
		if ok, err := h.provenByNeighbours(); ok || err != nil {
			return runs, err
		}
	}
	runs = slices.DeleteFunc(runs, func(r run) bool { return !r.from.Before(proven) })
	if last := len(runs) - 1; last >= 0 {
		runs[last].to = proven
	}
	return runs, nil
}

// nextRecord returns the intact record with the given index, header and all, and moves past it.
func nextRecord(cursor *segment.Cursor, index uint64, placed bool) (at format.Position, h format.Header, record []byte, err error) {
	if placed {
		h, err = cursor.Header()
	}
	if !placed || err != nil || !h.IsData() {
		if h, err = cursor.Find(cursor.View(), index); err != nil {
			return at, h, nil, err
		}
	}
	at = cursor.Position()
	if record, err = cursor.Verify(h); err == nil {
		cursor.Pass(h)
	}
	return at, h, record, err
}

// skip returns the index to try after one that met damage or a gap.
func skip(index uint64, err error) (uint64, error) {
	var damage *format.Damage
	var gap *segment.Gap
	switch {
	case errors.As(err, &damage):
		return max(index+1, damage.Next), nil
	case errors.As(err, &gap):
		return gap.Next, nil
	}
	return 0, err
}

// sameSalt reports whether the backup's segment can be the log's, whose header may be lost.
func (h *healer) sameSalt(sequence uint64) (bool, error) {
	ours, known := h.log.Headers[sequence]
	if !known {
		var err error
		if ours, err = h.ours.Header(h.ours.View(), sequence); err != nil {
			return errors.Is(err, format.ErrCorrupt), segment.ExceptDamage(err)
		}
	}
	theirs, err := h.backup.Header(h.backup.View(), sequence)
	return err == nil && theirs == ours, segment.ExceptDamage(err)
}

// compare looks at what is left where a backup's record belongs. The log is known to have a record at proven.
func (h *healer) compare(at format.Position, header format.Header, record []byte, proven format.Position) (evidence, error) {
	const crc = 4
	if err := h.open(at.Segment); h.file == nil {
		return silent, err
	}
	h.remains = slices.Grow(h.remains[:0], len(record))[:len(record)]
	n, err := vfs.ReadFunc(h.file.ReadAt).UpToBadPage(h.remains, at.Offset)
	if err != nil && !vfs.IsUnreadable(err) {
		return silent, err
	}
	remains, found := h.remains[:n], different
	if n >= crc && (bytes.Equal(remains[:crc], record[:crc]) || bytes.Equal(remains[crc:], record[crc:])) {
		found = same
	} else {
		segmentHeader, err := h.backup.Header(h.backup.View(), at.Segment)
		var valid bool
		// A valid header with another CRC, and other bytes after it, is another record's.
		if header, valid = segmentHeader.Salt.ParseHeader(remains, at.Offset); !valid || err != nil {
			return silent, err
		}
	}
	if at.SamePlace(proven) {
		return found, nil
	}
	if live, err := h.ours.Live(h.ours.View(), at, header); !live || err != nil {
		return silent, err
	}
	return found, nil
}

// open makes file the given segment's, or with 0 closes it.
func (h *healer) open(sequence uint64) (err error) {
	path := h.ours.Path(sequence)
	if h.file != nil && h.file.Name() != path {
		_ = h.file.Close() // only read
		h.file = nil
	}
	if h.file == nil && sequence != 0 {
		if h.file, err = h.log.Dir.Open(path, os.O_RDONLY, 0); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
	}
	return err
}

// provenByNeighbours reports whether the first later record that both have intact is identical, and
// the one before the hole is not known to differ.
func (h *healer) provenByNeighbours() (bool, error) {
	if before, err := h.firstShared(h.hole.From.Index-1, h.hole.From.Index); before == different || err != nil {
		return false, err
	}
	after, err := h.firstShared(h.hole.To.Index, h.End.Index)
	return after == same, err
}

// firstShared compares the first record of a range that is intact in both the log and the backup.
func (h *healer) firstShared(index, next uint64) (evidence, error) {
	ours, theirs := h.ours.View(), h.backup.View()
	index, next = max(index, ours.State.First.Index, theirs.State.First.Index), min(next, theirs.End().Index)
	for index < next {
		theirAt, _, theirRecord, err := nextRecord(h.backup.Cursor(theirs, format.Position{}, segment.CursorOptions{}), index, false)
		if err == nil {
			var at format.Position
			var record []byte
			if at, _, record, err = nextRecord(h.ours.Cursor(ours, format.Position{}, segment.CursorOptions{}), index, false); err == nil {
				salted, err := h.sameSalt(at.Segment)
				if salted && at.SamePlace(theirAt) && bytes.Equal(record, theirRecord) {
					return same, nil
				}
				return different, err
			}
		}
		if index, err = skip(index, err); err != nil {
			return silent, err
		}
	}
	return silent, nil
}
