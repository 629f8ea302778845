//go:build linux

package driver

import (
	"crypto/rand"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pmemkit/pmem/bench/internal/harness"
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
}

// Meter drives a store, round after round.
type Meter struct {
	Store Store
	Setup Setup
	// Written estimates the bytes in the log since it was opened, and carries
	// the distance to the next trim from one round to the next.
	Written   atomic.Int64
	trimming  sync.Mutex
	latencies [][]time.Duration
}

func (m *Meter) stride() int {
	if m.Setup.Pmem {
		return PmemStride
	}
	return 1
}

// Round runs load, and returns its figures.
func (m *Meter) Round(load Load) (harness.Sample, error) {
	for len(m.latencies) < load.Writers {
		m.latencies = append(m.latencies, make([]time.Duration, 0, 1024+(1<<16)/(len(m.latencies)+1)))
	}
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
			m.latencies[i], failures[i] = m.write(record, start, load.Time, limit, m.latencies[i][:0])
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

	timed := slices.Concat(m.latencies[:load.Writers]...)
	slices.Sort(timed)
	appends := float64(len(timed) * m.stride())
	return harness.Sample{
		Rate:        appends / elapsed.Seconds(),
		"p50-ns":    float64(timed[len(timed)/2]),
		P99:         float64(timed[len(timed)*99/100]),
		"max-ns":    float64(timed[len(timed)-1]),
		"cpu-ns/op": float64(cpu) / appends,
		Allocs:      float64(after.Mallocs-before.Mallocs) / appends,
	}, nil
}

// write is one writer's loop. It adds a latency for each stride of appends.
func (m *Meter) write(record []byte, start time.Time, length time.Duration, limit int64, latencies []time.Duration) ([]time.Duration, error) {
	stride, trimBytes := m.stride(), int64(m.Setup.TrimBytes())
	// No contender takes more room than a 32-byte header and padding to a cache line.
	step := int64(stride * ((len(record) + 32 + 63) &^ 63))
	trimmer, trims := m.Store.(Trimmer)
	trims = trims && !m.Setup.Growing
	for {
		if stride > 1 {
			if err := m.Store.Append(record, stride-1); err != nil {
				return nil, err
			}
		}
		began := time.Since(start)
		if err := m.Store.Append(record, 1); err != nil {
			return nil, err
		}
		ended := time.Since(start)
		latencies = append(latencies, ended-began)

		written := m.Written.Add(step)
		if trims && written%trimBytes < step {
			m.trimming.Lock()
			err := trimmer.Trim()
			m.trimming.Unlock()
			if err != nil {
				return nil, err
			}
		}
		if ended >= length || m.Setup.Growing && written >= limit {
			return latencies, nil
		}
	}
}
