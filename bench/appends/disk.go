//go:build linux

package appends

import (
	"fmt"
	"time"

	"github.com/pmemkit/pmem/bench/internal/driver"
	"github.com/pmemkit/pmem/bench/internal/harness"
)

// Disk is the disk suite.
var Disk = harness.Suite{Name: "disk", Doc: "Durable appends on a disk.", Run: runDiskAppends}

func runDiskAppends(r *harness.Run) error {
	s := &appendSuite{Run: r, needs: diskMainNeeds, roundTime: diskRoundTime}
	if err := s.measure(r.Disk); err != nil {
		return err
	}
	for _, size := range mainSizes {
		one, label := driver.TrimmedCell(size, 1), driver.SizeLabel(size)+", 1 writer: "
		r.Report(label+"rate against warm Pebble", r.Ratio(one, "pmemkit", "pebble-warm", driver.Rate))
		r.Report(label+"rate against the fastest Go peer", s.overFastestPeer(one))
		r.Report(label+"rate against the limit", r.Ratio(one, "pmemkit", "limit-direct", driver.Rate))
		crowd := func(writers int) {
			cell, label := driver.TrimmedCell(size, writers), fmt.Sprintf("%s, %d writers: ", driver.SizeLabel(size), writers)
			r.Report(label+"rate against warm Pebble", r.Ratio(cell, "pmemkit", "pebble-warm", driver.Rate))
			r.Report(label+"p99 against warm Pebble", r.Ratio(cell, "pmemkit", "pebble-warm", driver.P99))
		}
		crowd(32)
		crowd(96)
	}
	growth := func(writers int) float64 {
		return r.Ratio(driver.Cell{Growing: true, Size: 8192, Writers: writers}.String(), "pmemkit", trimmedTwin, driver.Rate)
	}
	r.Report("8 KiB, 1 writer: growing against recycling", growth(1))
	r.Report("8 KiB, 32 writers: growing against recycling", growth(32))
	if err := s.compareRandomArrivals(); err != nil {
		return err
	}
	if err := measureMeta(r); err != nil {
		return err
	}
	return s.drawCharts("Disk")
}

func diskMainNeeds(cell driver.Cell, c appendContender) bool {
	ours := c.name == "pmemkit"
	switch {
	case cell.Growing:
		return ours && cell.Size == 8192 && (cell.Writers == 1 || cell.Writers == 32)
	case cell.Writers == 1:
		return ours || c.goPeer || c.name == "limit-direct"
	}
	return (ours || c.name == "pebble-warm") && (cell.Writers == 32 || cell.Writers == 96)
}

func diskRoundTime(cell driver.Cell) time.Duration {
	reported := diskMainNeeds(cell, appendContenderNamed("pmemkit"))
	switch {
	// These rounds must fill about a segment, or the next would be prepared off the clock.
	case reported && cell.Growing && cell.Writers == 1:
		return 800 * time.Millisecond
	case reported && cell.Growing:
		return 300 * time.Millisecond
	case reported:
		return 180 * time.Millisecond
	}
	return 40 * time.Millisecond
}
