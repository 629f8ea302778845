package main

import (
	"fmt"
	"math"
	"time"

	"github.com/pmemkit/pmem/bench/harness"
)

func init() {
	harness.Register(harness.Suite{
		Name: "pmem",
		Doc:  fmt.Sprintf("Durable appends on forced pmem: real flush instructions, on DRAM. Latencies are of one append in %d.", pmemStride),
		Run:  runPmemAppends,
	})
}

func runPmemAppends(r *harness.Run) error {
	s := &appendSuite{Run: r, pmem: true, needs: pmemTargetsNeed, roundTime: func(cell appendCell) time.Duration {
		if pmemTargetsNeed(cell, appendContenderNamed("pmemkit")) {
			return 100 * time.Millisecond
		}
		return 30 * time.Millisecond
	}}
	if err := s.measure(r.Tmpfs); err != nil {
		return err
	}
	for i, size := range targetSizes {
		one, label := trimmedCell(size, 1), sizeLabel(size)+": "
		r.AtLeast(label+"rate against libpmemlog", r.Ratio(one, "pmemkit", "libpmemlog", appendRate), [3]float64{2, 1.8, 1.15}[i])
		r.AtLeast(label+"rate against pwrite + fdatasync", r.Ratio(one, "pmemkit", "fdatasync", appendRate), [3]float64{5, 5, 4.5}[i])
		r.AtLeast(label+"rate against the fastest Go peer", s.overFastestPeer(one), 10)
		r.AtMost(label+"time against the limit", r.Ratio(one, "limit-copy", "pmemkit", appendRate), [3]float64{1.15, 1.5, 1.4}[i])
		for _, writers := range []int{32, 96} {
			r.AtLeast(fmt.Sprintf("%srate of %d writers against one", label, writers),
				r.Median(trimmedCell(size, writers), "pmemkit", appendRate)/r.Median(one, "pmemkit", appendRate), 0.6)
		}
		r.AtLeast(label+"rate with -tags libpmem against libpmemlog", r.Ratio(one, "pmemkit-libpmem", "libpmemlog", appendRate), [3]float64{1.5, 1.2, 0.65}[i])
		// The count is the whole process's, with the few that each trim and new segment makes.
		r.AtMost(label+"allocations for an append, to one decimal", math.Round(r.Median(one, "pmemkit", appendAllocs)*10)/10, 0)
	}
	return s.drawCharts("Forced pmem (DRAM)", appendCell{size: 128, writers: 1})
}

func pmemTargetsNeed(cell appendCell, c appendContender) bool {
	return !cell.growing && (cell.writers == 1 || c.name == "pmemkit" && (cell.writers == 32 || cell.writers == 96))
}
