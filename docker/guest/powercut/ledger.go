//go:build guest

package powercut

import (
	"errors"
	"fmt"
)

// Window is how many records TruncateFront always leaves.
//
// A cut may lose the guest's latest output, so the host cannot count on hearing of a call before it
// takes effect. Instead the writer keeps to two rules: this one, and that TruncateBack removes
// only records that were reported as Doomed.
const Window = 64

// Op says what an Event reports.
type Op string

// The kinds of event.
const (
	Found    Op = "found"  // Open found these records, from Index on, and no others
	Appended Op = "append" // these records, from Index on, are durable
	Doomed   Op = "doomed" // the same, but TruncateBack is about to remove them
	Front    Op = "front"  // TruncateFront(Index) returned
	Back     Op = "back"   // TruncateBack(Index) returned, and removed these records
	Failed   Op = "failed" // a call failed
)

// Event is a line of the writer's output.
type Event struct {
	Log   string `json:"l"`
	Op    Op     `json:"o"`
	Index uint64 `json:"i,omitempty"`
	// IDs stand for records. None is used twice, and the writer checks each record's bytes.
	IDs []uint64 `json:"r,omitempty"`
	// RingOnly is how many of the records that were Found the segments alone did not give.
	RingOnly uint64 `json:"b,omitempty"`
	Error    string `json:"e,omitempty"`
}

// ErrLost means that a log is not as was acknowledged.
var ErrLost = errors.New("acknowledged change was lost")

// Ledger is what one log has promised.
type Ledger struct {
	// These count records that were acknowledged, comparisons with them, and truncations.
	Acknowledged, Checked, Fronts, Backs int
	// RingCuts counts the cuts that left records only in the buffer, and RingOnly those records.
	RingCuts, RingOnly uint64

	first   uint64
	next    uint64            // the log may end later, but not earlier
	kept    map[uint64]uint64 // ids by index
	doomed  []uint64          // ids that may be there or not, but only all together
	removed map[uint64]bool   // ids that must not come back
}

// NewLedger returns the ledger of a new log.
func NewLedger() *Ledger {
	return &Ledger{first: 1, next: 1, kept: map[uint64]uint64{}, removed: map[uint64]bool{}}
}

// Enter notes a promise, or for Found checks all of them.
func (l *Ledger) Enter(e Event) error {
	switch e.Op {
	case Found:
		if err := l.check(e.Index, e.IDs); err != nil {
			return fmt.Errorf("%w: %w", ErrLost, err)
		}
		l.RingCuts += min(e.RingOnly, 1)
		l.RingOnly += e.RingOnly
		// Readers see only durable records, so what was found is a promise too.
		l.first, l.doomed = e.Index, nil
		clear(l.kept)
		return l.keep(e)
	case Appended:
		l.Acknowledged += len(e.IDs)
		return l.keep(e)
	case Doomed:
		l.doomed = e.IDs
	case Front:
		l.Fronts++
		l.first = max(l.first, e.Index)
	case Back:
		l.Backs++
		l.doomed = nil
		for _, id := range e.IDs {
			l.removed[id] = true
		}
	default:
		return fmt.Errorf("%s: %s", e.Op, e.Error)
	}
	return nil
}

func (l *Ledger) keep(e Event) error {
	for i, id := range e.IDs {
		index := e.Index + uint64(i)
		if _, taken := l.kept[index]; taken {
			return fmt.Errorf("index %d was given out twice", index)
		}
		l.kept[index] = id
	}
	l.next = max(l.next, e.Index+uint64(len(e.IDs)))
	return nil
}

func (l *Ledger) check(first uint64, ids []uint64) error {
	next := first + uint64(len(ids))
	switch {
	case next < l.next:
		return fmt.Errorf("the log ends at %d, not %d or later", next, l.next)
	case first < l.first:
		return fmt.Errorf("the log starts at %d, but was truncated to %d", first, l.first)
	case first > l.first && len(ids) < Window:
		return fmt.Errorf("the log has only %d to %d, which no truncation asked for", first, next)
	}
	present := map[uint64]bool{}
	for i, id := range ids {
		index := first + uint64(i)
		want, known := l.kept[index]
		switch {
		case known && id != want:
			return fmt.Errorf("record %d has id %d, not %d", index, id, want)
		case l.removed[id] || present[id]:
			return fmt.Errorf("record %d, with id %d, was truncated or is there twice", index, id)
		case known:
			l.Checked++
		}
		present[id] = true
	}
	for _, id := range l.doomed {
		if present[id] != present[l.doomed[0]] {
			return fmt.Errorf("the truncation of ids %d is half done", l.doomed)
		}
	}
	return nil
}
