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
	s := &appendSuite{Run: r, needs: diskTargetsNeed, roundTime: diskRoundTime}
	if err := s.measure(r.Disk); err != nil {
		return err
	}
	for i, size := range targetSizes {
		one, label := driver.TrimmedCell(size, 1), driver.SizeLabel(size)+", 1 writer: "
		r.AtLeast(label+"rate against warm Pebble", r.Ratio(one, "pmemkit", "pebble-warm", driver.Rate), 1.05)
		r.AtLeast(label+"rate against the fastest Go peer", s.overFastestPeer(one), 1)
		r.AtLeast(label+"rate against the limit", r.Ratio(one, "pmemkit", "limit-direct", driver.Rate), 0.9)
		crowd := func(writers int, rate float64) {
			cell, label := driver.TrimmedCell(size, writers), fmt.Sprintf("%s, %d writers: ", driver.SizeLabel(size), writers)
			r.AtLeast(label+"rate against warm Pebble", r.Ratio(cell, "pmemkit", "pebble-warm", driver.Rate), rate)
			r.AtMost(label+"p99 against warm Pebble", r.Ratio(cell, "pmemkit", "pebble-warm", driver.P99), 0.75)
		}
		crowd(32, 1.6)
		crowd(96, [3]float64{1.6, 1.6, 1.3}[i])
	}
	growth := func(writers int) float64 {
		return r.Ratio(driver.Cell{Growing: true, Size: 8192, Writers: writers}.String(), "pmemkit", trimmedTwin, driver.Rate)
	}
	r.AtLeast("8 KiB, 1 writer: growing against recycling", growth(1), 0.85)
	r.AtLeast("8 KiB, 32 writers: growing against recycling", growth(32), 0.55)
	return s.drawCharts("Disk", driver.Cell{Size: 1024, Writers: 32})
}

func diskTargetsNeed(cell driver.Cell, c appendContender) bool {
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
	judged := diskTargetsNeed(cell, appendContenderNamed("pmemkit"))
	switch {
	// These rounds must fill about a segment, or the next would be prepared off the clock.
	case judged && cell.Growing && cell.Writers == 1:
		return 800 * time.Millisecond
	case judged && cell.Growing:
		return 300 * time.Millisecond
	case judged:
		return 180 * time.Millisecond
	}
	return 40 * time.Millisecond
}
