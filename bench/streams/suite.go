//go:build linux

// Package streams measures a set of streams, and etcdraft on top of it.
package streams

import (
	"errors"
	"log/slog"

	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/wal"
)

const recordSize = 1024

// Suite is the streams suite.
var Suite = harness.Suite{
	Name: "streams",
	Doc:  "1,000 streams of 1 KiB records on the disk: the rate, the space, Open and the heap; and etcdraft's barriers beside etcd's WAL.",
	Run:  run,
}

func run(r *harness.Run) error {
	for _, part := range []func(*harness.Run) error{compareRates, measureSpace, measureOpening, compareBarriers} {
		if err := part(r); err != nil {
			return err
		}
	}
	return nil
}

// logOptions with a segment size of 0 are the defaults.
func logOptions(segmentSize int64) *wal.Options {
	return &wal.Options{SegmentSize: segmentSize, Logger: slog.New(slog.DiscardHandler)}
}

// callOnce has a new process handle one request.
func callOnce[R any](r *harness.Run, kind harness.WorkerKind[R], request R) (harness.Sample, error) {
	worker, err := kind.Start(r, harness.Process{})
	if err != nil {
		return nil, err
	}
	sample, err := worker.Call(request)
	return sample, errors.Join(err, worker.Stop())
}
