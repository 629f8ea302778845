package main

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/internal/sys/cacheline"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// assertJSONKeys guards names that scripts rely on, and returns the object's values.
func assertJSONKeys(t *testing.T, object []byte, keys string) map[string]json.RawMessage {
	t.Helper()
	var values map[string]json.RawMessage
	require.NoError(t, json.Unmarshal(object, &values))
	assert.ElementsMatch(t, strings.Fields(keys), slices.Collect(maps.Keys(values)))
	return values
}

func TestBenchFiguresAgree(t *testing.T) {
	dir := t.TempDir()
	output := []byte(succeed(t, "", "bench", dir, "--json", "--writers=8", "--size=1K", "--method=fsync", "--duration=50ms", "--segment-size=1M"))
	assertNoScratch(t, dir)
	assertJSONKeys(t, output, `dir writers size_bytes segment_size_bytes method medium power_safe elapsed_ns appends commits
		appends_per_second bytes_per_second appends_per_commit
		latency_p50_ns latency_p90_ns latency_p99_ns latency_p999_ns latency_max_ns`)
	var r benchReport
	require.NoError(t, json.Unmarshal(output, &r))
	assert.Equal(t, walfile.Fsync, r.Method)
	assert.Equal(t, r.Medium != pmem.MediumForced && !vfs.Volatile(dir), r.PowerSafe)
	assert.GreaterOrEqual(t, r.Appends, uint64(8))
	assert.GreaterOrEqual(t, r.Elapsed, 50*time.Millisecond)
	assert.InEpsilon(t, float64(r.Appends)/r.Elapsed.Seconds(), r.AppendRate, 1e-9)
	assert.InEpsilon(t, 1024*r.AppendRate, r.ByteRate, 1e-9)
	assert.InEpsilon(t, float64(r.Appends)/float64(r.Commits), r.AppendsPerCommit, 1e-9)
	assert.IsNonDecreasing(t, []time.Duration{r.Median, r.P90, r.P99, r.P999, r.Longest, r.Elapsed})
	assert.Positive(t, r.Longest)
}

func TestBenchWithAForcedBuffer(t *testing.T) {
	if !cacheline.Supported() {
		t.Skip("this architecture has no flush instruction")
	}
	if !testenv.WithForce(t, "1") {
		return
	}
	dir, bufferDir := testenv.MemDir(t), testenv.MemDir(t)
	output := succeed(t, "", "bench", dir, "--buffer", bufferDir, "--method=fdatasync", "--duration=10ms", "--segment-size=1M")
	assert.Contains(t, output, "method fdatasync behind a buffer with pmem_drain, medium forced, not power-safe")
	assertNoScratch(t, dir)
	assertNoScratch(t, bufferDir)
}

func TestBenchRefusals(t *testing.T) {
	if !testenv.WithForce(t, "0") {
		return
	}
	dir, buffer := t.TempDir(), filepath.Join(t.TempDir(), "buffer")
	require.NoError(t, os.WriteFile(buffer, nil, 0o600))
	for flag, want := range map[string]string{"--buffer=" + buffer: buffer, "--method=pmem_drain": "MAP_SYNC"} {
		got := pmemwal("", "bench", dir, flag)
		assert.Equal(t, exitFailed, got.status)
		assert.Contains(t, got.stderr, want)
		assertNoScratch(t, dir)
	}
}

func TestBenchTrims(t *testing.T) {
	const segment, limit = 64 << 10, 256 << 10
	for name, load := range map[string]struct {
		maxSize   int64
		trimEvery uint64
	}{"beside the writers": {0, 16}, "at the cap": {limit, 1 << 62}} {
		t.Run(name, func(t *testing.T) {
			log, err := wal.Open(testenv.MemDir(t), &wal.Options{SegmentSize: segment, MaxSize: load.maxSize})
			require.NoError(t, err)
			defer log.Close()
			l := benchLoad{log: log, record: make([]byte, 4000), duration: 20 * time.Millisecond, trimEvery: load.trimEvery, trimDue: make(chan struct{}, 1)}
			for log.Stats().Bytes < 20*limit {
				_, _, err := l.run(t.Context(), 4, new(progress))
				require.NoError(t, err)
			}
			assert.Greater(t, log.Stats().First, uint64(1))
		})
	}
}

func TestBenchBoundsItsDiskUse(t *testing.T) {
	const segment = 64 << 10
	dir := testenv.MemDir(t)
	var most atomic.Int64
	spyOnSegments(t, dir, func(bytes int64) { most.Store(max(most.Load(), bytes)) })
	var r benchReport
	for duration := 50 * time.Millisecond; r.Appends*4000 < 40*segment; duration *= 2 {
		output := succeed(t, "", "bench", dir, "--json", "--writers=4", "--size=4000", "--segment-size=64K", "--duration", duration.String())
		require.NoError(t, json.Unmarshal([]byte(output), &r))
	}
	assert.Greater(t, most.Load(), int64(segment))
	assert.LessOrEqual(t, most.Load(), int64(11*segment), "ten segments, and the log's small files")
}

// spyOnSegments reports the size of the scratch log in dir whenever it has made or reused a segment.
func spyOnSegments(t *testing.T, dir string, seen func(bytes int64)) {
	spyfs.Mount(t, dir).Before(func(c spyfs.Call) error {
		if c.Op != "syncdir" {
			return nil
		}
		var total int64
		entries, err := os.ReadDir(c.Path)
		for _, entry := range entries {
			if info, err := entry.Info(); err == nil { // it may have been renamed since
				total += info.Size()
			}
		}
		seen(total)
		return err
	})
}

func TestMeasuringFlagsHaveLimits(t *testing.T) {
	dir := t.TempDir()
	for line, want := range map[string]string{
		"bench --writers 0":             "from 1 to 1024",
		"bench --writers 1025":          "from 1 to 1024",
		"bench --writers many":          "from 1 to 1024",
		"bench --size 0":                "from 1 B to 16 MiB",
		"bench --size 17M":              "from 1 B to 16 MiB",
		"bench --writers 129 --size 1M": "--writers 129 times --size 1 MiB is more than 128 MiB",
		"bench --segment-size 2G":       "from 64 KiB to 1 GiB",
		"bench --method fast":           "fast",
		"bench --buffer=":               "needs a directory",
		"bench --duration 5":            "with a unit",
		"bench --duration 25h":          "from 10ms to 24h",
		"probe --duration 9ms":          "from 10ms to 24h",
		"probe --duration -1s":          "from 10ms to 24h",
	} {
		got := pmemwal("", append(strings.Fields(line), dir)...)
		assert.Equal(t, exitUsage, got.status, line)
		assert.Contains(t, got.stderr, want, line)
	}
	assertNoScratch(t, dir)
}

func TestFormatFigures(t *testing.T) {
	for d, want := range map[time.Duration]string{0: "0 ns", 999: "999 ns", 1234: "1.23 µs", 999_600: "1 ms", time.Minute: "60.00 s"} {
		assert.Equal(t, want, formatLatency(d))
	}
	for rate, want := range map[float64]string{0.0123: "0.0123", 99.99: "100", 999.9: "1,000", 123456789: "123,456,789"} {
		assert.Equal(t, want, formatRate(rate))
	}
}
