package recovery

import (
	"errors"
	"os"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/segment"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// Finder finds the end of a log that another process may be writing. It changes nothing and takes no lock.
// It is for one goroutine at a time.
type Finder struct {
	files   Files
	control *store.Control
	ends    store.EndReader
	endsIn  uint64 // the epoch in which ends opened its file

	scanned  Finding    // the latest of a log without a writer
	walked   format.End // what walkToEnd last found
	promised format.End // the latest that a live writer called durable
}

// Finding is a log's state and end at one time. Beside a live writer its Plan has only the Reach.
type Finding struct {
	State *format.Control
	Plan
	Live bool
}

// NewFinder returns a Finder, to be closed before the log's files.
func NewFinder(files Files, control *store.Control) *Finder {
	return &Finder{files: files, control: control, ends: store.EndReader{Dir: files.Dir}}
}

// Close closes the lock file, which was only read.
func (f *Finder) Close() { _ = f.ends.Close() }

// Promised returns the latest end that a live writer has called durable.
func (f *Finder) Promised() format.End { return f.promised }

// Find looks at the log. It scans one without a writer only once.
func (f *Finder) Find() (Finding, error) {
	for {
		// A writer announces itself before it records its epoch, and records that before it
		// writes. So if the state is the same on both sides of a scan, and no writer was announced
		// after the first reading, nobody was writing.
		state, err := f.control.Reload()
		if err != nil {
			return Finding{}, err
		}
		live, err := f.control.Announced()
		if err != nil {
			return Finding{}, err
		}
		if !live && state == f.scanned.State {
			return f.scanned, nil
		}
		found := Finding{State: state, Live: live}
		if live {
			found.Reach, err = f.publishedEnd(state)
		} else {
			found.Plan, err = f.files.ScanAny(state)
		}
		// This also keeps meta from being ahead of the published end's records.
		again, reloadErr := f.control.Reload()
		switch {
		case reloadErr != nil:
			return Finding{}, reloadErr
		case again != state:
			continue
		case live:
			f.scanned = Finding{}
		case err == nil:
			f.scanned = found
		}
		return found, err
	}
}

// Advanced reports whether a live writer may have published another end since Find. It makes one system call.
func (f *Finder) Advanced() bool {
	end, err := f.ends.Latest()
	if err == nil {
		end, err = f.files.Source.PublishedEnd(end)
	}
	return err != nil || end != f.promised
}

// Rescan is Find that scans a crashed log again. If that fails or meets damage it reports false, and the first scan
// stands, so that the other records can still be read.
func (f *Finder) Rescan() (Finding, bool) {
	first := f.scanned
	if first.State == nil || first.State.Clean {
		return first, false
	}
	f.scanned = Finding{}
	found, err := f.Find()
	if err != nil || found.Damage != nil && found.State == first.State {
		f.scanned = first
		return first, false
	}
	if found.State.Epoch == f.promised.Epoch && found.Reach.Before(f.promised.Durable) {
		found.Reach = f.promised.Durable // its commit did not fail, so that is damage
	}
	return found, true
}

// publishedEnd takes a live writer's word for where the log ends.
func (f *Finder) publishedEnd(state *format.Control) (format.Position, error) {
	if err := f.files.Source.Attach(state); err != nil {
		return format.Position{}, err
	}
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
		end, err = f.files.Source.PublishedEnd(end)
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
func (f *Finder) walkToEnd(state *format.Control) (format.Position, error) {
	if state.Empty() || state.Buffer.Path != "" { // a buffer has a published end of its own
		return state.Checkpoint, nil
	}
	from, search := *state, (*Plan).findProof
	if f.walked.Epoch == state.Epoch {
		from.Advance(f.walked.Durable)
		search = func(*Plan, *segment.Cursor) (bool, error) { return false, nil }
	}
	for stuck := (format.Position{}); ; {
		var found findings
		plan := f.files.scanTail(&from, &found, search)
		err := found.gravest()
		if errors.Is(err, format.ErrCorrupt) && plan.lastValid != stuck {
			stuck = plan.lastValid
			continue // the writer may have filled the place since
		}
		if err == nil && plan.End != f.walked.Durable {
			err = store.Confirm(f.files.Dir, f.files.Path(state, plan.End.Segment), os.O_RDONLY)
		}
		if err == nil {
			f.walked = format.End{Durable: plan.End, Epoch: state.Epoch}
		}
		return plan.End, err
	}
}
