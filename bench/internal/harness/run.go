//go:build linux

package harness

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path"
	"slices"
	"strings"
	"time"
)

// Sample is what one round measured, by unit: {"ns/op": 210, "MB/s": 600}.
// A unit has no spaces.
type Sample map[string]float64

// Contender is one side of a comparison.
type Contender struct {
	// Name has no spaces or slashes.
	Name string
	// Round measures once, and leaves no work running: see Settle.
	Round func() (Sample, error)
}

// Run is one suite's run.
type Run struct {
	Config
	ctx      context.Context
	suite    Suite
	live     io.Writer
	lines    strings.Builder
	results  []*result
	summary  []finding
	cleanups []func() error
}

type result struct {
	cell, contender string
	values          map[string][]float64
}

func (r *Run) execute() (err error) {
	defer func() {
		for _, cleanup := range slices.Backward(r.cleanups) {
			err = errors.Join(err, cleanup())
		}
	}()
	return r.suite.Run(r)
}

// Name is the suite's.
func (r *Run) Name() string { return r.suite.Name }

// Context ends when the run is interrupted.
func (r *Run) Context() context.Context { return r.ctx }

// Cleanup calls f when the suite ends, the last one added first.
func (r *Run) Cleanup(f func() error) { r.cleanups = append(r.cleanups, f) }

// TempDir makes a directory in parent, r.Disk or r.Tmpfs, that goes when the suite ends.
func (r *Run) TempDir(parent string) (string, error) {
	dir, err := os.MkdirTemp(parent, "pmemkit-bench-")
	if err == nil {
		r.Cleanup(func() error { return os.RemoveAll(dir) })
	}
	return dir, err
}

// Selected reports whether -contenders includes name. Compare asks this
// itself; a suite asks in order to skip set-up.
func (r *Run) Selected(name string) bool {
	return len(r.Contenders) == 0 || slices.ContainsFunc(r.Contenders, func(pattern string) bool {
		matched, _ := path.Match(pattern, name) // A malformed pattern selects nothing.
		return matched
	})
}

// Duration is the length of a round: -time if given, a moment with -quick, and otherwise usual.
func (r *Run) Duration(usual time.Duration) time.Duration {
	switch {
	case r.RoundTime > 0:
		return r.RoundTime
	case r.Quick:
		return 5 * time.Millisecond
	}
	return usual
}

// Compare runs the selected contenders in turn, r.Rounds times, and records
// their samples in cell, whose name is like "size=128/writers=32".
func (r *Run) Compare(cell string, contenders ...Contender) error {
	for round := range r.Rounds {
		if err := r.CompareOnce(round, cell, contenders...); err != nil {
			return err
		}
	}
	return nil
}

// CompareOnce is one round of Compare, for a suite that interleaves cells too.
func (r *Run) CompareOnce(round int, cell string, contenders ...Contender) error {
	for i := range contenders {
		// Each round starts one further on, so that nobody is always first.
		c := contenders[(i+round)%len(contenders)]
		if !r.Selected(c.Name) {
			continue
		}
		if err := context.Cause(r.ctx); err != nil {
			return err
		}
		sample, err := c.Round()
		if err != nil {
			return fmt.Errorf("%s in %s: %w", c.Name, cell, err)
		}
		r.Record(cell, c.Name, sample)
	}
	return nil
}

// Record adds a sample, and prints it as a line for benchstat.
func (r *Run) Record(cell, contender string, sample Sample) {
	res := r.find(cell, contender)
	if res == nil {
		res = &result{cell, contender, map[string][]float64{}}
		r.results = append(r.results, res)
	}
	for unit, value := range sample {
		res.values[unit] = append(res.values[unit], value)
	}
	line := benchstatLine(r.suite.Name, cell, contender, sample)
	r.lines.WriteString(line)
	_, _ = io.WriteString(r.live, line) // Only progress: -out has the checked copy.
}

func (r *Run) find(cell, contender string) *result {
	for _, res := range r.results {
		if res.cell == cell && res.contender == contender {
			return res
		}
	}
	return nil
}

// Median is the median of a contender's samples, or NaN if there are none.
func (r *Run) Median(cell, contender, unit string) float64 {
	res := r.find(cell, contender)
	if res == nil || len(res.values[unit]) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(res.values[unit]))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// Highest is the highest of a contender's samples, or NaN if there are none.
func (r *Run) Highest(cell, contender, unit string) float64 {
	res := r.find(cell, contender)
	if res == nil || len(res.values[unit]) == 0 {
		return math.NaN()
	}
	return slices.Max(res.values[unit])
}

// Ratio is a's median over b's, or NaN if either did not run.
func (r *Run) Ratio(cell, a, b, unit string) float64 {
	return r.Median(cell, a, unit) / r.Median(cell, b, unit)
}

// finding is a line of the report's summary.
type finding struct {
	name  string
	value float64
}

// Report adds a figure or a ratio to the summary. NaN, from a contender that did not run, is left out.
func (r *Run) Report(name string, value float64) {
	if !math.IsNaN(value) {
		r.summary = append(r.summary, finding{name, value})
	}
}

// SelectedWith reports whether any of names is selected, and if so selects their baseline too.
func (r *Run) SelectedWith(baseline string, names ...string) bool {
	if !slices.ContainsFunc(names, r.Selected) {
		return false
	}
	if !r.Selected(baseline) {
		r.Contenders = append(slices.Clip(r.Contenders), baseline)
	}
	return true
}
