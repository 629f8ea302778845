//go:build linux

package driver

import (
	"math/bits"
	"time"

	"github.com/pmemkit/pmem/bench/internal/harness"
)

// precision is the bits of a latency that a Histogram keeps after the first, so it is within 1%.
const precision = 7

// Histogram counts latencies without allocating, so that timing every append starts no collection.
type Histogram struct {
	counts  [(64 - precision) << precision]uint32
	total   int64
	longest time.Duration
}

// Add counts a latency.
func (h *Histogram) Add(latency time.Duration) {
	shift := max(bits.Len64(uint64(latency))-precision-1, 0)
	h.counts[shift<<precision+int(latency>>shift)]++
	h.total++
	h.longest = max(h.longest, latency)
}

func (h *Histogram) merge(other *Histogram) {
	for i, count := range &other.counts {
		h.counts[i] += count
	}
	h.total += other.total
	h.longest = max(h.longest, other.longest)
}

// quantile is the latency, in nanoseconds, that comes after that share of them.
func (h *Histogram) quantile(share float64) float64 {
	before := int64(share * float64(h.total))
	for i, count := range &h.counts {
		if before -= int64(count); before < 0 {
			shift := max(i>>precision-1, 0)
			return float64(int64(i-shift<<precision) << shift)
		}
	}
	return float64(h.longest)
}

// Sample has the percentiles, and the longest latency exactly.
func (h *Histogram) Sample() harness.Sample {
	return harness.Sample{P50: h.quantile(0.5), P99: h.quantile(0.99), P9999: h.quantile(0.9999), Longest: float64(h.longest)}
}
