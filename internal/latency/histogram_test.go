package latency

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestMergedQuantilesMatchSorting(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		values := rapid.SliceOfN(rapid.Int64Min(0), 1, 300).Draw(t, "values")
		var halves [2]Histogram
		for i, value := range values {
			halves[i%2].Add(time.Duration(value))
		}
		h := &halves[0]
		h.Merge(&halves[1])

		slices.Sort(values)
		require.EqualValues(t, len(values), h.Count())
		require.EqualValues(t, values[len(values)-1], h.Max())
		for _, percent := range []int{25, 50, 75, 100} {
			want := float64(values[(len(values)*percent+99)/100-1])
			require.InDelta(t, want, float64(h.Quantile(float64(percent)/100)), want/100, "p%d", percent)
		}
	})
}

func TestExtremes(t *testing.T) {
	var h Histogram
	assert.Zero(t, h.Quantile(0.5))
	h.Add(-time.Second)
	h.Add(math.MaxInt64)
	assert.Zero(t, h.Quantile(0))
	assert.Zero(t, h.Quantile(0.5))
	assert.InEpsilon(t, float64(math.MaxInt64), float64(h.Quantile(0.99)), 0.01)
}
