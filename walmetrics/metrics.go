package walmetrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/pmemkit/pmem/wal"
)

const (
	gauge   = prometheus.GaugeValue
	counter = prometheus.CounterValue
)

type metric[T wal.Stats | wal.ConsumerStats] struct {
	name  string
	kind  prometheus.ValueType
	help  string
	value func(*T) float64
}

var logMetrics = []metric[wal.Stats]{
	{"failed", gauge, "1 if an error has ended the log's changes.",
		func(s *wal.Stats) float64 { return oneIf(s.Failure != "") }},
	{"power_safe", gauge, "0 on storage that is known to lose records with the power.",
		func(s *wal.Stats) float64 { return oneIf(s.PowerSafe) }},
	{"rolled_back", gauge, "1 if the log may lack records that it once acknowledged.",
		func(s *wal.Stats) float64 { return oneIf(s.RolledBack) }},
	{"first_index", gauge, "The log's first index.",
		func(s *wal.Stats) float64 { return float64(s.First) }},
	{"next_index", gauge, "The index after the last durable record.",
		func(s *wal.Stats) float64 { return float64(s.Next) }},
	{"live_bytes", gauge, "The size of the records, with their headers.",
		func(s *wal.Stats) float64 { return float64(s.LiveBytes) }},
	{"disk_bytes", gauge, "The size of the segments, with those that wait to be used.",
		func(s *wal.Stats) float64 { return float64(s.DiskBytes) }},
	{"reserved_bytes", gauge, "The disk space that is set aside beside the segments.",
		func(s *wal.Stats) float64 { return float64(s.ReservedBytes) }},
	{"appends_total", counter, "Batches committed.",
		func(s *wal.Stats) float64 { return float64(s.Appends) }},
	{"appended_records_total", counter, "Records committed.",
		func(s *wal.Stats) float64 { return float64(s.Records) }},
	{"appended_bytes_total", counter, "The size of the records committed, with their headers.",
		func(s *wal.Stats) float64 { return float64(s.Bytes) }},
	{"commits_total", counter, "Barriers that batches have shared.",
		func(s *wal.Stats) float64 { return float64(s.Commits) }},
	{"syncs_total", counter, "Barriers of every kind.",
		func(s *wal.Stats) float64 { return float64(s.Syncs) }},
	{"dropped_records_total", counter, "Records dropped by DropOldest and MaxAge.",
		func(s *wal.Stats) float64 { return float64(s.Dropped) }},
	{"buffer_capacity_bytes", gauge, "The size of the non-volatile buffer, or 0 without one.",
		func(s *wal.Stats) float64 { return float64(s.Buffer.Capacity) }},
	{"buffer_fill_bytes", gauge, "The size of what is in the buffer and not yet in a segment.",
		func(s *wal.Stats) float64 { return float64(s.Buffer.Fill) }},
	{"buffer_lag_records", gauge, "Records that are in the buffer and not yet in a segment.",
		func(s *wal.Stats) float64 { return float64(s.Buffer.LagRecords) }},
	{"buffer_lag_seconds", gauge, "About how long the oldest of those records has waited.",
		func(s *wal.Stats) float64 { return s.Buffer.Lag.Seconds() }},
}

var consumerMetrics = []metric[wal.ConsumerStats]{
	{"consumer_next_index", gauge, "The first index that the consumer has not acknowledged.",
		func(c *wal.ConsumerStats) float64 { return float64(c.Next) }},
	{"consumer_pending_records", gauge, "Records that the consumer has not acknowledged.",
		func(c *wal.ConsumerStats) float64 { return float64(c.Pending) }},
	{"consumer_lost_records_total", counter, "Indexes that were dropped, or were a gap, before they were acknowledged.",
		func(c *wal.ConsumerStats) float64 { return float64(c.Lost) }},
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

// cumulate gives a histogram Prometheus's form, with its bounds divided by perUnit. The last bucket becomes +Inf, which
// the count stands for.
func cumulate[T int | time.Duration](buckets []wal.Bucket[T], perUnit float64) (count uint64, upTo map[float64]uint64) {
	upTo = make(map[float64]uint64, len(buckets))
	for i, bucket := range buckets {
		count += bucket.Count
		if i < len(buckets)-1 {
			upTo[float64(bucket.Max)/perUnit] = count
		}
	}
	return count, upTo
}
