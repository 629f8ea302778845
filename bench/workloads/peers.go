//go:build linux

package workloads

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/pmemkit/pmem/bench/internal/driver"
	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/bench/internal/pmdk"
)

// pool is libpmemlog, whose checkpoint is to rewind when it is full.
type pool struct{ *pmdk.Log }

func openPool(s setup) (library, error) {
	const smallest = 2 * mib
	log, err := pmdk.CreateLog(filepath.Join(s.Dir, "pool"), int(max(s.Checkpoint, smallest)))
	return pool{log}, err
}

func (p pool) round(work load, from *source) (harness.Sample, error) {
	const stride = 1024
	next := func() error { return p.Append(from.records[0], stride) }
	if work.Layout == mixed {
		var lengths []int32
		for _, record := range from.records {
			lengths = append(lengths, int32(len(record)))
		}
		next = func() error { return p.AppendEach(from.records[0], lengths, stride) }
	}
	var done int64
	count, start := from.count(work.Bytes), time.Now()
	for ; done < count && !work.isOver(time.Since(start)); done += stride {
		if err := next(); err != nil {
			return nil, err
		}
	}
	return harness.Sample{driver.Rate: float64(done) / time.Since(start).Seconds()}, nil
}

// newFiles is the bare loop: it maps, populates and fills files as large as our segments, and keeps no log.
type newFiles setup

func (f newFiles) round(work load, from *source) (_ harness.Sample, err error) {
	slot := int64(work.Size+63) &^ 63
	count, start := from.count(work.Bytes), time.Now()
	for done, each := int64(0), 64*mib/slot; done < count; done += each {
		path, records := filepath.Join(f.Dir, strconv.FormatInt(done, 10)), min(each, count-done)
		file, failure := pmdk.CreatePopulatedRing(path, int(records*slot))
		if failure != nil {
			return nil, failure
		}
		defer func() { err = errors.Join(err, file.Close(), os.Remove(path)) }() // off the clock
		if err := file.Append(from.records[0], int(records)); err != nil {
			return nil, err
		}
	}
	return harness.Sample{driver.Rate: float64(count) / time.Since(start).Seconds()}, nil
}

func (newFiles) Close() error { return nil }
