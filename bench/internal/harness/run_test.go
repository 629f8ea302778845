//go:build linux

package harness

import (
	"io"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRoundsInterleaveAndTheSummaryHasRatiosOfMedians(t *testing.T) {
	r := &Run{Config: Config{Rounds: 3, Contenders: []string{"[ab]"}}, ctx: t.Context(), suite: Suite{Name: "demo"}, live: io.Discard}
	var order string
	contender := func(name string, rates ...float64) Contender {
		return Contender{name, func() (Sample, error) {
			order += name
			rate := rates[0]
			rates = rates[1:]
			return Sample{"op/s": rate}, nil
		}}
	}
	require.NoError(t, r.Compare("n=1", contender("a", 900, 6, 1), contender("b", 2, 3, 4), contender("c")))
	require.Equal(t, "abbaab", order)
	require.Contains(t, r.lines.String(), "BenchmarkDemo/n=1/impl=a 1 900.0 op/s\n")

	r.Report("a over b", r.Ratio("n=1", "a", "b", "op/s"))
	r.Report("a over c", r.Ratio("n=1", "a", "c", "op/s"))
	r.Report("a at best", r.Highest("n=1", "a", "op/s"))
	require.Contains(t, r.markdown(), "| a over b | 2.000 |\n| a at best | 900.0 |\n")
}
