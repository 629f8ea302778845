package writer

import (
	"math/bits"
	"time"
)

const (
	// sampleEvery is how many inline commits go by for each that is timed: reading the clock
	// twice would add a third to one.
	sampleEvery = 64

	latencyBuckets = 28
	groupBuckets   = 12

	// LatencyUnit is the bound of the first latency bucket. Each bound is twice the one before.
	LatencyUnit = 128 * time.Nanosecond
)

// Counts describes the commits made so far.
type Counts struct {
	Appends, Records, Bytes, Commits uint64
	Inline                           uint64               // of the Commits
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

func (c *Counts) merge(other *Counts) {
	c.Appends += other.Appends
	c.Records += other.Records
	c.Bytes += other.Bytes
	c.Commits += other.Commits
	c.Latency.Sum += other.Latency.Sum
	for i, n := range other.Groups {
		c.Groups[i] += n
	}
	for i, n := range other.Latency.Buckets {
		c.Latency.Buckets[i] += n
	}
}

// Counts returns the counts, and the bytes of the live and queued records. It never waits for I/O.
func (q *queue) Counts() (counts Counts, liveBytes int64) {
	q.mu.Lock()
	counts, liveBytes = q.inline.counts, max(0, int64(q.next().Logical-q.floor()))
	q.mu.Unlock()
	counts.Inline = counts.Commits
	q.groups.mu.Lock()
	defer q.groups.mu.Unlock()
	counts.merge(&q.groups.counts)
	return counts, liveBytes
}
