// Package latency finds the percentiles of any number of durations in fixed memory.
package latency

import (
	"math"
	"math/bits"
	"time"
)

// Each doubling of a duration is split into 1<<splitBits buckets.
const splitBits = 6

// Histogram counts durations, in 29 KiB. Its zero value is empty. It is not safe for
// concurrent use: give each goroutine its own, and Merge them.
type Histogram struct {
	buckets [(64 - splitBits) << splitBits]uint64
	count   uint64
	longest time.Duration
}

// Add counts one duration. A negative one counts as 0.
func (h *Histogram) Add(d time.Duration) {
	d = max(d, 0)
	shift := max(bits.Len64(uint64(d))-splitBits-1, 0)
	h.buckets[shift<<splitBits+int(d>>shift)]++
	h.count++
	h.longest = max(h.longest, d)
}

// Merge adds all that other has counted.
func (h *Histogram) Merge(other *Histogram) {
	for i := range h.buckets {
		h.buckets[i] += other.buckets[i]
	}
	h.count += other.count
	h.longest = max(h.longest, other.longest)
}

// Count returns how many durations were added.
func (h *Histogram) Count() uint64 { return h.count }

// Max returns the longest duration, exactly.
func (h *Histogram) Max() time.Duration { return h.longest }

// Quantile returns, to within 1%, the shortest duration that the fraction q of all
// do not exceed. It is 0 for an empty histogram.
func (h *Histogram) Quantile(q float64) time.Duration {
	rank := max(uint64(math.Ceil(q*float64(h.count))), 1)
	var seen uint64
	for i := range h.buckets {
		if seen += h.buckets[i]; seen >= rank {
			return min(middle(i), h.longest)
		}
	}
	return h.longest
}

func middle(bucket int) time.Duration {
	shift := max(bucket>>splitBits-1, 0)
	start, width := time.Duration(bucket-shift<<splitBits)<<shift, time.Duration(1)<<shift
	return start + width/2
}
