//go:build linux

package workloads

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/bench/internal/driver"
	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/internal/latency"
	"github.com/pmemkit/pmem/wal"
)

// ourLog is a log with its writer and the goroutine that truncates it.
type ourLog struct {
	*wal.Log
	setup           setup
	untilCheckpoint int64
	checkpoints     chan uint64 // how many records each is to keep
	truncated       chan error
}

func openLog(s setup) (*ourLog, error) {
	log, err := fixture.Open(fixture.Log{Dir: s.Dir}, wal.Options{Preallocate: s.Preallocate})
	if err != nil {
		return nil, err
	}
	if log.Stats().Medium == pmem.MediumFile {
		return nil, errors.Join(fmt.Errorf("%s is not on forced pmem", s.Dir), log.Close())
	}
	l := &ourLog{Log: log, setup: s, untilCheckpoint: s.Checkpoint, checkpoints: make(chan uint64, 1), truncated: make(chan error)}
	if s.Checkpoint == 0 || s.Poll > 0 {
		l.untilCheckpoint = math.MaxInt64
	}
	if s.Poll > 0 {
		go l.poll()
	} else {
		go l.truncate()
	}
	return l, nil
}

// openWarmLog takes a log through three checkpoints.
func openWarmLog(s setup) (library, error) {
	work := load{Size: 8192, Batch: 1, Bytes: 3 * s.Checkpoint}
	from, err := newSource(work)
	if err != nil {
		return nil, err
	}
	l, err := openLog(s)
	if err != nil {
		return nil, errors.Join(err, from.Close())
	}
	_, err = l.pass(work, from, nil)
	if err := errors.Join(err, from.Close()); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func (l *ourLog) truncate() {
	var failure error
	for keep := range l.checkpoints {
		if first, next := l.Bounds(); next-first > keep && failure == nil {
			failure = l.TruncateFront(next - keep)
		}
	}
	l.truncated <- failure
}

// poll empties the log whenever it finds it larger than a checkpoint.
func (l *ourLog) poll() {
	ticker := time.NewTicker(l.setup.Poll)
	defer ticker.Stop()
	var failure error
	for {
		select {
		case <-l.checkpoints: // closed
			l.truncated <- failure
			return
		case <-ticker.C:
		}
		if l.Stats().LiveBytes > l.setup.Checkpoint && failure == nil {
			_, next := l.Bounds()
			failure = l.TruncateFront(next)
		}
	}
}

func (l *ourLog) Close() error {
	close(l.checkpoints)
	return errors.Join(<-l.truncated, l.Log.Close())
}

func (l *ourLog) round(work load, from *source) (harness.Sample, error) {
	// This uses up what the log prepared while the other contenders ran.
	leadIn := load{Batch: work.Batch, Bytes: min(work.Bytes/2, 64*mib)}
	if _, err := l.pass(leadIn, from, nil); err != nil {
		return nil, err
	}
	return measure(work, func(latencies *latency.Histogram) (harness.Sample, error) {
		stop := l.follow(work.Followers)
		sample, err := l.pass(work, from, latencies)
		return sample, errors.Join(err, stop(sample))
	})
}

// measure makes a round of one or two passes.
func measure(work load, pass func(*latency.Histogram) (harness.Sample, error)) (harness.Sample, error) {
	sample, err := pass(nil)
	if err != nil || !work.Timed {
		return sample, err
	}
	latencies := new(latency.Histogram)
	_, err = pass(latencies)
	maps.Copy(sample, driver.Percentiles(latencies))
	return sample, err
}

// pass appends, and returns the rate in records. It times every call, unless latencies is nil.
func (l *ourLog) pass(work load, from *source, latencies *latency.Histogram) (harness.Sample, error) {
	count, keep := from.count(work.Bytes), uint64(from.count(l.setup.Tail))
	var done int64
	var ended time.Duration
	start := time.Now()
	for at := 0; done < count && !work.isOver(ended); done += int64(work.Batch) {
		batch := from.records[at:][:work.Batch]
		if at += work.Batch; at == len(from.records) {
			at = 0
		}
		if _, err := l.Append(batch...); err != nil {
			return nil, err
		}
		if l.untilCheckpoint -= wal.RecordSize(len(batch[0])) * int64(work.Batch); l.untilCheckpoint <= 0 {
			l.untilCheckpoint += l.setup.Checkpoint
			l.checkpoints <- keep
		}
		if latencies != nil { // One append's end is the next one's start, so no stall falls between them.
			began := ended
			ended = time.Since(start)
			latencies.Add(ended - began)
		} else if done%256 == 0 {
			ended = time.Since(start)
		}
	}
	return harness.Sample{driver.Rate: float64(done) / time.Since(start).Seconds()}, nil
}

// follow starts followers at the log's end. The function that stops them adds to a sample the
// share of the records that they had received by then.
func (l *ourLog) follow(followers int) (stop func(harness.Sample) error) {
	ctx, cancel := context.WithCancel(context.Background())
	_, first := l.Bounds()
	var started, running sync.WaitGroup
	var received atomic.Int64
	failures := make([]error, followers)
	started.Add(followers)
	for i := range followers {
		running.Go(func() {
			started.Done()
			count, err := l.receive(ctx, first)
			received.Add(count)
			failures[i] = err
		})
	}
	started.Wait()
	return func(sample harness.Sample) error {
		cancel()
		running.Wait()
		if _, next := l.Bounds(); followers > 0 && sample != nil {
			sample["share-received"] = float64(received.Load()) / float64(followers) / float64(next-first)
		}
		return errors.Join(failures...)
	}
}

// receive counts records until ctx ends. When a checkpoint overtakes it, it goes on from the log's front.
func (l *ourLog) receive(ctx context.Context, from uint64) (count int64, err error) {
	for {
		for _, err = range l.Follow(ctx, from) {
			if err == nil {
				count++
			}
		}
		if errors.Is(err, context.Canceled) {
			return count, nil
		} else if !errors.Is(err, wal.ErrNotFound) {
			return count, err
		}
		from, _ = l.Bounds()
	}
}

// newLogs opens a new log for each pass.
type newLogs setup

func (n newLogs) round(work load, from *source) (harness.Sample, error) {
	return measure(work, func(latencies *latency.Histogram) (harness.Sample, error) {
		start := time.Now()
		l, err := openLog(setup(n))
		if err != nil {
			return nil, err
		}
		opening := time.Since(start)
		sample, err := l.pass(work, from, latencies)
		if err == nil {
			sample["open-ms"] = opening.Seconds() * 1000
		}
		return sample, errors.Join(err, l.Close(), os.RemoveAll(n.Dir))
	})
}

func (newLogs) Close() error { return nil }
