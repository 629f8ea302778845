//go:build linux

package driver

import (
	"crypto/rand"
	"errors"
	mathrand "math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/internal/latency"
)

const (
	// PmemStride is how many appends on pmem go to one that is timed, since the
	// clock costs a good part of an append. It is prime, so as not to fall in
	// step with anything that a contender does periodically.
	PmemStride = 127
	// GrowthLimit bounds a growing log: a round ends when it has added this
	// much, and a log that holds this much is replaced before its next round.
	GrowthLimit = 256 << 20
)

// Load is one round's work.
type Load struct {
	Size, Writers int
	Time          time.Duration
	// Pause is the mean of the random time that a writer waits before each append. It needs TimeAll.
	Pause time.Duration
	// TimeAll times every append on pmem too.
	TimeAll bool
}

// Meter drives a store, round after round.
type Meter struct {
	Store Store
	Setup Setup
	// Written estimates the bytes in the log since it was opened, and carries
	// the distance to the next trim from one round to the next.
	Written   atomic.Int64
	trimming  sync.Mutex
	latencies []latency.Histogram
}

// maxStrideBytes bounds what a writer appends before it is counted, or trims would come in bursts.
const maxStrideBytes = 1 << 20

func (m *Meter) stride(load Load) int {
	if m.Setup.Pmem && !load.TimeAll {
		return min(PmemStride, maxStrideBytes/load.Size|1)
	}
	return 1
}

// Round runs load, and returns its figures.
func (m *Meter) Round(load Load) (harness.Sample, error) {
	if len(m.latencies) < load.Writers {
		m.latencies = make([]latency.Histogram, load.Writers)
	}
	clear(m.latencies)
	var start time.Time
	var writers sync.WaitGroup
	gate := make(chan struct{})
	failures := make([]error, load.Writers)
	limit := m.Written.Load() + GrowthLimit
	for i := range load.Writers {
		record := make([]byte, load.Size)
		_, _ = rand.Read(record) // It never fails.
		writers.Go(func() {
			<-gate
			failures[i] = m.write(record, start, load, limit, &m.latencies[i])
		})
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	cpu := harness.CPUTime()
	start = time.Now()
	close(gate)
	writers.Wait()
	elapsed := time.Since(start)
	cpu = harness.CPUTime() - cpu
	runtime.ReadMemStats(&after)
	if err := errors.Join(failures...); err != nil {
		return nil, err
	}

	timed := &m.latencies[0]
	for i := 1; i < load.Writers; i++ {
		timed.Merge(&m.latencies[i])
	}
	sample := Percentiles(timed)
	if m.stride(load) > 1 { // The rare stalls are most likely among the appends that were not timed.
		delete(sample, P9999)
		delete(sample, Longest)
	}
	appends := float64(timed.Count()) * float64(m.stride(load))
	sample[Rate] = appends / elapsed.Seconds()
	sample["cpu-ns/op"] = float64(cpu) / appends
	sample[Allocs] = float64(after.Mallocs-before.Mallocs) / appends
	return sample, nil
}

// write is one writer's loop. It adds a latency for each stride of appends.
func (m *Meter) write(record []byte, start time.Time, load Load, limit int64, latencies *latency.Histogram) error {
	stride, trimBytes := m.stride(load), int64(m.Setup.TrimBytes())
	// No contender takes more room than a 32-byte header and padding to a cache line.
	step := int64(stride * ((len(record) + 32 + 63) &^ 63))
	trimmer, trims := m.Store.(Trimmer)
	trims = trims && !m.Setup.Growing
	for {
		if load.Pause > 0 {
			time.Sleep(time.Duration(mathrand.ExpFloat64() * float64(load.Pause)))
		}
		if stride > 1 {
			if err := m.Store.Append(record, stride-1); err != nil {
				return err
			}
		}
		began := time.Since(start)
		if err := m.Store.Append(record, 1); err != nil {
			return err
		}
		ended := time.Since(start)
		latencies.Add(ended - began)

		written := m.Written.Add(step)
		if trims && written%trimBytes < step {
			m.trimming.Lock()
			err := trimmer.Trim()
			m.trimming.Unlock()
			if err != nil {
				return err
			}
		}
		if ended >= load.Time || m.Setup.Growing && written >= limit {
			return nil
		}
	}
}

// Percentiles has those of the latencies to within 1%, and the longest exactly, in nanoseconds.
func Percentiles(latencies *latency.Histogram) harness.Sample {
	return harness.Sample{
		P50:     float64(latencies.Quantile(0.5)),
		P99:     float64(latencies.Quantile(0.99)),
		P9999:   float64(latencies.Quantile(0.9999)),
		Longest: float64(latencies.Max()),
	}
}
