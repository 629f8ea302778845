package writer

import (
	"math/bits"
	"time"
)

const (
	// SampleEvery is how many ungrouped commits go by for each that is timed: reading the clock
	// twice would add a third to one.
	SampleEvery = 64

	latencyBuckets = 28
	groupBuckets   = 12

	// LatencyUnit is the bound of the first latency bucket. Each bound is twice the one before.
	LatencyUnit = 128 * time.Nanosecond
)

// Counts describes the commits made so far.
type Counts struct {
	Appends, Records, Bytes, Commits uint64
	Ungrouped                        uint64               // of the Commits
	Groups                           [groupBuckets]uint64 // commits by their batches: up to 1, 2, 4 and so on
	Latency                          Latency
}

// Latency is a histogram of commit times.
type Latency struct {
	Buckets [latencyBuckets]uint64
	Sum     time.Duration
}

func (l *Latency) observe(d time.Duration) {
	l.Buckets[min(bits.Len64(uint64(max(d-1, 0)/LatencyUnit)), latencyBuckets-1)]++
	l.Sum += d
}

func (c *Counts) add(batches, records int, bytes int64) {
	c.Appends += uint64(batches)
	c.Records += uint64(records)
	c.Bytes += uint64(bytes)
	c.Commits++
	c.Groups[min(bits.Len(uint(batches-1)), groupBuckets-1)]++
}

// Counts returns the counts, and the bytes of the live and queued records. It never waits for I/O.
func (q *Queue) Counts() (counts Counts, liveBytes int64) {
	q.seize()
	counts, liveBytes = q.counts, max(0, int64(q.next().Logical-q.floor()))
	q.mu.Unlock()
	counts.Ungrouped = counts.Commits

	q.groups.mu.Lock()
	defer q.groups.mu.Unlock()
	grouped := &q.groups.counts
	counts.Appends += grouped.Appends
	counts.Records += grouped.Records
	counts.Bytes += grouped.Bytes
	counts.Commits += grouped.Commits
	counts.Latency.Sum += grouped.Latency.Sum
	for i, n := range grouped.Groups {
		counts.Groups[i] += n
	}
	for i, n := range grouped.Latency.Buckets {
		counts.Latency.Buckets[i] += n
	}
	return counts, liveBytes
}
