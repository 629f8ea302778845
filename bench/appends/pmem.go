package appends

import (
	"fmt"
	"math"
	"time"

	"github.com/pmemkit/pmem/bench/internal/driver"
	"github.com/pmemkit/pmem/bench/internal/harness"
)

// Pmem is the pmem suite.
var Pmem = harness.Suite{
	Name: "pmem",
	Doc:  fmt.Sprintf("Durable appends on forced pmem: real flush instructions, on DRAM. Latencies are of one append in %d.", driver.PmemStride),
	Run:  runPmemAppends,
}

func runPmemAppends(r *harness.Run) error {
	s := &appendSuite{Run: r, pmem: true, needs: pmemTargetsNeed, roundTime: func(cell driver.Cell) time.Duration {
		if pmemTargetsNeed(cell, appendContenderNamed("pmemkit")) {
			return 100 * time.Millisecond
		}
		return 30 * time.Millisecond
	}}
	if err := s.measure(r.Tmpfs); err != nil {
		return err
	}
	for i, size := range targetSizes {
		one, label := driver.TrimmedCell(size, 1), driver.SizeLabel(size)+": "
		r.AtLeast(label+"rate against libpmemlog", r.Ratio(one, "pmemkit", "libpmemlog", driver.Rate), [3]float64{2, 1.8, 1.15}[i])
		r.AtLeast(label+"rate against pwrite + fdatasync", r.Ratio(one, "pmemkit", "fdatasync", driver.Rate), [3]float64{5, 5, 4.5}[i])
		r.AtLeast(label+"rate against the fastest Go peer", s.overFastestPeer(one), 10)
		r.AtMost(label+"time against the limit", r.Ratio(one, "limit-copy", "pmemkit", driver.Rate), [3]float64{1.15, 1.5, 1.4}[i])
		for _, writers := range []int{32, 96} {
			r.AtLeast(fmt.Sprintf("%srate of %d writers against one", label, writers),
				r.Median(driver.TrimmedCell(size, writers), "pmemkit", driver.Rate)/r.Median(one, "pmemkit", driver.Rate), 0.6)
		}
		r.AtLeast(label+"rate with -tags libpmem against libpmemlog", r.Ratio(one, "pmemkit-libpmem", "libpmemlog", driver.Rate), [3]float64{1.5, 1.2, 0.65}[i])
		// The count is the whole process's, with the few that each trim and new segment makes.
		r.AtMost(label+"allocations for an append, to one decimal", math.Round(r.Median(one, "pmemkit", driver.Allocs)*10)/10, 0)
	}
	return s.drawCharts("Forced pmem (DRAM)", driver.Cell{Size: 128, Writers: 1})
}

func pmemTargetsNeed(cell driver.Cell, c appendContender) bool {
	return !cell.Growing && (cell.Writers == 1 || c.name == "pmemkit" && (cell.Writers == 32 || cell.Writers == 96))
}
