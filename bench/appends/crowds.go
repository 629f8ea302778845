//go:build linux

package appends

import (
	"fmt"
	"slices"
	"time"

	"github.com/pmemkit/pmem/bench/internal/driver"
	"github.com/pmemkit/pmem/bench/internal/harness"
)

// compareBusyCrowd is for the longest wait among 96 writers that never pause.
func (s *appendSuite) compareBusyCrowd() error {
	sizes, _ := s.axes()
	for _, size := range sizes {
		cell, label := fmt.Sprintf("arrivals=busy/size=%d/writers=96", size), driver.SizeLabel(size)+", 96 busy writers"
		if err := s.compareCrowd(cell, label, driver.Load{Size: size, Writers: 96}, driver.Longest); err != nil {
			return err
		}
	}
	return nil
}

// compareRandomArrivals has writers that do not come back as soon as their commit ends.
func (s *appendSuite) compareRandomArrivals() error {
	for _, writers := range []int{8, 96} {
		cell, label := fmt.Sprint("arrivals=random/size=1024/writers=", writers), fmt.Sprintf("1 KiB, %d writers at random", writers)
		if err := s.compareCrowd(cell, label, driver.Load{Size: 1024, Writers: writers, Pause: time.Millisecond}, driver.P50, driver.P99); err != nil {
			return err
		}
	}
	return nil
}

// compareCrowd times every append, beside warm Pebble's.
func (s *appendSuite) compareCrowd(cell, label string, load driver.Load, units ...string) error {
	if len(*appendWriters) > 0 && !slices.Contains(*appendWriters, load.Writers) || !slices.Contains(appendGrowing, false) {
		return nil
	}
	load.TimeAll, load.Time = true, s.Duration(200*time.Millisecond)
	contender := func(name string) harness.Contender {
		return harness.Contender{Name: name, Round: func() (harness.Sample, error) { return s.round(appendContenderNamed(name), false, load) }}
	}
	if err := s.Compare(cell, contender("pmemkit"), contender("pebble-warm")); err != nil {
		return err
	}
	for _, unit := range units {
		s.Report(fmt.Sprintf("%s: %s against warm Pebble", label, unit), s.Ratio(cell, "pmemkit", "pebble-warm", unit))
	}
	driver.ReportStalls(s.Run, label, cell, "pmemkit")
	return nil
}
