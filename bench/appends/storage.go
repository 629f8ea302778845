//go:build linux

package appends

import (
	"fmt"
	"math"
	"path/filepath"
	"time"

	"gonum.org/v1/plot"

	"github.com/pmemkit/pmem/bench/internal/chart"
	"github.com/pmemkit/pmem/bench/internal/cloud"
	"github.com/pmemkit/pmem/bench/internal/driver"
	"github.com/pmemkit/pmem/bench/internal/harness"
)

// Storage is the suite that draws one chart of every kind of storage.
var Storage = harness.Suite{
	Name: "storage",
	Doc:  "Durable appends of 1 KiB to a trimmed log on a local disk, a modelled cloud volume and forced pmem.",
	Run:  runStorage,
}

type medium struct {
	name, title, parent string
	pmem                bool
	contenders          []string
}

func runStorage(r *harness.Run) error {
	if !r.Selected("pmemkit") {
		return nil
	}
	volume, err := cloud.Mount(r)
	if err != nil {
		return err
	}
	var panels []*plot.Plot
	for _, m := range []medium{
		{"disk", "Local disk", r.Disk, false, []string{"pebble-warm", "pmemkit"}},
		{"model", "Modelled cloud volume", volume.Dir, false, []string{"pebble-warm", "pmemkit"}},
		{"pmem", "Forced pmem (DRAM)", r.Tmpfs, true, []string{"pebble-warm", "libpmemlog", "pmemkit"}},
	} {
		panel, err := m.measure(r)
		if err != nil {
			return err
		}
		panels = append(panels, panel)
	}
	if r.Out == "" {
		return nil
	}
	return chart.Save(filepath.Join(r.Out, "storage.svg"), panels)
}

func (m medium) measure(r *harness.Run) (*plot.Plot, error) {
	dir, err := r.TempDir(m.parent)
	if err != nil {
		return nil, err
	}
	s := &appendSuite{Run: r, pmem: m.pmem, dir: dir, workers: map[string]*harness.Worker[appendRequest]{}}
	var bars []chart.Bar
	for _, writers := range []int{32, 1} {
		load := driver.Load{Size: 1024, Writers: writers, Time: r.Duration(400 * time.Millisecond)}
		var contenders []harness.Contender
		for _, name := range m.contenders {
			round := func() (harness.Sample, error) { return s.round(appendContenderNamed(name), false, load) }
			contenders = append(contenders, harness.Contender{Name: name, Round: round})
		}
		cell := fmt.Sprintf("storage=%s/writers=%d", m.name, writers)
		if err := r.Compare(cell, contenders...); err != nil {
			return nil, err
		}
		for _, name := range m.contenders {
			rate := r.Median(cell, name, driver.Rate)
			if !math.IsNaN(rate) {
				bars = append(bars, chart.Bar{Name: fmt.Sprint(name, " × ", writers), Rate: rate, Ours: name == "pmemkit"})
			}
		}
	}
	return chart.Rates(m.title+", writers of 1 KiB", bars)
}
