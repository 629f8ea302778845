//go:build linux

package appends

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strconv"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"

	"github.com/pmemkit/pmem/bench/internal/chart"
	"github.com/pmemkit/pmem/bench/internal/driver"
)

func (s *appendSuite) drawCharts(medium string) error {
	if s.Out == "" {
		return nil
	}
	sizes, writers := s.axes()
	var failures error
	keep := func(panels []*plot.Plot, p *plot.Plot, err error) []*plot.Plot {
		if failures = errors.Join(failures, err); p == nil {
			return panels
		}
		return append(panels, p)
	}
	var single, rates, tails []*plot.Plot
	for _, size := range sizes {
		p, err := s.ratePanel(medium, size)
		single = keep(single, p, err)
		p, err = s.writersPanel(medium, size, writers, driver.Rate, "thousand durable appends a second")
		rates = keep(rates, p, err)
		p, err = s.writersPanel(medium, size, writers, driver.P99, "p99 latency, µs")
		tails = keep(tails, p, err)
	}
	return errors.Join(failures,
		chart.Save(filepath.Join(s.Out, s.Name()+"-one-writer.svg"), single),
		chart.Save(filepath.Join(s.Out, s.Name()+"-writers.svg"), rates),
		chart.Save(filepath.Join(s.Out, s.Name()+"-p99.svg"), tails))
}

// ratePanel has a bar for each contender with one writer, the fastest on top. It is nil if none ran.
func (s *appendSuite) ratePanel(medium string, size int) (*plot.Plot, error) {
	cell := driver.Cell{Size: size, Writers: 1}
	rate := func(c appendContender) float64 { return s.Median(cell.String(), c.name, driver.Rate) }
	ran := slices.DeleteFunc(slices.Clone(appendContenders), func(c appendContender) bool {
		return math.IsNaN(rate(c))
	})
	if len(ran) == 0 {
		return nil, nil
	}
	slices.SortFunc(ran, func(a, b appendContender) int { return cmp.Compare(rate(a), rate(b)) })
	title := fmt.Sprintf("%s, %s, 1 writer", medium, driver.SizeLabel(size))
	var bars []chart.Bar
	for _, c := range ran {
		bars = append(bars, chart.Bar{Name: c.name, Rate: rate(c), Ours: c.ours})
	}
	return chart.Rates(title, bars)
}

// writersPanel plots thousands of a unit against writers. It is nil if it would have no line.
func (s *appendSuite) writersPanel(medium string, size int, writers []int, unit, label string) (*plot.Plot, error) {
	p := plot.New()
	p.Title.Text, p.X.Label.Text, p.Y.Label.Text = medium+", "+driver.SizeLabel(size), "writers", label
	var ticks plot.ConstantTicks
	for _, n := range writers {
		ticks = append(ticks, plot.Tick{Value: float64(n), Label: strconv.Itoa(n)})
	}
	p.X.Tick.Marker = ticks
	p.Legend.Top, p.Legend.Left, p.Legend.TextStyle.Font.Size = true, true, 8
	lines := 0
	for _, c := range appendContenders {
		var points plotter.XYs
		for _, n := range writers {
			if y := s.Median(driver.TrimmedCell(size, n), c.name, unit); !math.IsNaN(y) {
				points = append(points, plotter.XY{X: float64(n), Y: y / 1000})
			}
		}
		if len(points) < 2 {
			continue
		}
		line, marks, err := plotter.NewLinePoints(points)
		if err != nil {
			return nil, err
		}
		line.Color, marks.Color, marks.Shape = plotutil.DarkColors[lines%7], plotutil.DarkColors[lines%7], plotutil.Shape(lines+lines/7)
		if c.ours {
			line.Width = 2.5
		}
		p.Add(line, marks)
		p.Legend.Add(c.name, line, marks)
		lines++
	}
	if lines == 0 {
		return nil, nil
	}
	p.Y.Min, p.Y.Max = 0, p.Y.Max*1.5 // The legend goes above the lines.
	return p, nil
}
