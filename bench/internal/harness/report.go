//go:build linux

package harness

import (
	"fmt"
	"maps"
	"math"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// machine returns benchstat's configuration lines.
func machine() string {
	lines := fmt.Sprintf("goos: %s\ngoarch: %s\ngo: %s\ncores: %d\n", runtime.GOOS, runtime.GOARCH, runtime.Version(), runtime.GOMAXPROCS(0))
	info, _ := os.ReadFile("/proc/cpuinfo") // Without it the CPU goes unnamed.
	for line := range strings.Lines(string(info)) {
		if key, model, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == "model name" {
			return lines + "cpu:" + model
		}
	}
	return lines
}

func benchstatLine(suite, cell, contender string, sample Sample) string {
	line := fmt.Sprintf("Benchmark%s/%s/impl=%s", strings.ToUpper(suite[:1])+suite[1:], cell, contender)
	line = strings.ReplaceAll(line, " ", "_") + " 1"
	for _, unit := range slices.Sorted(maps.Keys(sample)) {
		line += " " + Figure(sample[unit]) + " " + unit
	}
	return line + "\n"
}

// Figure formats a value with four significant digits or more, and no exponent.
func Figure(value float64) string {
	if math.IsNaN(value) {
		return ""
	}
	decimals := 0
	if size := math.Abs(value); size > 0 && size < 1000 {
		decimals = 3 - int(math.Floor(math.Log10(size)))
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}

func (r *Run) markdown() string {
	if len(r.results) == 0 && len(r.summary) == 0 {
		return ""
	}
	text := fmt.Sprintf("## %s\n\n%s Medians of %d rounds.\n\n", r.suite.Name, r.suite.Doc, r.Rounds)
	if r.Quick {
		text += "This was a quick run: its figures mean nothing.\n\n"
	}
	var cells []string
	for _, res := range r.results {
		if !slices.Contains(cells, res.cell) {
			cells = append(cells, res.cell)
			text += r.cellTable(res.cell)
		}
	}
	return text + r.summaryTable()
}

func (r *Run) cellTable(cell string) string {
	var contenders []string
	seen := map[string][]float64{}
	for _, res := range r.results {
		if res.cell == cell {
			contenders = append(contenders, res.contender)
			maps.Copy(seen, res.values)
		}
	}
	units := slices.Sorted(maps.Keys(seen))
	text := row(append([]string{cell}, units...)...) + "|---|" + strings.Repeat("--:|", len(units)) + "\n"
	for _, contender := range contenders {
		columns := []string{contender}
		for _, unit := range units {
			columns = append(columns, Figure(r.Median(cell, contender, unit)))
		}
		text += row(columns...)
	}
	return text + "\n"
}

func (r *Run) summaryTable() string {
	if len(r.summary) == 0 {
		return ""
	}
	text := row(r.suite.Name+" summary", "figure") + "|---|--:|\n"
	for _, f := range r.summary {
		text += row(f.name, Figure(f.value))
	}
	return text + "\n"
}

func row(columns ...string) string { return "| " + strings.Join(columns, " | ") + " |\n" }
