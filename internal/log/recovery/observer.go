package recovery

import (
	"errors"
	"io/fs"
	"sync"

	"github.com/pmemkit/pmem/internal/log/control"
	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/internal/log/ring"
	"github.com/pmemkit/pmem/internal/log/segment"
)

// Observer keeps a Catalog up with a log that another process may be writing. It changes nothing
// and takes no lock. It is safe for concurrent use.
type Observer struct {
	Catalog *segment.Catalog

	dir, bufferPath string
	control         *control.File

	mu      sync.Mutex
	hints   control.Hints
	durable format.Position
	scanned *format.Control // the state that plan is for
	plan    Plan
	closed  bool
	buffer  *ring.Ring
	binding format.Binding // of buffer
}

// Observe returns an Observer of the log in dir. The caller closes file after the Observer.
// bufferPath is where to look first for a buffer.
func Observe(dir, bufferPath string, file *control.File) (*Observer, error) {
	state := file.State()
	o := &Observer{
		Catalog: segment.NewCatalog(dir, state, state.Checkpoint),
		dir:     dir, bufferPath: bufferPath, control: file, hints: control.Hints{Dir: dir}, durable: state.Checkpoint,
	}
	if err := o.Refresh(); err != nil {
		return nil, errors.Join(err, o.Close())
	}
	return o, nil
}

// Refresh brings the Catalog up to date.
func (o *Observer) Refresh() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return fs.ErrClosed
	}
	state, durable, err := o.look()
	if err != nil {
		return err
	}
	old := o.Catalog.View().State
	if state.Epoch == old.Epoch && durable.Before(o.durable) {
		durable = o.durable
	}
	switch {
	case state != old:
		o.Catalog.Replace(state, durable)
	case durable != o.durable:
		o.Catalog.Advance(durable)
	}
	o.durable = durable
	return nil
}

// look returns the log's state and end. If a scan fails, it returns the state with the error.
func (o *Observer) look() (*format.Control, format.Position, error) {
	for {
		// A writer announces itself before it records its epoch, and records that before it
		// writes. So if the state is the same on both sides of a scan, and no writer was announced
		// after the first reading, nobody was writing.
		state, err := o.control.Reload()
		if err != nil {
			return nil, format.Position{}, err
		}
		live, err := o.control.Announced()
		if err != nil {
			return nil, format.Position{}, err
		}
		if !live && state == o.scanned {
			return state, o.plan.End, nil
		}
		var durable format.Position
		if live {
			before := state
			if state, durable, err = o.ask(); err != nil {
				return nil, durable, err
			}
			// With a buffer the checkpoint trails, so newer meta could be ahead of the hint's records.
			if state != before && state.Buffer.Path != "" {
				continue
			}
		}
		var plan Plan
		scanErr := o.attach(state)
		if scanErr == nil && live {
			return state, durable, nil
		}
		if scanErr == nil {
			_ = o.hints.Close() // the next writer may bring a new lock file
			plan, scanErr = Scan(o.dir, state, o.buffer)
		}
		again, err := o.control.Reload()
		switch {
		case err != nil:
			return nil, format.Position{}, err
		case again != state:
			continue
		case scanErr != nil:
			return state, format.Position{}, scanErr
		}
		o.scanned, o.plan = state, plan
		return state, plan.End, nil
	}
}

// attach opens the buffer that state is bound to, in place of any other.
func (o *Observer) attach(state *format.Control) error {
	if state.Buffer == o.binding {
		return nil
	}
	buffer, err := ring.Attach(o.dir, o.bufferPath, state, false)
	if o.Catalog != nil {
		o.Catalog.SetBuffer(buffer)
	}
	_ = o.detach() // it was only read
	if err == nil {
		o.buffer, o.binding = buffer, state.Buffer
	}
	return err
}

func (o *Observer) detach() (err error) {
	if o.buffer != nil {
		err = o.buffer.Close()
	}
	o.buffer, o.binding, o.scanned = nil, format.Binding{}, nil
	return err
}

// ask takes a live writer's word. The hint is read first, so the state is at least as new.
func (o *Observer) ask() (*format.Control, format.Position, error) {
	hint, err := o.hints.Latest()
	if err != nil {
		return nil, format.Position{}, err
	}
	state, err := o.control.Reload()
	if err != nil {
		return nil, format.Position{}, err
	}
	if hint.Epoch == state.Epoch && state.Checkpoint.Before(hint.Durable) && hint.Durable.Segment <= state.LastSegment {
		return state, hint.Durable, nil
	}
	return state, state.Checkpoint, nil
}

// Durable returns the end of the log as of the last Refresh, and what a scan discarded there.
func (o *Observer) Durable() (end format.Position, discarded int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.durable, o.plan.Discarded
}

// Snapshot looks again, and returns the log's state and end at one time.
func (o *Observer) Snapshot() (segment.Snapshot, error) {
	if err := o.Refresh(); err != nil {
		return segment.Snapshot{}, err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	return segment.Snapshot{Dir: o.dir, State: o.Catalog.View().State, End: o.durable, Buffer: o.buffer}, nil
}

// Close closes the Observer and its Catalog.
func (o *Observer) Close() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	o.Catalog.Close()
	return errors.Join(o.hints.Close(), o.detach())
}

// Glance is Refresh if the log has been truncated or reopened, and otherwise costs next to nothing.
func (o *Observer) Glance() error {
	// Another goroutine's Refresh may have loaded the state, and not yet published it.
	if o.control.Moved() || o.control.State() != o.Catalog.View().State {
		return o.Refresh()
	}
	return nil
}
