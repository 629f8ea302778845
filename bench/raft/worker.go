//go:build linux

package raft

import (
	"errors"
	"runtime"
	"slices"
	"time"

	"github.com/pmemkit/pmem/bench/internal/driver"
	"github.com/pmemkit/pmem/bench/internal/harness"
)

const warmUpWidth = 64

var raftWorkers = harness.RegisterWorker("raft", func() harness.Handler[raftRequest] { return new(raftWorker) })

// raftRequest asks for a round, except that a worker's first opens and warms
// its subject, and has no sample. Only Width differs between a worker's requests.
type raftRequest struct {
	Store   string
	Setup   driver.Setup
	Cluster bool
	// Width is the entries in a batch, or a cluster's clients.
	Size, Width int
	Time        time.Duration
}

// raftSubject is a store alone, or a cluster.
type raftSubject interface {
	// drive makes calls until done, and returns their latencies once the compactions that they caused have ended.
	drive(width int, done func() bool) ([]time.Duration, error)
	// verify checks that everything acknowledged so far has arrived.
	verify() error
	Close() error
}

// raftWorker keeps one subject open from round to round.
type raftWorker struct {
	subject   raftSubject
	compactor *compactor
}

func (w *raftWorker) Handle(request raftRequest) (sample harness.Sample, err error) {
	if w.subject == nil {
		err = w.warmUp(request)
	} else {
		sample, err = w.round(request)
	}
	if err != nil {
		return nil, err
	}
	return sample, errors.Join(w.subject.verify(), driver.Quiesce(request.Setup))
}

// warmUp fills the log and compacts it twice or more, so that bolt's file has its final size and reuses its pages.
func (w *raftWorker) warmUp(request raftRequest) (err error) {
	kind := raftStoreKindNamed(request.Store)
	w.compactor = newCompactor(request.Setup.Quick)
	open := openLoneStore
	if request.Cluster {
		open = startRaftCluster
	}
	if w.subject, err = open(kind, request.Setup, request.Size, w.compactor); err != nil {
		return err
	}
	enough := w.compactor.trailing + 3*w.compactor.threshold
	_, err = w.subject.drive(request.Width, func() bool { return w.compactor.entries.Load() >= enough })
	runtime.GC()
	return err
}

func (w *raftWorker) round(request raftRequest) (harness.Sample, error) {
	before, cpu, start := w.compactor.entries.Load(), harness.CPUTime(), time.Now()
	latencies, err := w.subject.drive(request.Width, func() bool { return time.Since(start) >= request.Time })
	elapsed, cpu := time.Since(start), harness.CPUTime()-cpu
	if err != nil {
		return nil, err
	}
	entries, rate := float64(w.compactor.entries.Load()-before), entryRate
	if request.Cluster {
		rate = commitRate
	}
	slices.Sort(latencies)
	return harness.Sample{
		rate:           entries / elapsed.Seconds(),
		"p50-ns":       float64(latencies[len(latencies)/2]),
		driver.P99:     float64(latencies[len(latencies)*99/100]),
		"cpu-ns/entry": float64(cpu) / entries,
	}, nil
}

func (w *raftWorker) Close() error {
	if w.subject == nil {
		return nil
	}
	return w.subject.Close()
}
