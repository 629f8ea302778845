// Package walmetrics exports a log's Stats to Prometheus, under names that begin with "pmemkit_wal_".
package walmetrics

import (
	"errors"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/pmemkit/pmem/wal"
)

// NewCollector returns a collector that calls stats once for each scrape. Pass a Log's Stats method, or a function that
// finds the current Log if the program reopens it.
//
// Every metric has the given labels. Logs that share a registry need the same label names, with different values.
// Registering fails if a label is invalid, or is one of the collector's own: "consumer" and "le".
//
// The label "consumer" holds a consumer's name, escaped as inside a Go string literal: invalid UTF-8, unprintable
// characters, quotes and backslashes are the only things that change.
func NewCollector(stats func() wal.Stats, labels prometheus.Labels) prometheus.Collector {
	describe := func(name, help string, variable ...string) *prometheus.Desc {
		return prometheus.NewDesc("pmemkit_wal_"+name, help, variable, labels)
	}
	c := &collector{
		stats: stats,
		oldest: describe("oldest_record_timestamp_seconds",
			"When the first record was appended. Absent while the log is empty."),
		latency: describe("commit_duration_seconds",
			"How long a commit's write and barrier took. On pmem one commit in 64 is timed."),
		groups: describe("commit_batches", "How many batches shared a commit."),
	}
	for _, m := range logMetrics {
		c.ofLog = append(c.ofLog, describe(m.name, m.help))
	}
	for _, m := range consumerMetrics {
		c.ofConsumer = append(c.ofConsumer, describe(m.name, m.help, "consumer"))
	}
	// The client checks this only for histograms of its own.
	if _, taken := labels["le"]; taken {
		c.latency = prometheus.NewInvalidDesc(errors.New(`walmetrics: the label "le" is reserved for buckets`))
	}
	if stats == nil {
		c.latency = prometheus.NewInvalidDesc(errors.New("walmetrics: the function stats is nil"))
	}
	return c
}

type collector struct {
	stats                   func() wal.Stats
	ofLog, ofConsumer       []*prometheus.Desc // in the order of logMetrics and consumerMetrics
	oldest, latency, groups *prometheus.Desc
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, descs := range [][]*prometheus.Desc{c.ofLog, c.ofConsumer, {c.oldest, c.latency, c.groups}} {
		for _, desc := range descs {
			out <- desc
		}
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	s := c.stats()
	for i, m := range logMetrics {
		out <- prometheus.MustNewConstMetric(c.ofLog[i], m.kind, m.value(&s))
	}
	for _, consumer := range s.Consumers {
		name := escape(consumer.Name)
		for i, m := range consumerMetrics {
			out <- prometheus.MustNewConstMetric(c.ofConsumer[i], m.kind, m.value(&consumer), name)
		}
	}
	if !s.Oldest.IsZero() {
		out <- prometheus.MustNewConstMetric(c.oldest, gauge, float64(s.Oldest.UnixMilli())/1e3)
	}
	count, buckets := cumulate(s.CommitLatency, 1e9)
	out <- prometheus.MustNewConstHistogram(c.latency, count, s.CommitLatencySum.Seconds(), buckets)
	count, buckets = cumulate(s.GroupSizes, 1)
	out <- prometheus.MustNewConstHistogram(c.groups, count, float64(s.Appends), buckets)
}

// escape makes a name valid UTF-8. It can be undone, so two names never collide.
func escape(name string) string {
	quoted := strconv.Quote(name)
	return quoted[1 : len(quoted)-1]
}
