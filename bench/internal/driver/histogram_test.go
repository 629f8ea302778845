//go:build linux

package driver

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestHistogramIsWithinAPercentAndKeepsTheOneStall(t *testing.T) {
	var all, stalled Histogram
	for latency := range time.Duration(100_000) {
		all.Add(latency)
	}
	stalled.Add(time.Hour + 1)
	all.merge(&stalled)

	sample := all.Sample()
	assert.Equal(t, 100.0, all.quantile(0.001))
	assert.InEpsilon(t, 50_000, sample[P50], 0.01)
	assert.InEpsilon(t, 99_000, sample[P99], 0.01)
	assert.InEpsilon(t, 99_990, sample[P9999], 0.01)
	assert.Equal(t, float64(time.Hour+1), sample[Longest])
}
