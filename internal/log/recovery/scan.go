// Package recovery finds where a log ends. Scan only reads, and yields a Plan that a writer
// then carries out.
package recovery

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/internal/log/ring"
	"github.com/pmemkit/pmem/internal/log/segment"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// Plan is what a log needs after a crash.
type Plan struct {
	End       format.Position // after the last whole call
	Unproven  format.Position // the records from here to End may be in the page cache alone
	Discarded int64           // bytes of records after End
	Garbage   []string        // this log's files that are outside its range

	good  format.Position // after the last valid record, even if that is inside a call
	reach uint64          // the index after the last valid record seen anywhere
	// firstInSegment is the latest valid record that starts a segment.
	firstInSegment format.Position
	buffer         *ring.Ring
}

// Scan finds the end of the log that state describes. A torn tail is dropped. Damage is an
// error that matches format.ErrCorrupt, and a read error is never taken for either.
// buffer is the one that state is bound to, if any, and must stay open while the Plan is used.
func Scan(dir string, state *format.Control, buffer *ring.Ring) (Plan, error) {
	plan := Plan{End: state.Checkpoint, Unproven: state.Checkpoint, buffer: buffer}
	var err error
	if plan.Garbage, err = list(dir, state); err != nil {
		return plan, err
	}
	if state.LastSegment < state.First.Segment {
		return plan, nil
	}
	catalog := whole(dir, state)
	defer catalog.Close()
	// With the files themselves known to be sound, any failure below is a record's.
	for sequence := state.Checkpoint.Segment; sequence <= state.LastSegment; sequence++ {
		if err := catalog.Check(catalog.View(), sequence); err != nil {
			return plan, err
		}
	}
	if err := plan.scanTail(dir, state, plan.judge); err != nil || buffer == nil {
		return plan, err
	}
	return plan, plan.checkFresh(catalog)
}

// checkFresh fails if the segments alone prove more durable than the buffer holds, as they do if
// it has been put back from a snapshot.
func (p *Plan) checkFresh(segments *segment.Catalog) error {
	probe, stale := Plan{}, p.buffer.Stale()
	return probe.judge(segments.Cursor(segments.View(), p.End), stale)
}

// salvage is Scan for a log that has failed it: End is as far as the records go.
func (p *Plan) salvage(dir string, state *format.Control, buffer *ring.Ring) error {
	*p = Plan{End: state.Checkpoint, Unproven: state.Checkpoint, buffer: buffer}
	return exceptDamage(p.scanTail(dir, state, p.measure))
}

// scanTail follows the records after the checkpoint, and gives the first failure to examine.
func (p *Plan) scanTail(dir string, state *format.Control, examine func(*segment.Cursor, error) error) error {
	if state.Clean || state.LastSegment < state.First.Segment {
		return nil
	}
	tail, end := *state, farEnd(state)
	if p.buffer != nil {
		head, err := p.buffer.Head()
		if err != nil || head.Epoch != state.Epoch { // nothing is committed in an epoch before the head is in it
			return err
		}
		if head.Durable.Before(state.Checkpoint) {
			return p.buffer.Stale()
		}
		if tail.Checkpoint = head.Durable; tail.Checkpoint.Segment > state.LastSegment {
			return &format.Damage{Path: p.buffer.Path(), Offset: format.RingHeads, Reason: "head is outside the log"}
		}
		// The head is a later checkpoint, and all that follows it is in the ring.
		tail.LastSegment, p.End = tail.Checkpoint.Segment, tail.Checkpoint
		end.Segment, end.Offset = tail.LastSegment, min(end.Offset, tail.Checkpoint.Offset+p.buffer.Capacity())
	}
	catalog := segment.NewCatalog(dir, &tail, end)
	defer catalog.Close()
	catalog.SetBuffer(p.buffer)
	cursor := catalog.Cursor(catalog.View(), tail.Checkpoint)
	err := p.follow(cursor, &tail, catalog)
	if errors.Is(err, format.ErrCorrupt) {
		err = examine(cursor, err)
	}
	switch {
	case state.Buffer.Path == "":
	case p.End.Segment == tail.Checkpoint.Segment:
		// What was durable in the buffer need not be so in the segment.
		p.Unproven = tail.Checkpoint
	case p.End.Segment == p.firstInSegment.Segment:
		p.Unproven = p.firstInSegment
	}
	return err
}

// measure searches the rest of the range for how far the records went.
func (p *Plan) measure(cursor *segment.Cursor, _ error) error {
	failed, proven := cursor.Position(), false
	err := cursor.Search(func(h format.Header) (bool, error) {
		_, err := cursor.Verify(h)
		if err == nil {
			proven = proven || proves(h, cursor.Position(), failed)
			p.reach = max(p.reach, h.Index)
			if h.Flags&format.Seal == 0 {
				p.reach = max(p.reach, h.Index+1)
			}
		}
		return true, exceptDamage(err)
	})
	if proven {
		p.End, p.Unproven = p.good, p.good
	}
	return exceptDamage(err)
}

func exceptDamage(err error) error {
	if errors.Is(err, format.ErrCorrupt) {
		return nil
	}
	return err
}

// proves reports whether the record h, found at at, was written after failed was durable.
func proves(h format.Header, at, failed format.Position) bool {
	return at.Segment > failed.Segment || h.Index-uint64(h.Lag) > failed.Index
}

// whole returns a catalog that takes every byte of the range for durable.
func whole(dir string, state *format.Control) *segment.Catalog {
	return segment.NewCatalog(dir, state, farEnd(state))
}

func farEnd(state *format.Control) format.Position {
	return format.Position{Segment: state.LastSegment, Offset: format.MaxSegmentSize - format.Align}
}

// list checks that the range is all there, and returns the log's other files.
func list(dir string, state *format.Control) (garbage []string, err error) {
	names, err := vfs.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	expected := state.First.Segment
	for _, name := range names { // sorted, and so in sequence
		switch sequence, ours := state.Log.Sequence(name); {
		case ours && sequence >= state.First.Segment && sequence <= state.LastSegment:
			if sequence == expected {
				expected++
			}
		case ours || state.Log.IsFree(name):
			garbage = append(garbage, filepath.Join(dir, name))
		}
	}
	if expected <= state.LastSegment {
		return garbage, segment.Missing(filepath.Join(dir, state.Log.SegmentName(expected)))
	}
	return garbage, nil
}

// follow moves End over each whole call, and returns why it had to stop.
func (p *Plan) follow(cursor *segment.Cursor, state *format.Control, catalog *segment.Catalog) error {
	commit := state.Checkpoint // the start of the latest commit
	p.good = commit
	for {
		at := cursor.Position()
		h, err := cursor.Header()
		if err == nil && (h.Epoch != state.Epoch || h.Flags&format.Seal != 0 && at.Segment == state.LastSegment) {
			reason := fmt.Sprintf("record of epoch %d is out of place", h.Epoch)
			err = &format.Damage{Path: catalog.Path(at.Segment), Offset: at.Offset, Index: at.Index, Reason: reason}
		}
		if err == nil {
			_, err = cursor.Verify(h)
		}
		if err != nil {
			p.Discarded = int64(at.Volume - p.End.Volume)
			return err
		}
		// A commit is written only once the one before it is durable.
		if h.Lag == 0 {
			commit = at
		}
		cursor.Pass(h)
		if h.Flags&format.Seal == 0 {
			if p.good = cursor.Position(); at.Offset == format.DataStart {
				p.firstInSegment = at
			}
		}
		// A seal is kept only if a whole call follows it, which proves its trailer durable too.
		if h.Flags&format.EndOfCall != 0 {
			p.End, p.Unproven = cursor.Position(), commit
		}
	}
}

// judge searches the rest of the range for a record that was written after the failing place
// was durable. If there is one the failure is damage, and otherwise a torn write.
func (p *Plan) judge(cursor *segment.Cursor, failure error) error {
	failed, damaged := cursor.Position(), false
	err := cursor.Search(func(h format.Header) (bool, error) {
		if !proves(h, cursor.Position(), failed) {
			if h.Flags&format.Seal == 0 {
				p.Discarded += format.RecordSize(int(h.Length))
			}
			return true, nil
		}
		_, err := cursor.Verify(h)
		if errors.Is(err, format.ErrCorrupt) {
			return true, nil
		}
		damaged = err == nil
		return false, err
	})
	if damaged {
		return failure
	}
	return err
}
