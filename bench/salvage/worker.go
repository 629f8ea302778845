//go:build linux

package salvage

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/bench/internal/meter"
	"github.com/pmemkit/pmem/wal"
)

const (
	verifying = "verify"
	salvaging = "salvage"

	peakHeap = "peak-heap-MiB"
)

var workers = harness.RegisterWorker("salvage", func() harness.Handler[request] { return handler{} })

// A request is one Verify or Salvage, and what it must report as lost.
type request struct {
	Dir, Op string
	Lost    []wal.Range
}

// inNewProcess gives the call a heap of its own.
func inNewProcess(r *harness.Run, req request) (harness.Sample, error) {
	worker, err := workers.Start(r, harness.Process{})
	if err != nil {
		return nil, err
	}
	sample, err := worker.Call(req)
	return sample, errors.Join(err, worker.Stop())
}

type handler struct{}

func (handler) Close() error { return nil }

func (handler) Handle(req request) (harness.Sample, error) {
	err := fixture.Evict(req.Dir)
	if err != nil {
		return nil, err
	}
	var report wal.Report
	start := time.Now()
	if req.Op == salvaging {
		report, err = wal.Salvage(context.Background(), req.Dir, nil, nil)
	} else {
		report, err = wal.Verify(context.Background(), req.Dir, nil)
	}
	elapsed := time.Since(start)
	if err == nil && (!slices.Equal(report.Lost, req.Lost) || len(report.Damage) != len(req.Lost)) {
		err = fmt.Errorf("%s: %v are lost, not %v; the damage is %v", req.Dir, report.Lost, req.Lost, report.Damage)
	}
	// HeapSys is the most that the whole process's heap has been, garbage included.
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	sample := harness.Sample{"ns/op": float64(elapsed), peakHeap: meter.Mebibytes(int64(stats.HeapSys))}
	return sample, errors.Join(err, os.RemoveAll(report.Kept))
}
