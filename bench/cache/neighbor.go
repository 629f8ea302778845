//go:build linux

package cache

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/bench/internal/meter"
)

var neighborWorkers = harness.RegisterWorker("neighbor", func() harness.Handler[neighborRequest] { return new(neighborWorker) })

const (
	neighborPage = 4096
	// neighborStride is how many reads go to one that is timed, since the timings take memory too.
	neighborStride = 7
)

// workingSet is a file of pages that each begin with their offset, alone in Dir.
type workingSet struct {
	Dir   string
	Bytes int64
}

func (w workingSet) path() string { return filepath.Join(w.Dir, "pages") }

func (w workingSet) create() error {
	data := make([]byte, w.Bytes)
	for offset := 0; offset < len(data); offset += neighborPage {
		binary.LittleEndian.PutUint64(data[offset:], uint64(offset))
	}
	return errors.Join(os.WriteFile(w.path(), data, 0o600), fixture.Evict(w.Dir))
}

// openWarm caches the whole file, and uses it enough for the kernel to count it as active.
func (w workingSet) openWarm() (*os.File, error) {
	f, err := os.Open(w.path())
	if err != nil {
		return nil, err
	}
	// Without readahead a miss reads exactly one page, and so can be counted.
	err = errors.Join(fixture.Evict(w.Dir), unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_RANDOM))
	buffer := make([]byte, min(w.Bytes, 1<<20))
	for range 3 {
		for offset := int64(0); offset < w.Bytes && err == nil; offset += int64(len(buffer)) {
			_, err = f.ReadAt(buffer[:min(int64(len(buffer)), w.Bytes-offset)], offset)
		}
	}
	if err == nil {
		var cached int64
		if cached, err = meter.CachedBytes(w.Dir); err == nil && cached < w.Bytes*99/100 {
			err = fmt.Errorf("only %s of the neighbor's %s fit the limit without the log",
				humanize.IBytes(uint64(cached)), humanize.IBytes(uint64(w.Bytes)))
		}
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// neighborRequest asks the worker to Join a cgroup, to Start reading, or else to stop and report.
type neighborRequest struct {
	Join  memoryCgroup
	Start *workingSet
}

// neighborWorker reads pages of a working set, uniformly at random and as fast as it can.
type neighborWorker struct {
	stop      atomic.Bool
	ended     chan error
	sample    harness.Sample
	latencies []time.Duration
}

func (*neighborWorker) Close() error { return nil }

func (w *neighborWorker) Handle(request neighborRequest) (harness.Sample, error) {
	switch {
	case request.Join != "":
		return nil, request.Join.join()
	case request.Start == nil:
		w.stop.Store(true)
		err := <-w.ended
		return w.sample, err
	}
	f, err := request.Start.openWarm()
	if err != nil {
		return nil, err
	}
	w.stop.Store(false)
	w.ended = make(chan error, 1)
	go func() { w.ended <- errors.Join(w.read(f, request.Start.Bytes/neighborPage), f.Close()) }()
	return nil, nil
}

func (w *neighborWorker) read(f *os.File, pages int64) error {
	readSince, err := meter.DeviceReads()
	if err != nil {
		return err
	}
	random, page := rand.New(rand.NewPCG(1, 2)), make([]byte, neighborPage)
	w.latencies = w.latencies[:0]
	reads, start := 0, time.Now()
	for ; reads == 0 || !w.stop.Load(); reads++ {
		offset, began := random.Int64N(pages)*neighborPage, time.Since(start)
		if _, err := f.ReadAt(page, offset); err != nil {
			return err
		}
		if reads%neighborStride == 0 {
			w.latencies = append(w.latencies, time.Since(start)-began)
		}
		if binary.LittleEndian.Uint64(page) != uint64(offset) {
			return fmt.Errorf("%s: the page at %d is not what was written", f.Name(), offset)
		}
	}
	elapsed := time.Since(start)
	read, err := readSince()
	w.sample = harness.Sample{
		"reads/s":  float64(reads) / elapsed.Seconds(),
		"p99-ns":   quantile(w.latencies, 0.99),
		"p99.9-ns": quantile(w.latencies, 0.999),
		"misses":   float64(read / int64(os.Getpagesize())),
	}
	return err
}
