//go:build linux

package appends

import (
	"cmp"
	"errors"
	"fmt"
	"image/color"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"

	"github.com/pmemkit/pmem/bench/internal/driver"
	"github.com/pmemkit/pmem/bench/internal/harness"
)

// headlinePanels has a panel for each append suite that has run.
var headlinePanels []*plot.Plot

func init() {
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	plotter.DefaultFont = plot.DefaultFont
}

func (s *appendSuite) drawCharts(medium string, headline driver.Cell) error {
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
		p, err := s.ratePanel(medium, driver.Cell{Size: size, Writers: 1}, true)
		single = keep(single, p, err)
		p, err = s.writersPanel(medium, size, writers, driver.Rate, "thousand durable appends a second")
		rates = keep(rates, p, err)
		p, err = s.writersPanel(medium, size, writers, driver.P99, "p99 latency, µs")
		tails = keep(tails, p, err)
	}
	p, err := s.ratePanel(medium, headline, false)
	headlinePanels = keep(headlinePanels, p, err)
	return errors.Join(failures,
		savePanels(filepath.Join(s.Out, s.Name()+"-one-writer.svg"), single),
		savePanels(filepath.Join(s.Out, s.Name()+"-writers.svg"), rates),
		savePanels(filepath.Join(s.Out, s.Name()+"-p99.svg"), tails),
		savePanels(filepath.Join(s.Out, "headline.svg"), headlinePanels))
}

// ratePanel has a bar for each contender in a cell, the fastest on top. It is nil if none ran.
func (s *appendSuite) ratePanel(medium string, cell driver.Cell, withLimits bool) (*plot.Plot, error) {
	rate := func(c appendContender) float64 { return s.Median(cell.String(), c.name, driver.Rate) / 1000 }
	ran := slices.DeleteFunc(slices.Clone(appendContenders), func(c appendContender) bool {
		return math.IsNaN(rate(c)) || c.oneWriter && !withLimits
	})
	if len(ran) == 0 {
		return nil, nil
	}
	slices.SortFunc(ran, func(a, b appendContender) int { return cmp.Compare(rate(a), rate(b)) })
	p := plot.New()
	p.Title.Text = fmt.Sprintf("%s, %s, %d writer", medium, driver.SizeLabel(cell.Size), cell.Writers)
	if cell.Writers > 1 {
		p.Title.Text += "s"
	}
	p.X.Label.Text = "thousand durable appends a second"
	var names []string
	var figures plotter.XYLabels
	for i, c := range ran {
		bar, err := plotter.NewBarChart(plotter.Values{rate(c)}, 13)
		if err != nil {
			return nil, err
		}
		bar.Horizontal, bar.XMin, bar.LineStyle.Width, bar.Color = true, float64(i), 0, color.Gray{Y: 0xb0}
		if c.ours {
			bar.Color = color.RGBA{R: 0x1f, G: 0x6f, B: 0xd0, A: 0xff}
		}
		p.Add(bar)
		names = append(names, c.name)
		figures.XYs = append(figures.XYs, plotter.XY{X: rate(c), Y: float64(i)})
		figures.Labels = append(figures.Labels, harness.Figure(rate(c)))
	}
	labels, err := plotter.NewLabels(figures)
	if err != nil {
		return nil, err
	}
	labels.Offset = vg.Point{X: 3, Y: -3}
	p.Add(labels)
	p.NominalY(names...)
	p.X.Max *= 1.15
	return p, nil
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

// savePanels draws panels side by side, on white so that they read on a dark page too.
func savePanels(path string, panels []*plot.Plot) error {
	if len(panels) == 0 {
		return nil
	}
	svg := vgsvg.New(vg.Length(340*len(panels)), 270)
	canvas := draw.New(svg)
	canvas.SetColor(color.White)
	canvas.Fill(canvas.Path())
	tiles := draw.Tiles{Rows: 1, Cols: len(panels), PadX: 20, PadTop: 8, PadBottom: 8, PadLeft: 8, PadRight: 12}
	for i, p := range panels {
		p.Draw(tiles.At(canvas, i, 0))
	}
	var text strings.Builder
	if _, err := svg.WriteTo(&text); err != nil {
		return err
	}
	// The layout assumes this font's widths, which the other two share.
	const face = "font-family:Liberation Sans"
	return os.WriteFile(path, []byte(strings.ReplaceAll(text.String(), face, face+",Arial,Helvetica,sans-serif")), 0o644)
}
