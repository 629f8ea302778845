package recovery

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"sync"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/segment"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// Follower keeps a Catalog up with a log that another process may be writing. It changes nothing
// and takes no lock. It is safe for concurrent use.
type Follower struct {
	Catalog *segment.Catalog
	log     Log

	mu       sync.Mutex
	ends     store.EndReader
	durable  format.Position
	scanned  *format.Control // the state that plan is for
	plan     Plan
	damage   *format.Damage // for which a writer would refuse the scanned state
	closed   bool
	walked   format.Position // what walkToEnd last found
	walkedIn uint64          // and in which epoch
	endsIn   uint64          // the epoch in which ends opened its file
	promised format.End      // the latest that a live writer called durable
	replaced error           // final
}

// Follow returns a Follower of the log, to be closed before the log's files.
func (l Log) Follow() (*Follower, error) {
	defer l.dropBehind(l.Control.State())()
	state := l.Control.State()
	f := &Follower{
		Catalog: l.Catalog(state, state.Checkpoint),
		log:     l, ends: store.EndReader{Dir: l.Dir}, durable: state.Checkpoint,
	}
	if err := f.Refresh(); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// Refresh brings the Catalog up to date.
func (f *Follower) Refresh() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return fs.ErrClosed
	}
	state, durable, err := f.findEnd()
	if err == nil && f.damage != nil && f.damage.Stale {
		err = f.damage
	}
	if f.replaced == nil {
		f.replaced = f.log.Control.CheckPath()
	}
	if err = cmp.Or(f.replaced, err); err != nil {
		return err
	}
	old := f.Catalog.View().State
	if state.Epoch == old.Epoch && durable.Before(f.durable) {
		durable = f.durable
	}
	switch {
	case state != old:
		f.Catalog.Replace(state, durable)
	case durable != f.durable:
		f.Catalog.Advance(durable)
	}
	f.durable = durable
	return nil
}

// Rescan follows a read that met damage. Without a writer, the last commit may have been in the
// page cache alone, after a failed sync, and be gone now. Rescan then ends the log before it.
func (f *Follower) Rescan() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed || f.scanned == nil || f.scanned.Clean {
		return
	}
	scanned, plan, damage := f.scanned, f.plan, f.damage
	f.scanned = nil
	state, end, err := f.findEnd()
	if err != nil || f.damage != nil && state == scanned {
		f.scanned, f.plan, f.damage = scanned, plan, damage // so that the other records can still be read
		return
	}
	if state.Epoch == f.promised.Epoch && end.Before(f.promised.Durable) {
		end = f.promised.Durable // its commit did not fail, so that is damage
	}
	if state == f.Catalog.View().State && end.Before(f.durable) {
		f.durable = end
		f.Catalog.Replace(state, end)
	}
}

// Poll is Refresh if the log has been truncated or reopened, and otherwise costs next to nothing.
func (f *Follower) Poll() error {
	// Another goroutine's Refresh may have loaded the state, and not yet published it.
	if f.log.Control.Moved() || f.log.Control.State() != f.Catalog.View().State {
		return f.Refresh()
	}
	return nil
}

// findEnd returns the log's state and end, which may lie beyond damage.
func (f *Follower) findEnd() (*format.Control, format.Position, error) {
	for {
		// A writer announces itself before it records its epoch, and records that before it
		// writes. So if the state is the same on both sides of a scan, and no writer was announced
		// after the first reading, nobody was writing.
		state, err := f.log.Control.Reload()
		if err != nil {
			return nil, format.Position{}, err
		}
		live, err := f.log.Control.Announced()
		if err != nil {
			return nil, format.Position{}, err
		}
		if !live && state == f.scanned {
			return state, f.plan.far, nil
		}
		var plan Plan
		var damage *format.Damage
		if !live {
			plan, damage, err = f.log.scanAny(state)
		} else if err = f.log.Source.Attach(state); err == nil {
			plan.far, err = f.publishedEnd(state)
		}
		// This also keeps meta from being ahead of the published end's records.
		again, reloadErr := f.log.Control.Reload()
		switch {
		case reloadErr != nil:
			return nil, format.Position{}, reloadErr
		case again != state:
			continue
		case live:
			f.scanned, f.damage = nil, nil
		case err == nil:
			f.scanned, f.plan, f.damage = state, plan, damage
		}
		return state, plan.far, err
	}
}

// publishedEnd takes a live writer's word for where the log ends.
func (f *Follower) publishedEnd(state *format.Control) (format.Position, error) {
	if f.endsIn != state.Epoch {
		f.endsIn = state.Epoch
		_ = f.ends.Close() // another writer may have come since, with a new lock file
	}
	end, err := f.ends.Latest()
	published := err == nil
	if errors.Is(err, store.ErrNoEnd) {
		end.Epoch = state.Epoch
		end.Durable, err = f.walkToEnd(state)
	}
	if err == nil {
		end, err = f.log.Source.PublishedEnd(end)
	}
	if published {
		f.promised = end
	}
	if end.Epoch == state.Epoch && state.Checkpoint.Before(end.Durable) && end.Durable.Segment <= state.LastSegment {
		return end.Durable, err
	}
	return state.Checkpoint, err
}

// walkToEnd stands in for the published end while the lock file is gone. It syncs what it finds, as
// the last commit may be in progress.
func (f *Follower) walkToEnd(state *format.Control) (format.Position, error) {
	if state.Empty() || state.Buffer.Path != "" { // a buffer has a published end of its own
		return state.Checkpoint, nil
	}
	from, search := *state, (*Plan).findProof
	if f.walkedIn == state.Epoch {
		from.Advance(f.walked)
		search = func(*Plan, *segment.Cursor) (bool, error) { return false, nil }
	}
	for stuck := (format.Position{}); ; {
		found := findings{}
		plan := f.log.scanTail(&from, found, search)
		_, err := found.decide()
		if errors.Is(err, format.ErrCorrupt) && plan.good != stuck {
			stuck = plan.good
			continue // the writer may have filled the place since
		}
		if err == nil && plan.End != f.walked {
			err = f.log.syncSegment(state, plan.End.Segment, os.O_RDONLY)
		}
		if err == nil {
			f.walked, f.walkedIn = plan.End, state.Epoch
		}
		return plan.End, err
	}
}

// Durable returns the end of the log as of the last Refresh, and what a scan discarded there.
func (f *Follower) Durable() (end format.Position, discarded int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.durable, f.plan.Discarded
}

// Promised returns the index before which a writer has called the records of v durable. What a scan finds after it may yet vanish.
func (f *Follower) Promised(v *segment.View) uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.promised.Epoch != v.State.Epoch {
		return v.State.Checkpoint.Index
	}
	return max(v.State.Checkpoint.Index, f.promised.Durable.Index)
}

// Damage returns why a writer would refuse the log as of the last Refresh, or nil, and whether that may hide records past the end.
func (f *Follower) Damage() (damage *format.Damage, atEnd bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.damage, f.damage != nil && f.plan.open
}

// Snapshot looks again, and returns the log's state and end at one time.
func (f *Follower) Snapshot() (segment.Snapshot, error) {
	if err := f.Refresh(); err != nil {
		return segment.Snapshot{}, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.damage != nil {
		return segment.Snapshot{}, f.damage
	}
	return segment.Snapshot{Dir: f.log.Dir, State: f.Catalog.View().State, End: f.durable, Source: f.log.Source}, nil
}

// Close closes the Follower and its Catalog.
func (f *Follower) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closed = true
	f.Catalog.Close()
	return f.ends.Close()
}
