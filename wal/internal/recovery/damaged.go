package recovery

import (
	"errors"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/segment"
)

// ScanAny attaches the buffer and scans the log. Damage is no error: it is in the Plan, which goes past it.
func (l Files) ScanAny(state *format.Control) (plan Plan, err error) {
	if err = l.Source.Attach(state); err == nil {
		plan, err = l.scan(state)
	}
	var damage *format.Damage
	if errors.As(err, &damage) {
		return l.scanDamaged(state, damage)
	}
	plan.Reach = plan.End
	return plan, err
}

// scanDamaged is scan for a log that has failed it with the given damage. The Plan has that, or a
// stale control file's if it finds one after all.
func (l Files) scanDamaged(state *format.Control, damage *format.Damage) (Plan, error) {
	if damage.Buffer {
		_ = l.Source.Close() // the segments are all that there is
	}
	found := new(findings)
	plan := l.scanTail(state, found, (*Plan).measure)
	found.note(unsafeShutdown, l.checkShutdowns(state))
	if err := found[unreadable]; err != nil {
		return plan, err
	}
	plan.OpenEnded = plan.OpenEnded || damage.Buffer || found[staleBuffer] != nil
	if errors.As(found[unsafeShutdown], &plan.Shutdown) {
		plan.OpenEnded = true
	}
	// A missing file or buffer may have kept the first scan from getting this reach.
	names, err := l.Dir.ReadDir(l.Dir.Path())
	if err == nil {
		err = l.checkCurrent(state, state.Log.Sequences(names), plan.Reach)
	}
	if errors.As(err, &damage) {
		err = nil
	}
	plan.Damage = damage
	return plan, err
}

// measure is findProof that goes on to see how far the records went. Past damage, a torn write
// cannot be told from more of it, so the log reaches to the last batch that has its last header.
func (p *Plan) measure(cursor *segment.Cursor) (proven bool, err error) {
	failed, reach := cursor.Position(), p.End
	// No crash takes bytes away, so then a batch that lacks its end is known to have lost a record.
	absent := cursor.Absent()
	if absent && p.lastValid != p.End {
		reach = failed.After(format.Header{})
	}
	err = searchRest(cursor, func(h format.Header) (bool, error) {
		at := cursor.Position()
		at.Index, at.Logical = h.Index, failed.Logical
		proven = proven || proves(h, at, failed)
		switch {
		case h.Flags&format.EndOfBatch != 0:
			reach = at.After(h)
		case absent && h.IsData():
			reach = at.After(h).After(format.Header{})
		case h.Flags&format.Gap == 0 && h.Index-uint64(h.Lag) > reach.Index:
			reach = at
		}
		return true, nil
	})
	if p.published.Index >= reach.Index {
		reach = p.published
	}
	proven = proven || p.published.Index > p.End.Index
	if proven || absent { // the batch that the damage cuts was durable
		p.End, p.Unsynced = p.lastValid, p.validUnsynced
	}
	p.Reach, p.OpenEnded = p.End, err != nil
	if (proven || absent) && p.End.Before(reach) {
		p.Reach = reach
	}
	return proven, err
}
