package main

import (
	"fmt"
	"time"

	"github.com/pmemkit/pmem/bench/harness"
)

func init() {
	harness.Register(harness.Suite{Name: "disk", Doc: "Durable appends on a disk.", Run: runDiskAppends})
}

func runDiskAppends(r *harness.Run) error {
	s := &appendSuite{Run: r, needs: diskTargetsNeed, roundTime: diskRoundTime}
	if err := s.measure(r.Disk); err != nil {
		return err
	}
	for i, size := range targetSizes {
		one, label := trimmedCell(size, 1), sizeLabel(size)+", 1 writer: "
		r.AtLeast(label+"rate against warm Pebble", r.Ratio(one, "pmemkit", "pebble-warm", appendRate), 1.05)
		r.AtLeast(label+"rate against the fastest Go peer", s.overFastestPeer(one), 1)
		r.AtLeast(label+"rate against the limit", r.Ratio(one, "pmemkit", "limit-direct", appendRate), 0.9)
		crowd := func(writers int, rate float64) {
			cell, label := trimmedCell(size, writers), fmt.Sprintf("%s, %d writers: ", sizeLabel(size), writers)
			r.AtLeast(label+"rate against warm Pebble", r.Ratio(cell, "pmemkit", "pebble-warm", appendRate), rate)
			r.AtMost(label+"p99 against warm Pebble", r.Ratio(cell, "pmemkit", "pebble-warm", appendP99), 0.75)
		}
		crowd(32, 1.6)
		crowd(96, [3]float64{1.6, 1.6, 1.3}[i])
	}
	growth := func(writers int) float64 {
		return r.Ratio(appendCell{true, 8192, writers}.String(), "pmemkit", trimmedTwin, appendRate)
	}
	r.AtLeast("8 KiB, 1 writer: growing against recycling", growth(1), 0.85)
	r.AtLeast("8 KiB, 32 writers: growing against recycling", growth(32), 0.55)
	return s.drawCharts("Disk", appendCell{size: 1024, writers: 32})
}

func diskTargetsNeed(cell appendCell, c appendContender) bool {
	ours := c.name == "pmemkit"
	switch {
	case cell.growing:
		return ours && cell.size == 8192 && (cell.writers == 1 || cell.writers == 32)
	case cell.writers == 1:
		return ours || c.goPeer || c.name == "limit-direct"
	}
	return (ours || c.name == "pebble-warm") && (cell.writers == 32 || cell.writers == 96)
}

func diskRoundTime(cell appendCell) time.Duration {
	judged := diskTargetsNeed(cell, appendContenderNamed("pmemkit"))
	switch {
	// These rounds must fill about a segment, or the next would be prepared off the clock.
	case judged && cell.growing && cell.writers == 1:
		return 800 * time.Millisecond
	case judged && cell.growing:
		return 300 * time.Millisecond
	case judged:
		return 180 * time.Millisecond
	}
	return 40 * time.Millisecond
}
