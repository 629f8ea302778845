//go:build linux

package streams

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/pmemkit/pmem/bench/internal/driver"
	"github.com/pmemkit/pmem/bench/internal/harness"
)

var (
	rateWorkers = harness.RegisterWorker("streams-rate", func() harness.Handler[rateRequest] { return new(rateWorker) })

	// rateStores begins with ours.
	rateStores = []struct {
		name string
		open func(dir string, s shape) (store, error)
	}{
		{"rate-streams", func(dir string, s shape) (store, error) { return openSet(dir, s.Streams, 0) }},
		{"rate-one-log", openOneLog},
		{"rate-many-logs", openManyLogs},
		{"rate-pebble", openPebble},
	}
)

// rateRequest asks for a round. A worker's first also opens the store, and appends Warm records to each stream.
type rateRequest struct {
	Store int
	Setup driver.Setup
	Shape shape
	Warm  uint64
	Time  time.Duration
}

func compareRates(r *harness.Run) (err error) {
	usual := rateRequest{Shape: shape{Streams: 1000, Keep: 100}, Warm: 1000, Time: r.Duration(2 * time.Second)}
	if r.Quick {
		usual.Shape.Streams, usual.Warm = 10, 200
	}
	var contenders []harness.Contender
	for i, s := range rateStores {
		if !r.Selected(s.name) || r.Context().Err() != nil {
			continue
		}
		dir, startErr := r.TempDir(r.Disk)
		if startErr != nil {
			return startErr
		}
		worker, startErr := rateWorkers.Start(r, harness.Process{})
		if startErr != nil {
			return startErr
		}
		defer func() { err = errors.Join(err, worker.Stop(), os.RemoveAll(dir)) }()
		request := usual
		request.Store, request.Setup = i, driver.Setup{Dir: dir, Quick: r.Quick}
		if _, err := worker.Call(request); err != nil {
			return fmt.Errorf("warming up %s: %w", s.name, err)
		}
		contenders = append(contenders, harness.Contender{Name: s.name, Round: func() (harness.Sample, error) { return worker.Call(request) }})
	}
	cell := fmt.Sprintf("op=append/streams=%d", usual.Shape.Streams)
	if err := r.Compare(cell, contenders...); err != nil {
		return err
	}
	for _, peer := range rateStores[1:] {
		r.Report(rateStores[0].name+" against "+peer.name, r.Ratio(cell, rateStores[0].name, peer.name, driver.Rate))
	}
	return nil
}

// rateWorker keeps one store open from round to round.
type rateWorker struct{ load *load }

func (w *rateWorker) Handle(r rateRequest) (harness.Sample, error) {
	if w.load == nil {
		if err := w.open(r); err != nil {
			return nil, err
		}
	}
	var over atomic.Bool
	before, cpu, start := w.load.appended.Load(), harness.CPUTime(), time.Now()
	time.AfterFunc(r.Time, func() { over.Store(true) })
	if err := w.load.run(1, func(int) bool { return !over.Load() || w.load.appended.Load() == before }); err != nil {
		return nil, err
	}
	elapsed, cpu, count := time.Since(start), harness.CPUTime()-cpu, float64(w.load.appended.Load()-before)
	return harness.Sample{driver.Rate: count / elapsed.Seconds(), "cpu-ns/op": float64(cpu) / count}, driver.Quiesce(r.Setup)
}

func (w *rateWorker) open(r rateRequest) error {
	s, err := rateStores[r.Store].open(r.Setup.Dir, r.Shape)
	if err != nil {
		return err
	}
	w.load = newLoad(r.Shape, s)
	if err := w.load.fill(r.Warm); err != nil {
		return err
	}
	if p, ok := s.(*pebbleStore); ok && !r.Setup.Quick && !p.warm.Load() {
		return errors.New("pebble has reused no WAL file")
	}
	return driver.Quiesce(r.Setup)
}

func (w *rateWorker) Close() error {
	if w.load == nil {
		return nil
	}
	return w.load.store.Close()
}
