//go:build linux

package driver

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pmemkit/pmem/internal/latency"
)

func TestHistogramIsWithinAPercentAndKeepsTheOneStall(t *testing.T) {
	var all, stalled latency.Histogram
	for took := range time.Duration(100_000) {
		all.Add(took)
	}
	stalled.Add(time.Hour + 1)
	all.Merge(&stalled)

	sample := Percentiles(&all)
	assert.Equal(t, time.Duration(100), all.Quantile(0.001))
	assert.InEpsilon(t, 50_000, sample[P50], 0.01)
	assert.InEpsilon(t, 99_000, sample[P99], 0.01)
	assert.InEpsilon(t, 99_990, sample[P9999], 0.01)
	assert.Equal(t, float64(time.Hour+1), sample[Longest])
}
