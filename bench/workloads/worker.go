//go:build linux

package workloads

import (
	"errors"
	"time"

	"github.com/pmemkit/pmem/bench/internal/harness"
)

var workers = harness.RegisterWorker("workload", func() harness.Handler[request] { return new(worker) })

// The libraries other than ours.
const (
	pmemlog  = "libpmemlog"
	bareLoop = "bare-loop"
)

// setup describes a log. Here and in load, a record's bytes are what it takes up in ours.
type setup struct {
	Library, Dir string
	// Checkpoint is how much is appended between truncations, each of which keeps Tail.
	// With 0 the log only grows, and every pass has a new one.
	Checkpoint, Tail int64
	Preallocate      int64
	// Poll, if set, is how often the truncating goroutine looks at Stats. The writer then tells it nothing.
	Poll time.Duration
}

// load is a round's work.
type load struct {
	Size, Batch, Followers int
	Layout                 layout
	// A pass ends after Bytes, or after Time if that is set and comes first.
	Bytes int64
	Time  time.Duration
	// Timed adds a second pass, which times every append. The rate is the first's, because
	// reading the clock costs a good part of an append.
	Timed bool
}

func (l load) isOver(elapsed time.Duration) bool { return l.Time > 0 && elapsed >= l.Time }

// request asks for a round. Only Load differs between a worker's requests.
type request struct {
	Setup setup
	Load  load
}

// library keeps its log from round to round.
type library interface {
	round(load, *source) (harness.Sample, error)
	Close() error
}

type worker struct{ library library }

func (w *worker) Handle(r request) (harness.Sample, error) {
	if w.library == nil {
		opened, err := openLibrary(r.Setup)
		if err != nil {
			return nil, err
		}
		w.library = opened
	}
	records, err := newSource(r.Load)
	if err != nil {
		return nil, err
	}
	sample, err := w.library.round(r.Load, records)
	harness.Settle()
	return sample, errors.Join(err, records.Close())
}

func openLibrary(s setup) (library, error) {
	switch {
	case s.Library == pmemlog:
		return openPool(s)
	case s.Library == bareLoop:
		return newFiles(s), nil
	case s.Checkpoint == 0:
		return newLogs(s), nil
	}
	return openWarmLog(s)
}

func (w *worker) Close() error {
	if w.library == nil {
		return nil
	}
	return w.library.Close()
}
