//go:build linux

// Package chart draws the suites' figures.
package chart

import (
	"image/color"
	"os"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"

	"github.com/pmemkit/pmem/bench/internal/harness"
)

func init() {
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	plotter.DefaultFont = plot.DefaultFont
}

// Bar is one contender's rate, in appends a second.
type Bar struct {
	Name string
	Rate float64
	Ours bool
}

// Rates is a panel of horizontal bars, the first at the bottom.
func Rates(title string, bars []Bar) (*plot.Plot, error) {
	p := plot.New()
	p.Title.Text, p.X.Label.Text = title, "thousand durable appends a second"
	var names []string
	var figures plotter.XYLabels
	for i, b := range bars {
		thousands := b.Rate / 1000
		bar, err := plotter.NewBarChart(plotter.Values{thousands}, 13)
		if err != nil {
			return nil, err
		}
		bar.Horizontal, bar.XMin, bar.LineStyle.Width, bar.Color = true, float64(i), 0, color.Gray{Y: 0xb0}
		if b.Ours {
			bar.Color = color.RGBA{R: 0x1f, G: 0x6f, B: 0xd0, A: 0xff}
		}
		p.Add(bar)
		names = append(names, b.Name)
		figures.XYs = append(figures.XYs, plotter.XY{X: thousands, Y: float64(i)})
		figures.Labels = append(figures.Labels, harness.Figure(thousands))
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

// Save draws panels side by side, on white so that they read on a dark page too.
func Save(path string, panels []*plot.Plot) error {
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
