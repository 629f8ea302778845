package main

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/internal/latency"
	"github.com/pmemkit/pmem/walfile"
)

const (
	probeFileSize = 4 << 20
	// A turn is short, so that a busy moment falls on all the methods alike.
	longestTurn  = 25 * time.Millisecond
	fewestRounds = 4
	// unsynced stands where a method's name would, for the baseline.
	unsynced = "unsynced"
)

// probeSizes are a small record, and the page that PostgreSQL's pg_test_fsync writes.
var probeSizes = [...]int{256, 8 << 10}

// methodTiming is a row of probe's table. It has either a reason or a result for each size.
type methodTiming struct {
	Method  string       `json:"method"`
	Refused string       `json:"refused,omitempty"`
	Results []sizeTiming `json:"results"`
}

type sizeTiming struct {
	Size   int           `json:"size_bytes"`
	Writes uint64        `json:"writes"`
	Rate   float64       `json:"writes_per_second"`
	Median time.Duration `json:"latency_p50_ns"`
	P99    time.Duration `json:"latency_p99_ns"`
}

// A trial times one method, on a file of its own.
type trial struct {
	name    string
	file    *walfile.File
	refusal error
	offset  int64
	sizes   [len(probeSizes)]struct {
		latencies latency.Histogram
		elapsed   time.Duration
	}
}

// timeMethods returns the baseline's timing, and then each method's.
func timeMethods(ctx context.Context, dir string, duration time.Duration, bar *progress) (timings []methodTiming, err error) {
	baseline, err := walfile.Create(filepath.Join(dir, unsynced), probeFileSize, &walfile.Options{Method: walfile.Fdatasync})
	if err != nil {
		return nil, err
	}
	trials := []*trial{{name: unsynced, file: baseline}}
	defer func() {
		for _, t := range trials {
			if t.file != nil {
				err = errors.Join(err, t.file.Close())
			}
		}
	}()
	for _, method := range walfile.Methods() {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		t := &trial{name: method.String()}
		trials = append(trials, t)
		t.file, err = walfile.Create(filepath.Join(dir, t.name), probeFileSize, &walfile.Options{Method: method})
		if err := t.unlessRefused(err); err != nil {
			return nil, err
		}
	}
	if err := takeTurns(ctx, trials, duration, bar); err != nil {
		return nil, err
	}
	for _, t := range trials {
		timings = append(timings, t.timing())
	}
	return timings, nil
}

// takeTurns runs whole rounds, at least one, until the time is up.
func takeTurns(ctx context.Context, trials []*trial, duration time.Duration, bar *progress) error {
	turn := min(duration/time.Duration(fewestRounds*len(trials)*len(probeSizes)), longestTurn)
	data := make([]byte, slices.Max(probeSizes[:]))
	_, _ = rand.Read(data) // cannot fail; storage that compresses would make light of zeros
	start := time.Now()
	for round := 0; round == 0 || time.Since(start) < duration; round++ {
		for size := range probeSizes {
			for _, t := range trials {
				if err := ctx.Err(); err != nil {
					return err
				}
				if t.refusal != nil {
					continue
				}
				if err := t.unlessRefused(t.run(size, data, turn)); err != nil {
					return err
				}
				bar.set(int64(time.Since(start)), int64(duration))
			}
		}
	}
	return nil
}

// run writes probeSizes[size] bytes at a time, at least once, until the turn is over.
func (t *trial) run(size int, data []byte, turn time.Duration) error {
	data = data[:probeSizes[size]]
	tally, n, syncs := &t.sizes[size], int64(len(data)), t.name != unsynced
	t.offset = (t.offset + n - 1) / n * n
	// One reading of the clock ends a write and starts the next, as on pmem two would show.
	start, elapsed := time.Now(), time.Duration(0)
	for elapsed < turn {
		t.offset %= probeFileSize
		// Some storage skips a write that changes nothing.
		binary.LittleEndian.PutUint64(data, binary.LittleEndian.Uint64(data)+1)
		_, err := t.file.WriteAt(data, t.offset)
		if err == nil && syncs {
			err = t.file.Sync()
		}
		if err != nil {
			return err
		}
		t.offset += n
		now := time.Since(start)
		tally.latencies.Add(now - elapsed)
		elapsed = now
	}
	tally.elapsed += elapsed
	return nil
}

// unlessRefused returns err, unless that says that the storage lacks what the method needs,
// in which case it ends the trial. A full or failing disk is no fact about a method.
func (t *trial) unlessRefused(err error) error {
	for _, refusal := range []error{pmem.ErrNotPmem, errors.ErrUnsupported, syscall.EINVAL, syscall.ENODEV, fs.ErrPermission} {
		if errors.Is(err, refusal) {
			// The scratch file's name means nothing to the reader.
			for pathErr := new(fs.PathError); errors.As(err, &pathErr); {
				err = pathErr.Err
			}
			t.refusal = err
			return nil
		}
	}
	return err
}

func (t *trial) timing() methodTiming {
	timing := methodTiming{Method: t.name, Results: []sizeTiming{}}
	if t.refusal != nil {
		timing.Refused = t.refusal.Error()
		return timing
	}
	for i, size := range probeSizes {
		h := &t.sizes[i].latencies
		timing.Results = append(timing.Results, sizeTiming{
			Size: size, Writes: h.Count(), Rate: float64(h.Count()) / t.sizes[i].elapsed.Seconds(),
			Median: h.Quantile(0.5), P99: h.Quantile(0.99),
		})
	}
	return timing
}
