//go:build linux

package streams

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"syscall"
	"time"

	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/bench/internal/meter"
)

const (
	excess    = "segments-over-twice-live"
	rewritten = "rewritten/appended"
)

// spaceRun fills every stream, and then appends more records to nine in ten of them, perCall at a time.
type spaceRun struct {
	shape
	perCall              int
	records, segmentSize int64
}

func measureSpace(r *harness.Run) error {
	runs := []spaceRun{
		{shape: shape{Streams: 1000, Keep: 100}, perCall: 1, records: 1_500_000, segmentSize: 64 << 20},
		{shape: shape{Streams: 1000, Keep: 1000}, perCall: 16, records: 5_000_000, segmentSize: 64 << 20},
	}
	if r.Quick {
		runs = []spaceRun{{shape: shape{Streams: 10, Keep: 100}, perCall: 16, records: 10_000, segmentSize: 1 << 20}}
	}
	for _, s := range runs {
		cell, name := fmt.Sprintf("op=reclaim/keep=%d/batch=%d", s.Keep, s.perCall), "space"
		if err := r.Compare(cell, harness.Contender{Name: name, Round: func() (harness.Sample, error) {
			dir, err := r.TempDir(r.Disk)
			if err != nil {
				return nil, err
			}
			sample, err := s.round(dir)
			return sample, errors.Join(err, fixture.Discard(dir, r.Quick))
		}}); err != nil {
			return err
		}
		label := fmt.Sprintf("a tenth idle, keeping %d records, %d to a call: ", s.Keep, s.perCall)
		r.Report(label+"most segments beyond twice the live bytes", r.Highest(cell, name, excess))
		r.Report(label+"bytes rewritten against appended", r.Median(cell, name, rewritten))
	}
	return nil
}

func (s spaceRun) round(dir string) (_ harness.Sample, err error) {
	set, err := openSet(dir, s.Streams, s.segmentSize)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, set.Close()) }()
	l := newLoad(s.shape, set)
	if err := l.fill(s.Keep + truncateEvery); err != nil {
		return nil, err
	}
	filled, before, done := l.appended.Load(), set.Stats().RewrittenBytes, make(chan error, 1)
	go func() {
		done <- l.run(s.perCall, func(stream int) bool { return stream%10 != 0 && l.appended.Load() < filled+s.records })
	}()
	sample := harness.Sample{excess: math.Inf(-1)}
	for running := true; running; {
		select {
		case err = <-done:
			running = false
		case <-time.After(5 * time.Millisecond):
		}
		disk, statErr := allocatedBytes(dir)
		if statErr != nil {
			return nil, statErr
		}
		live := l.live.Load() * recordSize
		sample["peak-disk-MiB"] = max(sample["peak-disk-MiB"], meter.Mebibytes(disk))
		sample["live-MiB"] = meter.Mebibytes(live)
		sample[excess] = max(sample[excess], float64(disk-2*live)/float64(s.segmentSize))
	}
	stats := set.Stats()
	if stats.ReclaimFailure != "" {
		return nil, errors.New(stats.ReclaimFailure)
	}
	sample[rewritten] = float64(stats.RewrittenBytes-before) / float64((l.appended.Load()-filled)*recordSize)
	return sample, errors.Join(err, checkIdleStream(set, l))
}

// checkIdleStream reads all of a stream whose records have had to be moved.
func checkIdleStream(set *setStore, l *load) error {
	for index := l.first[0]; index < l.next[0]; index++ {
		if data, err := set.streams[0].Read(index); err != nil || !bytes.Equal(data, l.record(0, index)) {
			return errors.Join(fmt.Errorf("record %d of an idle stream is not what was written", index), err)
		}
	}
	return nil
}

// allocatedBytes asks the file system, so as not to rely on the code that it measures.
func allocatedBytes(dir string) (total int64, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		info, err := entry.Info()
		if errors.Is(err, fs.ErrNotExist) { // renamed or removed meanwhile
			return allocatedBytes(dir)
		} else if err != nil {
			return 0, err
		}
		total += info.Sys().(*syscall.Stat_t).Blocks * 512
	}
	return total, err
}
