// Package recovery finds where a log ends, and makes that durable. A scan only reads, and yields a Plan that a writer
// then carries out.
package recovery

import (
	"errors"
	"fmt"
	"slices"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/medium"
	"github.com/pmemkit/pmem/wal/internal/segment"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// Plan is what a log needs after a crash.
type Plan struct {
	End       format.Position // after the last whole batch
	Discarded int64           // bytes of records after End
	Unsynced  format.Position // the segments may have the records from here to End in the page cache alone
	Unflushed format.Position // the segments may lack the records from here to End altogether

	// Reach is End, or in a damaged log where the records end on the other side of the damage.
	Reach     format.Position
	Damage    *format.Damage // for which a writer would refuse the log
	OpenEnded bool           // the damage may hide records after Reach
	Shutdown  *format.Damage // an unsafe one, whatever else is damaged

	garbage       []string        // this log's files that are outside its range
	lastValid     format.Position // after the last valid record, even if that is inside a batch
	validUnsynced format.Position // what Unsynced is, if the commits up to lastValid are known to have ended
	published     format.Position // how far the last writer said that the log was durable; zero if that is no evidence
}

func planAt(end format.Position) Plan {
	return Plan{End: end, Unsynced: end, Unflushed: end, Reach: end, lastValid: end, validUnsynced: end}
}

// scan finds the end of the log that state describes, whose buffer is attached. Damage is an error
// that matches format.ErrCorrupt.
func (l Files) scan(state *format.Control) (Plan, error) {
	found, plan := new(findings), planAt(state.Checkpoint)
	files := l.Segments(state)
	defer files.Close()
	names, err := l.Dir.ReadDir(l.Dir.Path())
	if err != nil {
		return plan, err
	}
	// With the files themselves known to be sound, any failure after that is a record's.
	sequences := state.Log.Sequences(names)
	if found.note(badFile, checkFiles(files, sequences)) {
		plan = l.scanTail(state, found, (*Plan).findProof)
	}
	found.note(staleControl, l.checkCurrent(state, sequences, plan.End))
	if found.gravest() == nil && !state.Empty() {
		found.note(staleBuffer, l.Source.CheckFresh(func() (bool, error) {
			cursor := files.Cursor(files.View(), plan.End, segment.CursorOptions{Brief: true})
			defer cursor.Close()
			return new(Plan).findProof(cursor)
		}))
	}
	found.note(unsafeShutdown, l.checkShutdowns(state))
	plan.garbage = garbage(state, names)
	return plan, found.gravest()
}

// search looks past the first invalid record, and reports whether it finds proof that the record was durable.
type search func(*Plan, *segment.Cursor) (proven bool, err error)

// scanTail follows the records after the checkpoint, and has search look past the first that is invalid.
func (l Files) scanTail(state *format.Control, found *findings, search search) Plan {
	if state.Clean || state.Empty() {
		return planAt(state.Checkpoint)
	}
	from, to, err := l.Source.Window(state)
	plan := planAt(from)
	if !found.note(staleBuffer, err) || from == to {
		return plan
	}
	catalog := l.Catalog(state, to)
	defer catalog.Close()
	cursor := catalog.Cursor(catalog.View(), from, segment.CursorOptions{Brief: true})
	defer cursor.Close()
	var failure error
	plan.published, failure = l.lastPublished(state)
	if failure == nil {
		failure = plan.follow(cursor, state, to.Segment)
	}
	if !errors.Is(failure, format.ErrCorrupt) {
		found[unreadable] = failure
		return plan
	}
	proven, err := search(&plan, cursor)
	found.note(badFile, err)
	if proven || plan.published.Index > plan.End.Index {
		found[vouched] = failure
	}
	plan.Unflushed = l.Source.Unflushed(from, plan.End)
	return plan
}

// lastPublished returns the end that the writer of a log which was not closed published last, or zero.
func (l Files) lastPublished(state *format.Control) (format.Position, error) {
	end, _ := l.Source.PublishedEnd(format.End{})
	// The lock file speaks of the segments. After a recovery that was interrupted, they may be ahead of the buffer.
	if !l.Source.Attached() {
		lock := store.ReadLock(l.Dir)
		if lock.Err != nil {
			return format.Position{}, lock.Err
		}
		if lock.Original && lock.Log == state.Log {
			end = lock.End
		}
	}
	if end.Epoch != state.Epoch || end.Durable.Segment > state.LastSegment {
		return format.Position{}, nil
	}
	return end.Durable, nil
}

// follow moves End over each whole batch, up to segment last, and returns why it had to stop.
func (p *Plan) follow(cursor *segment.Cursor, state *format.Control, last uint64) error {
	commit, firstInSegment := p.End, p.End
	for {
		at := cursor.Position()
		h, err := cursor.Header()
		if err == nil && (h.Epoch != state.Epoch || h.Flags&format.Seal != 0 && at.Segment == last) {
			err = cursor.Damage(fmt.Sprintf("record of epoch %d is out of place", h.Epoch))
		}
		if err == nil {
			_, err = cursor.Verify(h)
		}
		if err != nil {
			p.Discarded = int64(at.Logical - p.End.Logical)
			return err
		}
		// A commit is written only once the one before it is durable.
		if h.Lag == 0 {
			commit = at
		}
		if at.Segment != firstInSegment.Segment {
			firstInSegment = at
		}
		cursor.Pass(h)
		if h.Flags&format.Seal == 0 {
			p.lastValid = cursor.Position()
			p.validUnsynced = medium.Unsynced(state, firstInSegment, p.lastValid)
		}
		// A seal is kept only if a whole batch follows it, which proves its trailer durable too.
		if h.Flags&format.EndOfBatch != 0 {
			p.End, p.Unsynced = cursor.Position(), medium.Unsynced(state, firstInSegment, commit)
		}
	}
}

// findProof searches the rest of the range for a record that was written after the cursor's place
// was durable. If there is none, an invalid record there is a torn write.
func (p *Plan) findProof(cursor *segment.Cursor) (proven bool, err error) {
	failed := cursor.Position()
	err = searchRest(cursor, func(h format.Header) (bool, error) {
		if !proves(h, cursor.Position(), failed) {
			if h.IsData() {
				p.Discarded += h.Logical()
			}
			return true, nil
		}
		_, err := cursor.Verify(h)
		proven = err == nil
		return !proven, segment.ExceptDamage(err)
	})
	return proven, err
}

// searchRest searches the rest of the range for headers of the current epoch.
func searchRest(cursor *segment.Cursor, found func(format.Header) (more bool, err error)) error {
	state := cursor.View().State
	return cursor.Search(format.Epochs{Min: state.Epoch, Max: state.Epoch}, state.FarEnd(), found)
}

// proves reports whether the record h, found at at, was written after failed was durable.
func proves(h format.Header, at, failed format.Position) bool {
	return at.Segment > failed.Segment || h.Index-uint64(h.Lag) > failed.Index
}

// checkFiles checks that the range is all among the given segments, and sound from the checkpoint on.
func checkFiles(files *segment.Catalog, sequences []uint64) (err error) {
	state := files.View().State
	for sequence := state.First.Segment; sequence <= state.LastSegment; sequence++ {
		if _, ok := slices.BinarySearch(sequences, sequence); !ok {
			return segment.Missing(files.Path(sequence))
		}
	}
	for sequence := state.Checkpoint.Segment; sequence <= state.LastSegment && err == nil; sequence++ {
		err = files.Check(files.View(), sequence)
	}
	return err
}

// garbage returns the names of the log's files that are outside its range.
func garbage(state *format.Control, names []string) []string {
	return slices.DeleteFunc(names, func(name string) bool {
		sequence, ours := state.Log.Sequence(name)
		leftOver := state.Log.IsFree(name) || name == format.NewLockName || name == format.PartialName
		return !leftOver && (!ours || state.InRange(sequence))
	})
}
