package mend

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/segment"
)

// run is records of one epoch that lie side by side in a backup, and belong at the same place in the log.
type run struct {
	backup   *segment.Catalog
	from, to format.Position
	epoch    uint64
	trim     format.Trim // of a run that is one pack, if the log has cut inside it and the backup has not
}

// cursor returns a cursor at the run's start, which shows its records as the log had them.
func (r run) cursor() *segment.Cursor {
	view := *r.backup.View()
	state := *view.State
	state.Trim = cmp.Or(r.trim, state.Trim)
	view.State = &state
	return r.backup.Cursor(&view, r.from, segment.CursorOptions{})
}

func (r run) indexes() format.Range { return format.Range{First: r.from.Index, Next: r.to.Index} }

// needKeys adds to state the keys that the backups needed for the runs. It may never have known them, or no longer.
func needKeys(state *format.Control, runs []run) {
	for _, r := range runs {
		theirs := r.backup.View().State
		for _, use := range append(theirs.NeededKeys(), format.KeyUse{Key: theirs.Owner.Key, Until: r.to.Index}) {
			if use.Key != state.Owner.Key && use.Until > r.from.Index {
				state.NeedKey(use.Key, min(use.Until, r.to.Index))
			}
		}
	}
}

func byIndex(a, b run) int { return cmp.Compare(a.from.Index, b.from.Index) }

// healer compares holes with backups. A restored copy of a log goes on with the same salts as the original did,
// so equal places prove nothing. A record that is known to be the log's proves that the backup's earlier ones are too.
type healer struct {
	*Plan
	ours    *segment.Catalog
	backups []*segment.Catalog

	backup *segment.Catalog // the one that is being compared
	hole   Hole
	front  format.Position // where the log begins or began, which alone can be inside a pack
	// vacant says that the hole is not damage. What is left in it may have been cut, and its place may be too small.
	vacant bool

	file    *vfs.File // the damaged segment that is being compared, if it exists
	remains []byte
}

// heal returns what the backups provably hold of the holes, in order, and the holes that are left.
func (h *healer) heal(ctx context.Context, holes ...Hole) (healed []run, _ []Hole, err error) {
	for _, h.backup = range h.backups {
		var left []Hole
		for _, hole := range holes {
			h.hole = hole
			runs, err := h.prove(ctx)
			if err != nil {
				return nil, nil, err
			}
			for _, r := range runs {
				if h.log.Headers[r.from.Segment], err = h.backup.Header(h.backup.View(), r.from.Segment); err != nil {
					return nil, nil, err
				}
				if hole.From.Before(r.from) {
					to := r.from
					to.Logical = hole.From.Logical
					left = append(left, Hole{From: hole.From, To: to, Epoch: r.epoch})
				}
				hole.From, hole.Before = r.to, r.to
			}
			healed = append(healed, runs...)
			if hole.From.Before(hole.To) || hole.From.Index < hole.To.Index {
				left = append(left, hole)
			}
		}
		holes = left
	}
	slices.SortFunc(healed, byIndex)
	return healed, holes, nil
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
	var upToCut []run // what is proven if the log cut inside one of the backup's packs
	for index, placed := max(first, h.hole.From.Index), false; index < min(next, h.hole.To.Index) && !refuted; {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		at, header, record, err := nextRecord(cursor, index, placed)
		placed = err == nil
		if !placed {
			if index, err = segment.Past(index, err); err != nil {
				return nil, err
			}
			continue
		}
		end := cursor.Position()
		fits, err := h.fits(at, end)
		if err != nil {
			return nil, err
		}
		if fits && upToCut == nil && h.mayBeTrimmed(header, end) {
			rest, found, err := h.leftOfPack(at, header, record, proven)
			if err != nil {
				return nil, err
			}
			if found {
				upToCut = append(slices.Clone(runs), rest)
			}
		}
		if fits && header.Flags&format.Pack != 0 && !h.fitsPack(header, end) {
			break
		}
		if !fits {
			// A backup that disagrees with a damaged log on a place is of another history. A gap may only lack room.
			refuted = !h.vacant
			break
		}
		index = end.Index
		found, err := h.weigh(at, header, record, proven)
		if refuted = found == different; err != nil {
			return nil, err
		} else if found == same && !h.mayBeTrimmed(header, end) {
			proven = end
		}
		if last := len(runs) - 1; last >= 0 && runs[last].to.SamePlace(at) && runs[last].epoch == header.Epoch {
			runs[last].to = end
		} else {
			runs = append(runs, run{backup: h.backup, from: at, to: end, epoch: header.Epoch})
		}
	}
	if !refuted && len(runs) > 0 {
		ok, err := h.provenByNeighbours()
		if err != nil {
			return nil, err
		}
		if ok {
			proven = runs[len(runs)-1].to
		}
	}
	if len(upToCut) > 0 && proven.Before(upToCut[len(upToCut)-1].to) {
		return upToCut, nil
	}
	runs = slices.DeleteFunc(runs, func(r run) bool { return !r.from.Before(proven) })
	if last := len(runs) - 1; last >= 0 {
		runs[last].to = proven
	}
	return runs, nil
}

// leftOfPack returns what the log provably kept of a backup's pack, inside which it may have cut.
func (h *healer) leftOfPack(
	at format.Position, header format.Header, record []byte, proven format.Position,
) (rest run, found bool, err error) {
	next := h.State.LowestCut(header.Epoch, at.After(header).Index)
	if next <= at.Index {
		return rest, false, nil
	}
	v := h.backup.View()
	inside, _, err := h.backup.Find(v, next)
	if err != nil {
		return rest, false, segment.ExceptDamage(err)
	}
	cut, err := h.backup.CutAt(v, inside)
	if err != nil || !h.fitsPack(header, cut.End) {
		return rest, false, segment.ExceptDamage(err)
	}
	rest = run{backup: h.backup, from: at, to: cut.End, epoch: header.Epoch, trim: cut.Trim}
	last := header
	last.Index = next - 1
	if h.inLineage(last) {
		return rest, true, nil
	}
	// The log may have forgotten a lower cut, so only the index that follows the pack tells its tally.
	if !cut.End.SamePlace(h.hole.To) {
		return rest, false, nil
	}
	weight, err := h.weigh(at, header, record, proven)
	return rest, weight == same && !h.vacant, err
}

// nextRecord returns the intact record with the given index, header and all, and moves past it.
func nextRecord(
	cursor *segment.Cursor, index uint64, placed bool,
) (at format.Position, h format.Header, record []byte, err error) {
	if placed {
		h, err = cursor.Header()
	}
	if !placed || err != nil || !h.IsData() {
		if h, err = cursor.Find(cursor.View(), index); err != nil {
			return at, h, nil, err
		}
	}
	at = cursor.Position()
	h, record, err = cursor.Step()
	return at, h, record, err
}

// fits reports whether the backup's record from at to end can lie at that place of the log.
func (h *healer) fits(at, end format.Position) (bool, error) {
	from, to := h.hole.From, h.hole.To
	if at.Before(from) || to.Before(end) {
		return false, nil
	}
	if !h.vacant {
		return h.sameSalt(at.Segment)
	}
	if !canLead(from, at) || !canLead(end, to) {
		return false, nil
	}
	// A segment without records can take any salt, as it may only stand in for one that was lost.
	start := format.Position{Segment: at.Segment, Offset: format.DataStart}
	if !start.Before(from) && at.Segment < to.Segment {
		return true, nil
	}
	return h.sameSalt(at.Segment)
}

// fitsPack reports whether the backup's pack, which ends at end, has no record outside the hole, and leaves room
// for a gap if it lacks any.
func (h *healer) fitsPack(header format.Header, end format.Position) bool {
	to := h.hole.To
	return end.Index <= to.Index && canLead(end, to) && (header.Skipped == 0 || h.hole.From.SamePlace(h.front))
}

// mayBeTrimmed reports whether the log may have cut inside the backup's pack, which ends at end. Only a later record
// that both have can then prove all of it.
func (h *healer) mayBeTrimmed(header format.Header, end format.Position) bool {
	return header.Flags&format.Pack != 0 && h.State.LowestCut(header.Epoch, end.Index) < end.Index
}

// canLead reports whether one position is the other, or has room for a bridge to it.
func canLead(from, to format.Position) bool {
	if from.SamePlace(to) {
		return from.Index == to.Index
	}
	return from.Segment < to.Segment || to.Offset-from.Offset >= format.HeaderSize
}

// weigh says whether a backup's record is the one that the log lost. The log is known to have a record at proven.
func (h *healer) weigh(
	at format.Position, header format.Header, record []byte, proven format.Position,
) (evidence, error) {
	switch {
	case h.inLineage(header):
		return same, nil
	case h.vacant:
		return silent, nil
	}
	return h.compare(at, header, record, proven)
}

// inLineage reports whether the log has given out a record's index in the record's epoch, or in the one in which
// the backup was copied, and has not gone back since.
func (h *healer) inLineage(header format.Header) bool {
	if h.State.Updating { // it already has the epoch of records that it lacks
		return header.Epoch < h.State.Epoch && h.State.Holds(header.Epoch, header.Index)
	}
	theirs := h.backup.View().State
	copiedIn := theirs.SourceEpoch
	if theirs.Backup == format.NoBackup {
		copiedIn = theirs.Epoch
	}
	return h.State.Holds(header.Epoch, header.Index) || h.State.Holds(copiedIn, header.Index)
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
func (h *healer) compare(
	at format.Position, header format.Header, record []byte, proven format.Position,
) (evidence, error) {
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
		header, valid = segmentHeader.Salt.ParseHeader(remains, at.Offset)
		if !valid || err != nil {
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
		h.file, err = h.log.Dir.Open(path, os.O_RDONLY, 0)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
	}
	return err
}

// provenByNeighbours reports whether the first later record that both have intact is identical, and
// the one before the hole is not known to differ.
func (h *healer) provenByNeighbours() (bool, error) {
	// Where epochs were only counted, one history can have an empty record just where another has skipped its index.
	from, to := h.hole.From, h.hole.To
	onlyHeader := from.Segment == to.Segment && to.Offset-from.Offset == format.HeaderSize
	if h.vacant && onlyHeader && !format.Drawn(h.hole.Epoch) {
		return false, nil
	}
	before, err := h.firstShared(h.hole.From.Index-1, h.hole.From.Index, identical)
	if before == different || err != nil {
		return false, err
	}
	after, err := h.firstShared(h.hole.To.Index, h.End.Index, sameButForTally)
	return after == same, err
}

// comparison reports whether two stored records match. The header is one's of them.
type comparison func(header format.Header, a, b []byte) bool

func identical(_ format.Header, a, b []byte) bool { return bytes.Equal(a, b) }

// sameButForTally leaves out where a pack was cut, which says nothing of the records before it.
func sameButForTally(header format.Header, a, b []byte) bool {
	if header.Flags&format.Pack == 0 || len(a) != len(b) {
		return bytes.Equal(a, b)
	}
	const rest = format.HeaderSize + format.TallySize
	return bytes.Equal(a[:format.HeaderSize], b[:format.HeaderSize]) && bytes.Equal(a[rest:], b[rest:])
}

// firstShared compares the first record of a range that is intact in both the log and the backup.
func (h *healer) firstShared(index, next uint64, equal comparison) (evidence, error) {
	ours, theirs := h.ours.View(), h.backup.View()
	index, next = max(index, ours.State.First.Index, theirs.State.First.Index), min(next, theirs.End().Index)
	for index < next {
		theirAt, header, theirRecord, err := nextRecord(h.backup.Cursor(theirs, format.Position{}, segment.CursorOptions{}),
			index, false)
		if err == nil {
			var at format.Position
			var record []byte
			if at, _, record, err = nextRecord(h.ours.Cursor(ours, format.Position{}, segment.CursorOptions{}), index,
				false); err == nil {
				salted, err := h.sameSalt(at.Segment)
				if salted && at.SamePlace(theirAt) && equal(header, record, theirRecord) {
					return same, nil
				}
				return different, err
			}
		}
		if index, err = segment.Past(index, err); err != nil {
			return silent, err
		}
	}
	return silent, nil
}
