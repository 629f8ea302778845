//go:build linux

// Package opening measures how opening a log scales.
package opening

import (
	"errors"
	"fmt"

	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
)

// Suite is the opening suite.
var Suite = harness.Suite{
	Name: "opening",
	Doc:  "Open from a cold page cache, and the heap, for logs of 10 million records (1 GiB) and 100 million (10 GiB) with equal tails.",
	Run:  runOpening,
}

// openingRecordSize takes 112 bytes in a log, so one pair of logs has both the sizes and the counts.
const openingRecordSize = 80

func runOpening(r *harness.Run) error {
	if !r.Selected("pmemkit") {
		return nil
	}
	small := scaledLog{Bulk: 10_000_000, Tail: 100_000, SegmentSize: 64 << 20, Opens: 9, Reads: 2000}
	if r.Quick {
		small = scaledLog{Bulk: 10_000, Tail: 100, SegmentSize: 1 << 20, Opens: 1, Reads: 20}
	}
	large := small
	large.Bulk *= 10
	if err := fixture.RequireRoom(r.Disk, int64(small.Bulk+large.Bulk)*(openingRecordSize+40)+10*small.SegmentSize); err != nil {
		return err
	}
	logs := []*scaledLog{&small, &large}
	for _, log := range logs {
		if err := log.create(r); err != nil {
			return err
		}
	}
	for _, step := range []openingStep{openClean, openCrashed, heapAfterReads} {
		for round := range r.Rounds {
			for i := range logs {
				log := logs[(i+round)%len(logs)]
				contender := harness.Contender{Name: "pmemkit", Round: func() (harness.Sample, error) { return log.measure(r, step) }}
				if err := r.CompareOnce(round, log.cell(step), contender); err != nil {
					return err
				}
			}
		}
	}
	for _, step := range []openingStep{openClean, openCrashed} {
		r.Report(fmt.Sprintf("%s: time at %d records against %d", step, large.Bulk, small.Bulk),
			r.Median(large.cell(step), "pmemkit", "ns/op")/r.Median(small.cell(step), "pmemkit", "ns/op"))
	}
	for _, step := range []openingStep{heapAfterAppends, heapAfterReads} {
		for _, log := range logs {
			r.Report(fmt.Sprintf("%s: MiB at %d records", step, log.Bulk), r.Median(log.cell(step), "pmemkit", "heap-MiB"))
		}
	}
	return nil
}

func (s *scaledLog) cell(step openingStep) string {
	return fmt.Sprintf("op=%s/records=%d", step, s.Bulk)
}

func (s *scaledLog) create(r *harness.Run) (err error) {
	if err := r.Context().Err(); err != nil {
		return err
	}
	if s.Dir, err = r.TempDir(r.Disk); err != nil {
		return err
	}
	sample, err := s.inNewProcess(r, heapAfterAppends)
	if err == nil {
		r.Record(s.cell(heapAfterAppends), "pmemkit", sample)
	}
	return err
}

func (s *scaledLog) measure(r *harness.Run, step openingStep) (harness.Sample, error) {
	if step == openCrashed {
		if _, err := s.inNewProcess(r, abandonLog); err != nil {
			return nil, err
		}
	}
	return s.inNewProcess(r, step)
}

func (s *scaledLog) inNewProcess(r *harness.Run, step openingStep) (harness.Sample, error) {
	worker, err := openingWorkers.Start(r, harness.Process{})
	if err != nil {
		return nil, err
	}
	sample, err := worker.Call(openingRequest{*s, step})
	return sample, errors.Join(err, worker.Stop())
}
