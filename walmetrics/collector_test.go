package walmetrics_test

import (
	"math"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walmetrics"
)

// scrape requires that the linter accepts the collectors' output, and returns its samples without their prefix.
func scrape(t *testing.T, collectors ...prometheus.Collector) (samples []string) {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(collectors...)
	response := httptest.NewRecorder()
	handler := promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	text := response.Body.String()
	require.Equal(t, http.StatusOK, response.Code, text)
	problems, err := promlint.New(strings.NewReader(text)).Lint()
	require.NoError(t, err)
	require.Empty(t, problems)
	for line := range strings.Lines(text) {
		if !strings.HasPrefix(line, "#") {
			require.True(t, strings.HasPrefix(line, "pmemkit_wal_"), line)
			samples = append(samples, strings.TrimSpace(strings.TrimPrefix(line, "pmemkit_wal_")))
		}
	}
	return samples
}

func openLog(t *testing.T) *wal.Log {
	log, err := wal.Open(t.TempDir(), nil)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, log.Close()) })
	return log
}

func TestEachFigureHasItsMetric(t *testing.T) {
	stats := wal.Stats{
		Failure: "broken", RolledBack: true, First: 2, Next: 3, Oldest: time.UnixMilli(4500),
		LiveBytes: 5, DiskBytes: 6, ReservedBytes: 7, Appends: 40, Records: 41, Bytes: 42, Commits: 9, Syncs: 10,
		Dropped:    11,
		Buffer:     wal.BufferStats{Capacity: 12, Fill: 13, LagRecords: 14, Lag: 15 * time.Millisecond},
		Consumers:  []wal.ConsumerStats{{Name: "mail", Next: 16, Pending: 17, Lost: 18}},
		GroupSizes: []wal.Bucket[int]{{Max: 1, Count: 2}, {Max: 2, Count: 3}, {Max: math.MaxInt, Count: 4}},
		CommitLatency: []wal.Bucket[time.Duration]{
			{Max: 128, Count: 1}, {Max: time.Second, Count: 2}, {Max: math.MaxInt64, Count: 1},
		},
		CommitLatencySum: 2500 * time.Millisecond,
	}
	assert.ElementsMatch(t, []string{
		"failed 1", "power_safe 0", "rolled_back 1", "first_index 2", "next_index 3",
		"oldest_record_timestamp_seconds 4.5", "live_bytes 5", "disk_bytes 6", "reserved_bytes 7",
		"appends_total 40", "appended_records_total 41", "appended_bytes_total 42", "commits_total 9",
		"syncs_total 10", "dropped_records_total 11",
		"buffer_capacity_bytes 12", "buffer_fill_bytes 13", "buffer_lag_records 14", "buffer_lag_seconds 0.015",
		`consumer_next_index{consumer="mail"} 16`, `consumer_pending_records{consumer="mail"} 17`,
		`consumer_lost_records_total{consumer="mail"} 18`,
		`commit_batches_bucket{le="1"} 2`, `commit_batches_bucket{le="2"} 5`, `commit_batches_bucket{le="+Inf"} 9`,
		"commit_batches_sum 40", "commit_batches_count 9",
		`commit_duration_seconds_bucket{le="1.28e-07"} 1`, `commit_duration_seconds_bucket{le="1"} 3`,
		`commit_duration_seconds_bucket{le="+Inf"} 4`,
		"commit_duration_seconds_sum 2.5", "commit_duration_seconds_count 4",
	}, scrape(t, walmetrics.NewCollector(func() wal.Stats { return stats }, nil)))
}

func TestLogsShareARegistry(t *testing.T) {
	busy, empty := openLog(t), openLog(t)
	_, err := busy.Append([]byte("a"), []byte("b"))
	require.NoError(t, err)
	samples := scrape(t,
		walmetrics.NewCollector(busy.Stats, prometheus.Labels{"log": "busy"}),
		walmetrics.NewCollector(empty.Stats, prometheus.Labels{"log": "empty"}))
	assert.Subset(t, samples, []string{
		`appended_records_total{log="busy"} 2`, `appended_records_total{log="empty"} 0`,
		`commit_batches_bucket{log="busy",le="1"} 1`,
	})
	text := strings.Join(samples, "\n")
	assert.Contains(t, text, `oldest_record_timestamp_seconds{log="busy"}`)
	assert.NotContains(t, text, `oldest_record_timestamp_seconds{log="empty"}`)
}

func TestConsumersKeepDistinctNames(t *testing.T) {
	log := openLog(t)
	var want []string
	for name, label := range map[string]string{
		"café au lait": "café au lait", "\xff": `\xff`, "\xfe": `\xfe`, `\xff`: `\\xff`, "\ufffd": "\ufffd",
		"a\"} 1\n": `a\"} 1\n`, "\x00\x1b": `\x00\x1b`,
	} {
		_, err := log.Consumer(name)
		require.NoError(t, err)
		want = append(want, "consumer_next_index{consumer="+strconv.Quote(label)+"} 1")
	}
	assert.Subset(t, scrape(t, walmetrics.NewCollector(log.Stats, nil)), want)
}

func TestBadArgumentsFailToRegister(t *testing.T) {
	stats := func() wal.Stats { return wal.Stats{} }
	for cause, collector := range map[string]prometheus.Collector{
		"duplicate label": walmetrics.NewCollector(stats, prometheus.Labels{"consumer": "a"}),
		"reserved":        walmetrics.NewCollector(stats, prometheus.Labels{"le": "a"}),
		"not valid UTF-8": walmetrics.NewCollector(stats, prometheus.Labels{"log": "\xff"}),
		"stats is nil":    walmetrics.NewCollector(nil, nil),
	} {
		assert.ErrorContains(t, prometheus.NewRegistry().Register(collector), cause)
	}
}
