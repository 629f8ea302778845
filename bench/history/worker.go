//go:build linux

package history

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/bench/internal/driver"
	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/bench/internal/meter"
	"github.com/pmemkit/pmem/wal"
)

const (
	capsPassed      = 100
	quickCapsPassed = 2
)

var passageWorkers = harness.RegisterWorker("history", func() harness.Handler[passage] { return passageWorker{} })

// passage asks for many times Cap to pass through a new log.
type passage struct {
	Dir                  string
	Pmem, Quick          bool
	Way                  trimming
	Cap                  int64
	Size, Writers, Batch int
}

type passageWorker struct{}

func (passageWorker) Close() error { return nil }

func (passageWorker) Handle(p passage) (sample harness.Sample, err error) {
	caps := uint64(capsPassed)
	if p.Quick {
		caps, p.Cap = quickCapsPassed, p.Cap/4
	}
	log, err := fixture.Open(fixture.Log{Dir: p.Dir}, wal.Options{MaxSize: p.Cap, DropOldest: p.Way == dropOldest})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, log.Close(), fixture.Discard(p.Dir, p.Quick)) }()
	if medium := log.Stats().Medium; (medium != pmem.MediumFile) != p.Pmem {
		return nil, fmt.Errorf("%s has the wrong medium for this suite: %v", p.Dir, medium)
	}
	capacity := uint64(p.Cap / wal.RecordSize(p.Size))
	c := cappedLog{passage: p, log: log, capacity: capacity, eighth: capacity / 8, cuts: make(chan uint64, 8)}
	c.appendsEach = caps*capacity/uint64(p.Writers*p.Batch) + 1
	return c.measure()
}

type cappedLog struct {
	passage
	log              *wal.Log
	capacity, eighth uint64 // in records
	appendsEach      uint64
	cuts             chan uint64

	mu   sync.Mutex
	disk []int64 // at each eighth
}

func (c *cappedLog) measure() (harness.Sample, error) {
	ctx, fail := context.WithCancelCause(context.Background())
	defer fail(nil)
	var writers, trimmer sync.WaitGroup
	trimmer.Go(func() {
		for first := range c.cuts {
			if err := c.log.TruncateFront(first); err != nil {
				fail(err)
			}
		}
	})
	start := time.Now()
	for range c.Writers {
		writers.Go(func() {
			if err := c.write(ctx); err != nil {
				fail(err)
			}
		})
	}
	writers.Wait()
	close(c.cuts)
	trimmer.Wait()
	elapsed := time.Since(start)
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	stats := c.log.Stats()
	if c.Way == dropOldest && stats.Dropped != stats.First-1 {
		return nil, fmt.Errorf("the log starts at %d, but counts %d records as dropped", stats.First, stats.Dropped)
	}
	half := len(c.disk) / 2
	return harness.Sample{
		driver.Rate: float64(stats.Records) / elapsed.Seconds(),
		earlyDisk:   meter.Mebibytes(slices.Max(c.disk[:half])),
		lateDisk:    meter.Mebibytes(slices.Max(c.disk[half:])),
	}, nil
}

func (c *cappedLog) write(ctx context.Context) error {
	record := make([]byte, c.Size)
	_, _ = rand.Read(record) // cannot fail
	batch := slices.Repeat([][]byte{record}, c.Batch)
	for range c.appendsEach {
		last, err := c.log.Append(batch...)
		if c.Way != dropOldest && errors.Is(err, wal.ErrFull) {
			last, err = c.log.AppendContext(ctx, batch...) // waits for the trim
		}
		if err != nil {
			return err
		}
		if first, next := c.log.Bounds(); next-first > c.capacity {
			return fmt.Errorf("the log holds %d records, and its cap has room for %d", next-first, c.capacity)
		}
		if next := last + 1; next%c.eighth < uint64(c.Batch) {
			if err := c.passEighth(next / c.eighth); err != nil {
				return err
			}
		}
	}
	return nil
}

// passEighth trims by hand while an eighth is still free, so that appends can go on meanwhile.
func (c *cappedLog) passEighth(eighths uint64) error {
	const kept = 6
	c.mu.Lock()
	c.disk = append(c.disk, c.log.Stats().DiskBytes)
	c.mu.Unlock()
	if eighths <= kept || c.Way == dropOldest {
		return nil
	}
	first := (eighths - kept) * c.eighth
	if c.Way == inWriter {
		return c.log.TruncateFront(first)
	}
	c.cuts <- first
	return nil
}
