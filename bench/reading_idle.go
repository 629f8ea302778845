package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/pmemkit/pmem/bench/harness"
	"github.com/pmemkit/pmem/wal"
)

func init() {
	harness.Register(harness.Suite{
		Name: "idle",
		Doc:  "CPU and I/O of a process whose log has been written and has a waiting follower, beside a process with no log.",
		Run:  runIdleLog,
	})
}

var idleLogWorkers = harness.RegisterWorker("idle", func() harness.Handler[idleLogRequest] { return &idleLogHandler{} })

// idleLogNoise is the CPU time, in microseconds a second, by which two sleeping processes can differ.
const idleLogNoise = 100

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
	if r.TargetsOnly {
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
	r.AtMost("CPU above a process with no log, µs a second (the bound is the noise)", excess("cpu-us/s"), idleLogNoise)
	r.AtMost("read and write calls above a process with no log", excess("io-calls"), 0)
	r.AtMost("bytes to or from storage", r.Median("log=writer", "pmemkit", "storage-B"), 0)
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
	before, err := readIOCounts()
	if err != nil {
		return nil, err
	}
	cpu := harness.CPUTime()
	time.Sleep(request.Window)
	cpu = harness.CPUTime() - cpu
	after, err := readIOCounts()
	return harness.Sample{
		"cpu-us/s":  1e6 * cpu.Seconds() / request.Window.Seconds(),
		"io-calls":  float64(after.calls - before.calls),
		"storage-B": float64(after.storageRead + after.storageWritten - before.storageRead - before.storageWritten),
	}, err
}

func (h *idleLogHandler) start(request idleLogRequest) (err error) {
	if request.Dir == "" {
		return nil
	}
	stored := storedLog{Dir: request.Dir, Size: 1024, Records: 1000}
	if h.log, err = openStoredLog(stored, wal.Options{ReadOnly: request.ReadOnly}); err != nil {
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
	return errors.Join(appendStoredRecords(h.log, stored), awaitQuietIO(50*time.Millisecond))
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

// ioCounts is this process's I/O so far.
type ioCounts struct{ calls, storageRead, storageWritten int64 }

func readIOCounts() (c ioCounts, err error) {
	const path = "/proc/self/io"
	text, err := os.ReadFile(path)
	if err != nil {
		return c, err
	}
	var ignored, writes int64
	if _, err := fmt.Sscanf(string(text), "rchar: %d\nwchar: %d\nsyscr: %d\nsyscw: %d\nread_bytes: %d\nwrite_bytes: %d",
		&ignored, &ignored, &c.calls, &writes, &c.storageRead, &c.storageWritten); err != nil {
		return c, fmt.Errorf("%s: %w", path, err)
	}
	c.calls += writes
	return c, nil
}

// awaitQuietIO returns once this process has written nothing to storage for a whole window.
func awaitQuietIO(window time.Duration) error {
	written := int64(-1)
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(window) {
		now, err := readIOCounts()
		if err != nil || now.storageWritten == written {
			return err
		}
		written = now.storageWritten
	}
	return errors.New("the log is still writing 30 s after its last append")
}
