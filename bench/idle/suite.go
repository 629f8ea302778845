//go:build linux

// Package idle measures what an idle log costs.
package idle

import (
	"context"
	"errors"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/bench/internal/meter"
	"github.com/pmemkit/pmem/wal"
)

// Suite is the idle suite.
var Suite = harness.Suite{
	Name: "idle",
	Doc:  "CPU and I/O of a process whose log has been written and has a waiting follower, beside a process with no log.",
	Run:  runIdleLog,
}

var idleLogWorkers = harness.RegisterWorker("idle", func() harness.Handler[idleLogRequest] { return &idleLogHandler{} })

func runIdleLog(r *harness.Run) error {
	if !r.Selected("pmemkit") {
		return nil
	}
	dir, err := r.TempDir(r.Disk)
	if err != nil {
		return err
	}
	window := r.Duration(time.Second)
	cells := []string{"log=none", "log=writer", "log=read-only"}
	requests := []idleLogRequest{{Window: window}, {Dir: dir, Window: window}, {Dir: dir, ReadOnly: true, Window: window}}
	if r.MainOnly {
		requests = requests[:2]
	}
	contenders := make([]harness.Contender, len(requests))
	for i, request := range requests {
		worker, err := idleLogWorkers.Start(r, harness.Process{})
		if err != nil {
			return err
		}
		contenders[i] = harness.Contender{Name: "pmemkit", Round: func() (harness.Sample, error) { return worker.Call(request) }}
	}
	// The order is fixed, since the writer makes the log that the read-only follower opens.
	for round := range r.Rounds {
		for i, contender := range contenders {
			if err := r.CompareOnce(round, cells[i], contender); err != nil {
				return err
			}
		}
	}
	excess := func(unit string) float64 {
		return r.Median("log=writer", "pmemkit", unit) - r.Median("log=none", "pmemkit", unit)
	}
	r.Report("CPU above a process with no log, µs a second", excess("cpu-us/s"))
	r.Report("read and write calls above a process with no log", excess("io-calls"))
	r.Report("bytes to or from storage", r.Median("log=writer", "pmemkit", "storage-B"))
	return nil
}

// idleLogRequest with no Dir measures what measuring costs.
type idleLogRequest struct {
	Dir      string
	ReadOnly bool
	Window   time.Duration
}

type idleLogHandler struct {
	started  bool
	log      *wal.Log
	followed chan error
}

func (h *idleLogHandler) Handle(request idleLogRequest) (harness.Sample, error) {
	if !h.started {
		h.started = true
		// Setting it stops the runtime from reading the cgroup's CPU limit every second.
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
		if err := h.start(request); err != nil {
			return nil, err
		}
		// Otherwise the runtime would hand memory back while we watch.
		debug.FreeOSMemory()
		time.Sleep(request.Window / 4)
	}
	before, err := meter.ReadIOCounts()
	if err != nil {
		return nil, err
	}
	cpu := harness.CPUTime()
	time.Sleep(request.Window)
	cpu = harness.CPUTime() - cpu
	after, err := meter.ReadIOCounts()
	return harness.Sample{
		"cpu-us/s":  1e6 * cpu.Seconds() / request.Window.Seconds(),
		"io-calls":  float64(after.Calls - before.Calls),
		"storage-B": float64(after.StorageRead + after.StorageWritten - before.StorageRead - before.StorageWritten),
	}, err
}

func (h *idleLogHandler) start(request idleLogRequest) (err error) {
	if request.Dir == "" {
		return nil
	}
	stored := fixture.Log{Dir: request.Dir, Size: 1024, Records: 1000}
	if h.log, err = fixture.Open(stored, wal.Options{ReadOnly: request.ReadOnly}); err != nil {
		return err
	}
	h.followed = make(chan error, 1)
	go func() {
		var last error
		for _, last = range h.log.Follow(context.Background(), 1) { //nolint:revive // Only the final error matters.
		}
		h.followed <- last
	}()
	if request.ReadOnly {
		return nil
	}
	return errors.Join(fixture.Append(h.log, stored), meter.AwaitQuietIO(50*time.Millisecond))
}

func (h *idleLogHandler) Close() error {
	if h.log == nil {
		return nil
	}
	err := h.log.Close()
	if ended := <-h.followed; !errors.Is(ended, wal.ErrClosed) {
		return errors.Join(err, errors.New("the follower did not wait until Close"), ended)
	}
	return err
}
