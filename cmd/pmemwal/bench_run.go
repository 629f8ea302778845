package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"github.com/pmemkit/pmem/internal/latency"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// benchPlan is what bench was asked to do.
type benchPlan struct {
	dir, bufferDir string
	method         walfile.Method
	writers, size  int
	segmentSize    int64
	duration       time.Duration
}

func (p benchPlan) run(ctx context.Context, bar *progress) (r benchReport, err error) {
	err = withScratch(p.dir, func(scratch string) error {
		if p.bufferDir == "" {
			r, err = p.runIn(ctx, scratch, "", bar)
			return err
		}
		return withScratch(p.bufferDir, func(bufferScratch string) error {
			r, err = p.runIn(ctx, scratch, filepath.Join(bufferScratch, "buffer"), bar)
			return err
		})
	})
	return r, err
}

func (p benchPlan) runIn(ctx context.Context, scratch, buffer string, bar *progress) (benchReport, error) {
	stored := wal.RecordSize(p.size)
	log, err := wal.Open(scratch, &wal.Options{
		Method: p.method, SegmentSize: p.segmentSize, BufferPath: buffer,
		// The cap bounds the disk's use even if trimming falls behind.
		MaxSize: max(3*p.segmentSize, 2*int64(p.writers)*stored),
		// The report says what is not power-safe.
		Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return benchReport{}, err
	}
	load := benchLoad{
		log: log, record: make([]byte, p.size), duration: p.duration,
		trimEvery: uint64(max(p.segmentSize/stored, 1)), trimDue: make(chan struct{}, 1),
	}
	_, _ = rand.Read(load.record) // cannot fail; storage that compresses would make light of zeros
	h, elapsed, err := load.run(ctx, p.writers, bar)
	s := log.Stats()
	// After a failed append, Close would only repeat it.
	if closeErr := log.Close(); err == nil {
		err = closeErr
	}
	if vfs.IsFull(err) {
		err = fmt.Errorf("%w\nThe scratch log needs less room with a smaller --segment-size", err)
	}
	if err != nil {
		return benchReport{}, err
	}
	rate := float64(h.Count()) / elapsed.Seconds()
	return benchReport{
		Dir: p.dir, Writers: p.writers, Size: p.size, SegmentSize: p.segmentSize,
		Method: s.Method, BufferMethod: s.Buffer.Method, Medium: s.Medium, PowerSafe: s.PowerSafe,
		Elapsed: elapsed, Appends: h.Count(), Commits: s.Commits,
		AppendRate: rate, ByteRate: rate * float64(p.size), AppendsPerCommit: float64(s.Appends) / float64(s.Commits),
		Median: h.Quantile(0.5), P90: h.Quantile(0.9), P99: h.Quantile(0.99), P999: h.Quantile(0.999), Longest: h.Max(),
	}, nil
}

// benchLoad appends to a log and trims it.
type benchLoad struct {
	log       *wal.Log
	record    []byte
	duration  time.Duration
	trimEvery uint64 // records
	trimDue   chan struct{}
	trimming  sync.Mutex // appends do not wait for a truncation's files to go, so several at once would add up
	start     time.Time
}

// run returns the appends' latencies, and the time until the last one returned.
func (l *benchLoad) run(parent context.Context, writers int, bar *progress) (*latency.Histogram, time.Duration, error) {
	ctx, fail := context.WithCancelCause(parent)
	defer fail(nil)
	latencies, written := make([]latency.Histogram, writers), make(chan struct{})
	var writing, tending sync.WaitGroup
	l.start = time.Now()
	tending.Go(func() {
		if err := l.tend(written, bar); err != nil {
			fail(err)
		}
	})
	for i := range latencies {
		writing.Go(func() {
			if err := l.write(ctx, &latencies[i]); err != nil {
				fail(err)
			}
		})
	}
	writing.Wait()
	elapsed := time.Since(l.start)
	close(written)
	tending.Wait()

	all := new(latency.Histogram)
	for i := range latencies {
		all.Merge(&latencies[i])
	}
	return all, elapsed, cmp.Or(parent.Err(), context.Cause(ctx))
}

// write appends at least once, unless ctx has ended.
func (l *benchLoad) write(ctx context.Context, latencies *latency.Histogram) error {
	// One reading of the clock ends an append and starts the next, as on pmem two would show.
	for before := time.Since(l.start); ctx.Err() == nil; {
		index, err := l.log.Append(l.record)
		// At the cap, a writer makes room itself. AppendContext would also wait on a full disk,
		// and pass the wait off as a slow one.
		if errors.Is(err, wal.ErrFull) && !vfs.IsFull(err) {
			if err = l.trim(); err == nil {
				continue
			}
		}
		if err != nil {
			return err
		}
		now := time.Since(l.start)
		latencies.Add(now - before)
		if before = now; now >= l.duration {
			break
		}
		if index%l.trimEvery == 0 {
			select {
			case l.trimDue <- struct{}{}:
			default:
			}
		}
	}
	return nil
}

// tend trims the log beside the writers, as a program that checkpoints would, and moves the bar.
func (l *benchLoad) tend(written <-chan struct{}, bar *progress) error {
	ticker := time.NewTicker(progressInterval)
	defer ticker.Stop()
	for {
		select {
		case <-written:
			return nil
		case <-ticker.C:
			bar.set(int64(time.Since(l.start)), int64(l.duration))
		case <-l.trimDue:
			if err := l.trim(); err != nil {
				return err
			}
		}
	}
}

func (l *benchLoad) trim() error {
	l.trimming.Lock()
	defer l.trimming.Unlock()
	_, next := l.log.Bounds()
	return l.log.TruncateFront(next)
}
