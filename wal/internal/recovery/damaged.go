package recovery

import (
	"errors"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/segment"
)

// scanAny attaches the buffer and scans the log. It returns damage apart from other errors, with a Plan that goes past it.
func (l Log) scanAny(state *format.Control) (plan Plan, damage *format.Damage, err error) {
	if err = l.Source.Attach(state); err == nil {
		plan, err = l.scan(state)
	}
	if errors.As(err, &damage) {
		return l.scanDamaged(state, damage)
	}
	plan.far = plan.End
	return plan, nil, err
}

// scanDamaged is scan for a log that has failed it with the given damage. It returns that, or a
// stale control file's if it finds one after all.
func (l Log) scanDamaged(state *format.Control, damage *format.Damage) (Plan, *format.Damage, error) {
	if damage.Buffer {
		_ = l.Source.Close() // the segments are all that there is
	}
	found := findings{}
	plan := l.scanTail(state, found, (*Plan).measure)
	found.note(unsafeShutdown, l.checkShutdowns(state))
	if err := found[unreadable]; err != nil {
		return plan, nil, err
	}
	plan.open = plan.open || damage.Buffer || found[staleBuffer] != nil
	if errors.As(found[unsafeShutdown], &plan.shutdown) {
		plan.open = true
	}
	// A missing file or buffer may have kept the first scan from getting this far.
	names, err := l.Dir.ReadDir(l.Dir.Path())
	if err == nil {
		err = l.checkCurrent(state, state.Log.Sequences(names), plan.far)
	}
	if errors.As(err, &damage) {
		err = nil
	}
	return plan, damage, err
}

// measure is findProof that goes on to see how far the records went. Past damage, a torn write
// cannot be told from more of it, so the log reaches to the last batch that has its last header.
func (p *Plan) measure(cursor *segment.Cursor) (proven bool, err error) {
	failed, far := cursor.Position(), p.End
	// No crash takes bytes away, so then a batch that lacks its end is known to have lost a record.
	absent := cursor.Absent()
	if absent && p.good != p.End {
		far = failed.After(format.Header{})
	}
	err = searchRest(cursor, func(h format.Header) (bool, error) {
		at := cursor.Position()
		at.Index, at.Logical = h.Index, failed.Logical
		proven = proven || proves(h, at, failed)
		switch {
		case h.Flags&format.EndOfBatch != 0:
			far = at.After(h)
		case absent && h.IsData():
			far = at.After(h).After(format.Header{})
		case h.Flags&format.Gap == 0 && h.Index-uint64(h.Lag) > far.Index:
			far = at
		}
		return true, nil
	})
	if p.published.Index >= far.Index {
		far = p.published
	}
	proven = proven || p.published.Index > p.End.Index
	if proven || absent { // the batch that the damage cuts was durable
		p.End, p.unsynced = p.good, p.goodUnsynced
	}
	if p.far, p.open = p.End, err != nil; (proven || absent) && p.End.Before(far) {
		p.far = far
	}
	return proven, err
}
