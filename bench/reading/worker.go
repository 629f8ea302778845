//go:build linux

package reading

import (
	"errors"
	"math/rand/v2"
	"runtime"
	"time"

	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/bench/internal/meter"
)

var readerWorkers = harness.RegisterWorker("reading", func() harness.Handler[readerRequest] {
	return &readerHandler{random: rand.New(rand.NewPCG(1, 2))}
})

// readerRequest asks for one of Build, Replay and ReadFor, in that order over a worker's life.
type readerRequest struct {
	Build *fixture.Log
	// Replay names one of replays. It starts with nothing in the page cache if Cold, and otherwise with everything.
	Replay  string
	Cold    bool
	ReadFor time.Duration
}

type readerHandler struct {
	log    fixture.Log
	random *rand.Rand
	// reader stays open between rounds of random reads, so that a library's own cache counts.
	reader *recordReader
}

func (h *readerHandler) Handle(request readerRequest) (harness.Sample, error) {
	defer harness.Settle()
	switch {
	case request.Build != nil:
		h.log = *request.Build
		// Evicting makes every library's pages enter the cache in the same way, by being read.
		return nil, errors.Join(readingLibraries[h.log.Library].build(h.log), fixture.Evict(h.log.Dir))
	case request.Replay != "":
		return h.replay(replays[request.Replay], request.Cold)
	}
	return h.readRandomly(request.ReadFor)
}

func (h *readerHandler) Close() error {
	if h.reader == nil {
		return nil
	}
	return h.reader.close()
}

func (h *readerHandler) replay(run replay, cold bool) (harness.Sample, error) {
	setCache := fixture.Cache
	if cold {
		setCache = fixture.Evict
	}
	if err := setCache(h.log.Dir); err != nil {
		return nil, err
	}
	runtime.GC()
	cpu, start := harness.CPUTime(), time.Now()
	closeLog, err := run(h.log, cold)
	if err != nil {
		return nil, err
	}
	elapsed, records := time.Since(start), float64(h.log.Records)
	sample := harness.Sample{
		"MB/s":      records * float64(h.log.Size) / 1e6 / elapsed.Seconds(),
		"ns/op":     float64(elapsed) / records,
		"cpu-ns/op": float64(harness.CPUTime()-cpu) / records,
	}
	return sample, closeLog()
}

// openWarm fills the page cache, and the library's own cache as far as it goes.
func (h *readerHandler) openWarm() (err error) {
	if err := fixture.Cache(h.log.Dir); err != nil {
		return err
	}
	if h.reader, err = readingLibraries[h.log.Library].open(h.log); err != nil {
		return err
	}
	step := h.log.Records/256 + 1
	if h.log.Records*uint64(h.log.Size) <= readingSmallLog {
		step = 1 // a cache of records, unlike one of segments, must see them all
	}
	for index := uint64(1); index <= h.log.Records; index += step {
		if err := h.log.ReadAndCheck(h.reader.read, index); err != nil {
			return err
		}
	}
	return nil
}

func (h *readerHandler) readRandomly(length time.Duration) (harness.Sample, error) {
	if h.reader == nil {
		if err := h.openWarm(); err != nil {
			return nil, err
		}
	}
	heap := meter.LiveHeapMiB()
	reads, cpu, start := 0, harness.CPUTime(), time.Now()
	// A read takes from nanoseconds to milliseconds, so the clock is read ever less often.
	for reads == 0 || time.Since(start) < length {
		for range reads/8 + 1 {
			if err := h.log.ReadAndCheck(h.reader.read, 1+h.random.Uint64N(h.log.Records)); err != nil {
				return nil, err
			}
			reads++
		}
	}
	elapsed := time.Since(start)
	return harness.Sample{
		"reads/s":   float64(reads) / elapsed.Seconds(),
		"ns/op":     float64(elapsed) / float64(reads),
		"cpu-ns/op": float64(harness.CPUTime()-cpu) / float64(reads),
		"heap-MiB":  heap,
	}, nil
}
