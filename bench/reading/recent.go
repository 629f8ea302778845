//go:build linux

package reading

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/bench/internal/meter"
	"github.com/pmemkit/pmem/wal"
)

const (
	recentRecords = 10_000
	keptUpRecords = 300
)

// A recentRequest is one round on the end of a log, which is first made if need be.
type recentRequest struct {
	Log       fixture.Log
	CacheSize int64
	Way       string
}

// recentWays return how many records they read.
var recentWays = map[string]func(*wal.Log, fixture.Log) (uint64, error){
	"forwards": func(log *wal.Log, s fixture.Log) (count uint64, err error) {
		_, next := log.Bounds()
		for record, err := range log.Records(next - s.Records/2) {
			if count++; err != nil {
				return 0, err
			}
			if err := s.Check(record.Index, record.Data); err != nil {
				return 0, err
			}
		}
		return count, nil
	},
	"backwards": func(log *wal.Log, s fixture.Log) (count uint64, err error) {
		_, next := log.Bounds()
		for ; count < s.Records/2 && err == nil; count++ {
			err = s.ReadAndCheck(log.Read, next-1-count)
		}
		return count, err
	},
	"read-back": func(log *wal.Log, s fixture.Log) (uint64, error) {
		return appendEach(log, s, func(index uint64) error { return s.ReadAndCheck(log.Read, index) })
	},
	"follow": func(log *wal.Log, s fixture.Log) (uint64, error) {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		_, next := log.Bounds()
		checked := make(chan error, 1)
		go func() {
			for record, err := range log.Follow(ctx, next) {
				if err == nil {
					err = s.Check(record.Index, record.Data)
				}
				checked <- err
			}
		}()
		return appendEach(log, s, func(uint64) error { return <-checked })
	},
}

// appendEach appends records one at a time, and has each read before the next.
func appendEach(log *wal.Log, s fixture.Log, read func(index uint64) error) (uint64, error) {
	_, next := log.Bounds()
	s.Records = next + keptUpRecords - 1
	return keptUpRecords, s.Fill(next, func(_ uint64, batch [][]byte) error {
		for _, record := range batch {
			index, err := log.Append(record)
			if err == nil {
				err = read(index)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

var recentWorkers = harness.RegisterWorker("recent", func() harness.Handler[recentRequest] { return recentHandler{} })

type recentHandler struct{}

func (recentHandler) Close() error { return nil }

// Handle counts the reads of the whole process, so a few are the writer's own.
func (recentHandler) Handle(request recentRequest) (_ harness.Sample, err error) {
	log, err := fixture.Open(request.Log, wal.Options{CacheSize: request.CacheSize})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, log.Close()) }()
	if log.Recovery().Created {
		if err := fixture.Append(log, request.Log); err != nil {
			return nil, err
		}
	}
	// The writer reads its last segment for the first append after Open.
	_, next := log.Bounds()
	grown := request.Log
	grown.Records = next
	if err := fixture.Append(log, grown); err != nil {
		return nil, err
	}
	before, err := meter.ReadIOCounts()
	if err != nil {
		return nil, err
	}
	start := time.Now()
	count, err := recentWays[request.Way](log, request.Log)
	if err != nil {
		return nil, err
	}
	elapsed, records := time.Since(start), float64(count)
	after, err := meter.ReadIOCounts()
	return harness.Sample{
		"ns/op":     float64(elapsed) / records,
		"read-B/op": float64(after.Read-before.Read) / records,
		"preads/op": float64(after.ReadCalls-before.ReadCalls) / records,
	}, err
}

// compareRecent reads the last records of a log in both directions, and then keeps up with its writer.
func compareRecent(r *harness.Run, size int) error {
	if !r.Selected("pmemkit") {
		return nil
	}
	parent, err := r.TempDir(r.Disk)
	if err != nil {
		return err
	}
	worker, err := recentWorkers.Start(r, harness.Process{})
	if err != nil {
		return err
	}
	log := fixture.Log{Dir: parent + "/log", Size: size, Records: uint64(fixture.LogBytes(r, 2*recentRecords))}
	contender := func(name, way string, cacheSize int64) harness.Contender {
		return harness.Contender{Name: name, Round: func() (harness.Sample, error) { return worker.Call(recentRequest{log, cacheSize, way}) }}
	}
	cell := fmt.Sprintf("op=last/size=%d", size)
	if err := r.Compare(cell, contender("forwards", "forwards", 0), contender("backwards", "backwards", 0), contender("backwards-uncached", "backwards", -1)); err != nil {
		return err
	}
	r.Report(fmt.Sprintf("bytes read for the last %d records, backwards against forwards, %d B", log.Records/2, size), r.Ratio(cell, "backwards", "forwards", "read-B/op"))
	for _, way := range []string{"read-back", "follow"} {
		cell := fmt.Sprintf("op=%s/size=%d", way, size)
		if err := r.Compare(cell, contender("pmemkit", way, 0), contender("pmemkit-uncached", way, -1)); err != nil {
			return err
		}
		r.Report(fmt.Sprintf("read calls for each record of a reader that keeps up, %s, %d B", way, size), r.Median(cell, "pmemkit", "preads/op"))
	}
	return worker.Stop()
}
