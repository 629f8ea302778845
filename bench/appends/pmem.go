//go:build linux

package appends

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/pmemkit/pmem/bench/internal/driver"
	"github.com/pmemkit/pmem/bench/internal/harness"
)

// Pmem is the pmem suite.
var Pmem = harness.Suite{
	Name: "pmem",
	Doc:  fmt.Sprintf("Durable appends on forced pmem: real flush instructions, on DRAM. Latencies are of one append in %d, but of all in the cells of arrivals.", driver.PmemStride),
	Run:  runPmemAppends,
}

func runPmemAppends(r *harness.Run) error {
	s := &appendSuite{Run: r, pmem: true, needs: pmemMainNeeds, roundTime: func(cell driver.Cell) time.Duration {
		if pmemMainNeeds(cell, appendContenderNamed("pmemkit")) {
			return 100 * time.Millisecond
		}
		return 30 * time.Millisecond
	}}
	if err := s.measure(r.Tmpfs); err != nil {
		return err
	}
	for _, size := range mainSizes {
		one, label := driver.TrimmedCell(size, 1), driver.SizeLabel(size)+": "
		r.Report(label+"rate against libpmemlog", r.Ratio(one, "pmemkit", "libpmemlog", driver.Rate))
		r.Report(label+"rate against pwrite + fdatasync", r.Ratio(one, "pmemkit", "fdatasync", driver.Rate))
		r.Report(label+"rate against the fastest Go peer", s.overFastestPeer(one))
		r.Report(label+"time against the limit", r.Ratio(one, "limit-copy", "pmemkit", driver.Rate))
		for _, writers := range []int{32, 96} {
			r.Report(fmt.Sprintf("%srate of %d writers against one", label, writers),
				r.Median(driver.TrimmedCell(size, writers), "pmemkit", driver.Rate)/r.Median(one, "pmemkit", driver.Rate))
		}
		r.Report(label+"rate with -tags libpmem against libpmemlog", r.Ratio(one, "pmemkit-libpmem", "libpmemlog", driver.Rate))
		// The count is the whole process's, with the few that each trim and new segment makes.
		r.Report(label+"allocations for an append, to one decimal", math.Round(r.Median(one, "pmemkit", driver.Allocs)*10)/10)
	}
	r.Report(fmt.Sprintf("%s: rate of %d writers against libpmemlog with as many", driver.SizeLabel(parallelCell.Size), parallelCell.Writers),
		r.Ratio(parallelCell.String(), "pmemkit", "libpmemlog", driver.Rate))
	if err := s.compareLargeRecords(); err != nil {
		return err
	}
	if err := s.compareBusyCrowd(); err != nil {
		return err
	}
	if err := s.compareRandomArrivals(); err != nil {
		return err
	}
	return s.drawCharts("Forced pmem (DRAM)")
}

// parallelCell is where the summary compares many writers with libpmemlog's.
var parallelCell = driver.Cell{Size: 8192, Writers: 32}

// compareLargeRecords is for what parallel commits gain. Sizes that were asked for replace its own.
func (s *appendSuite) compareLargeRecords() error {
	if len(*appendSizes) > 0 || !slices.Contains(appendGrowing, false) {
		return nil
	}
	for _, size := range []int{40 << 10, 64 << 10} {
		contender := func(name string, writers int) harness.Contender {
			load := driver.Load{Size: size, Writers: writers, Time: s.Duration(100 * time.Millisecond)}
			return harness.Contender{Name: name, Round: func() (harness.Sample, error) {
				return s.round(appendContenderNamed("pmemkit"), false, load)
			}}
		}
		cell := fmt.Sprint("vary=writers/size=", size)
		one, many := contender("one-writer", 1), contender("32-writers", 32)
		if err := s.Compare(cell, one, many); err != nil {
			return err
		}
		s.Report(driver.SizeLabel(size)+": rate of 32 writers against one", s.Ratio(cell, many.Name, one.Name, driver.Rate))
	}
	return nil
}

func pmemMainNeeds(cell driver.Cell, c appendContender) bool {
	if cell == parallelCell && c.name == "libpmemlog" {
		return true
	}
	return !cell.Growing && (cell.Writers == 1 || c.name == "pmemkit" && (cell.Writers == 32 || cell.Writers == 96))
}
