package reader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"time"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/recovery"
	"github.com/pmemkit/pmem/wal/internal/segment"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// A read-only follower has nobody to wake it. It looks less often the longer it is idle.
const (
	minPoll = 200 * time.Microsecond
	maxPoll = 64 * time.Millisecond
	// glances is how often an idle one looks only at the published end, between two looks at all that can change.
	glances = 16
)

// Follower is the Tracker of a log that another process may be writing. It is safe for concurrent use.
type Follower struct {
	Catalog *segment.Catalog
	Control *store.Control
	files   recovery.Files

	mu       sync.Mutex
	finder   *recovery.Finder
	found    recovery.Finding // the latest
	durable  format.Position
	closed   bool
	done     chan struct{} // closed with it
	replaced error         // final
}

// Follow returns a Follower of the log, to be closed before its files.
func Follow(files recovery.Files) (*Follower, error) {
	control, err := store.Open(files.Dir, false)
	if err != nil {
		return nil, err
	}
	state := control.State()
	defer files.DropBehind(state)()
	f := &Follower{Catalog: files.Catalog(state, state.Checkpoint), Control: control, files: files}
	f.done = make(chan struct{})
	f.finder, f.durable = recovery.NewFinder(files, control), state.Checkpoint
	if err := f.Refresh(); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// Refresh implements Tracker.
func (f *Follower) Refresh() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return fs.ErrClosed
	}
	found, err := f.finder.Find()
	if err == nil {
		f.found = found
	}
	if err == nil && found.Damage != nil && found.Damage.Stale {
		err = found.Damage
	}
	if f.replaced == nil {
		f.replaced = f.Control.CheckPath()
	}
	if err := cmp.Or(f.replaced, err); err != nil {
		return err
	}
	old, durable := f.Catalog.View().State, found.Reach
	if found.State.Epoch == old.Epoch && durable.Before(f.durable) {
		durable = f.durable
	}
	switch {
	case found.State != old:
		f.Catalog.Replace(found.State, durable)
	case durable != f.durable:
		f.Catalog.Advance(durable)
	}
	f.durable = durable
	return nil
}

// Poll implements Tracker.
func (f *Follower) Poll() error {
	// Another goroutine's Refresh may have loaded the state, and not yet published it.
	if f.Control.Moved() || f.Control.State() != f.Catalog.View().State {
		return f.Refresh()
	}
	return nil
}

// Wait implements Tracker.
func (f *Follower) Wait(ctx context.Context, version, index uint64, nth int) {
	pause := min(minPoll<<min(nth, 16), maxPoll)
	timer := time.NewTimer(maxPoll)
	defer timer.Stop()
	for range glances {
		// Whole multiples of the pause make all the followers of a process wake together.
		timer.Reset(pause - time.Duration(time.Now().UnixNano())%pause)
		select {
		case <-timer.C:
		case <-f.done:
			return
		case <-ctx.Done():
			return
		}
		if pause < maxPoll || f.Catalog.Changed.Version() != version || f.mayHave(index) {
			return
		}
	}
}

// mayHave is false if the log is known to be as it was, without the given record.
func (f *Follower) mayHave(index uint64) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.closed || index < f.durable.Index || f.Control.Moved() || f.found.Live && f.finder.Advanced()
}

// Explain implements Tracker. Without a writer, the last commit may have been in the page cache alone, after a failed
// sync, and be gone now. The log then ends before it.
func (f *Follower) Explain(damage error, index uint64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return damage
	}
	found, changed := f.finder.Rescan()
	if changed {
		f.found = found
	}
	if changed && found.State == f.Catalog.View().State && found.Reach.Before(f.durable) {
		f.durable = found.Reach
		f.Catalog.Replace(found.State, found.Reach)
	}
	if index >= f.Catalog.View().End().Index {
		return fmt.Errorf("%w: record %d was in a commit that failed", ErrTruncated, index)
	}
	return damage
}

// Promised implements Tracker.
func (f *Follower) Promised(v *segment.View) uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	promised := f.finder.Promised()
	if promised.Epoch != v.State.Epoch {
		return v.State.Checkpoint.Index
	}
	return max(v.State.Checkpoint.Index, promised.Durable.Index)
}

// HiddenEnd implements Tracker.
func (f *Follower) HiddenEnd() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.found.Damage == nil || !f.found.OpenEnded {
		return nil
	}
	return f.found.Damage
}

// Err implements Tracker.
func (f *Follower) Err() error { return f.HiddenEnd() }

// Found returns what the last Refresh found. Its Reach is the Catalog's end.
func (f *Follower) Found() recovery.Finding {
	f.mu.Lock()
	defer f.mu.Unlock()
	found := f.found
	found.State, found.Reach = f.Catalog.View().State, f.durable
	return found
}

// Snapshot looks again, and returns the log's state and end at one time.
func (f *Follower) Snapshot() (segment.Snapshot, error) {
	if err := f.Refresh(); err != nil {
		return segment.Snapshot{}, err
	}
	found := f.Found()
	if found.Damage != nil {
		return segment.Snapshot{}, found.Damage
	}
	return segment.Snapshot{Dir: f.files.Dir, State: found.State, End: found.Reach, Source: f.files.Source}, nil
}

// Close closes the Catalog and the control file.
func (f *Follower) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closed = true
	close(f.done)
	f.Catalog.Close()
	f.finder.Close()
	return f.Control.Close()
}
