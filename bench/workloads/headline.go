//go:build linux

package workloads

import (
	"math"
	"path/filepath"

	"github.com/dustin/go-humanize"
	"gonum.org/v1/plot"

	"github.com/pmemkit/pmem/bench/internal/chart"
	"github.com/pmemkit/pmem/bench/internal/driver"
	"github.com/pmemkit/pmem/bench/internal/harness"
)

// drawHeadline draws the manual's chart: a panel for each size of record, with every size of checkpoint.
func drawHeadline(r *harness.Run) error {
	if r.Out == "" {
		return nil
	}
	var panels []*plot.Plot
	for _, size := range sizes {
		var bars []chart.Bar
		for _, every := range []int64{gib, 256 * mib, 60 * mib} {
			for _, name := range []string{"libpmemlog", "pmemkit"} {
				if rate := r.Median(checkpointCell(setup{Checkpoint: every}, size), name, driver.Rate); !math.IsNaN(rate) {
					bars = append(bars, chart.Bar{Name: name + ", every " + humanize.IBytes(uint64(every)), Rate: rate, Ours: name == "pmemkit"})
				}
			}
		}
		if len(bars) == 0 {
			continue
		}
		panel, err := chart.Rates("Forced pmem (DRAM), "+driver.SizeLabel(size), bars)
		if err != nil {
			return err
		}
		panels = append(panels, panel)
	}
	return chart.Save(filepath.Join(r.Out, "headline.svg"), panels)
}
