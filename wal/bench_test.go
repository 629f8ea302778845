package wal_test

import (
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// Each benchmark alternates between its two sides, so that both meet the same noise.

const benchRecordSize = 1 << 10

func median(samples []float64) float64 {
	slices.Sort(samples)
	return samples[len(samples)/2]
}

// BenchmarkForcedPmemAgainstFdatasync compares one writer's 1 KiB appends on the
// same tmpfs. Forced pmem is DRAM: it shows the software's cost, not a device's.
func BenchmarkForcedPmemAgainstFdatasync(b *testing.B) {
	if os.Getenv(forceVar) != "1" {
		b.Skip("needs " + forceVar + "=1")
	}
	var drain, fdatasync []float64
	for b.Loop() {
		drain = append(drain, timeWarmAppends(b, walfile.PmemDrain)...)
		fdatasync = append(fdatasync, timeWarmAppends(b, walfile.Fdatasync)...)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(drain), "pmem-ns/append")
	b.ReportMetric(median(fdatasync), "fdatasync-ns/append")
	b.ReportMetric(median(fdatasync)/median(drain), "times-faster")
}

// timeWarmAppends returns the nanoseconds an append in each of many short runs.
// Few runs change segments, so the median is the cost within a prepared one.
func timeWarmAppends(b *testing.B, method walfile.Method) (samples []float64) {
	const (
		segmentSize   = 8 << 20
		runLength     = 128
		runsInSegment = segmentSize / benchRecordSize / runLength
	)
	dir := testenv.MemDir(b)
	log := openLog(b, dir, wal.Options{Method: method, SegmentSize: segmentSize})
	record := pattern("payload", benchRecordSize)
	for run := range 2 * runsInSegment {
		if run == runsInSegment {
			// The small first segments are behind. Let the next be prepared.
			samples = samples[:0]
			time.Sleep(20 * time.Millisecond)
		}
		start := time.Now()
		for range runLength {
			if _, err := log.Append(record); err != nil {
				b.Fatal(err)
			}
		}
		samples = append(samples, float64(time.Since(start))/runLength)
	}
	require.NoError(b, log.Close())
	require.NoError(b, os.RemoveAll(dir))
	return samples
}

// BenchmarkManyWritersAgainstOne compares the rates of 32 writers and of one, with
// 1 KiB records and default options, on the disk that holds TMPDIR.
func BenchmarkManyWritersAgainstOne(b *testing.B) {
	const writers = 32
	if os.Getenv(forceVar) == "1" {
		b.Skip("measures a disk, so needs " + forceVar + " unset")
	}
	log := openLog(b, b.TempDir(), wal.Options{})
	for range 64 { // past the small first segments
		appendAll(b, log, [][]byte{make([]byte, 1<<20)})
	}
	var one, many, groups []float64
	for b.Loop() {
		one = append(one, appendRate(b, log, 1))
		before := log.Stats()
		many = append(many, appendRate(b, log, writers))
		after := log.Stats()
		groups = append(groups, float64(after.Appends-before.Appends)/float64(after.Commits-before.Commits))
	}
	b.Log("method:", log.Stats().Method)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(one), "1-writer-appends/s")
	b.ReportMetric(median(many), "32-writer-appends/s")
	b.ReportMetric(median(groups), "appends/commit")
	b.ReportMetric(median(many)/median(one), "times-faster")
}

// appendRate returns how many appends a second the writers make together.
func appendRate(b *testing.B, log *wal.Log, writers int) float64 {
	const appendsEach = 200
	record := pattern("payload", benchRecordSize)
	var group sync.WaitGroup
	start := time.Now()
	for range writers {
		group.Go(func() {
			for range appendsEach {
				if _, err := log.Append(record); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	group.Wait()
	return float64(writers*appendsEach) / time.Since(start).Seconds()
}
