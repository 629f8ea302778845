//go:build linux

package driver

import (
	"fmt"

	"github.com/pmemkit/pmem/bench/internal/harness"
)

// The units of a round's sample.
const (
	Rate    = "appends/s"
	P50     = "p50-ns"
	P99     = "p99-ns"
	P9999   = "p99.99-ns"
	Longest = "max-ns"
	Allocs  = "allocs/op"
)

// Cell is one combination of what the append suites vary.
type Cell struct {
	Growing       bool
	Size, Writers int
}

// LogKind names a log that grows or is trimmed.
func LogKind(growing bool) string {
	if growing {
		return "growing"
	}
	return "trimmed"
}

func (c Cell) String() string {
	return fmt.Sprintf("log=%s/size=%d/writers=%d", LogKind(c.Growing), c.Size, c.Writers)
}

// TrimmedCell names a cell of a trimmed log.
func TrimmedCell(size, writers int) string {
	return Cell{Growing: false, Size: size, Writers: writers}.String()
}

// SizeLabel writes a record size for a reader.
func SizeLabel(size int) string {
	if size%1024 == 0 {
		return fmt.Sprint(size/1024, " KiB")
	}
	return fmt.Sprint(size, " B")
}

// ReportStalls adds a contender's slowest appends to the summary, if all were timed.
func ReportStalls(r *harness.Run, label, cell, contender string) {
	r.Report(label+": p99.99, µs", r.Median(cell, contender, P9999)/1e3)
	r.Report(label+": longest append of a round, ms", r.Median(cell, contender, Longest)/1e6)
	r.Report(label+": longest append of all rounds, ms", r.Highest(cell, contender, Longest)/1e6)
}
