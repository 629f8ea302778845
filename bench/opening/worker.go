//go:build linux

package opening

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"time"

	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/bench/internal/meter"
	"github.com/pmemkit/pmem/wal"
)

var openingWorkers = harness.RegisterWorker("opening", func() harness.Handler[openingRequest] { return &openingHandler{} })

// scaledLog holds Bulk records, then one as long as a segment, then Tail more. The long one makes
// the tail start at the same place in its segment, whatever Bulk is.
type scaledLog struct {
	Dir         string
	Bulk, Tail  uint64
	SegmentSize int64
	// Opens and Reads are how many make a round.
	Opens, Reads int
}

type openingStep string

const (
	heapAfterAppends openingStep = "heap-after-appends" // also builds the log
	heapAfterReads   openingStep = "heap-after-reads"
	openClean        openingStep = "open-clean"
	openCrashed      openingStep = "open-crashed"
	abandonLog       openingStep = "abandon"
)

type openingRequest struct {
	Log  scaledLog
	Step openingStep
}

type openingHandler struct {
	// abandoned is still open when the process ends, as after a crash.
	abandoned *wal.Log
}

func (*openingHandler) Close() error { return nil }

func (h *openingHandler) Handle(request openingRequest) (sample harness.Sample, err error) {
	s := &request.Log
	switch request.Step {
	case openClean:
		return s.timeOpens(s.Opens, true)
	case openCrashed:
		return s.timeOpens(1, false)
	}
	// The benchmark's other packages have a heap of their own. This empties their pools.
	runtime.GC()
	before := meter.LiveHeapMiB()
	log, err := s.open()
	if err != nil {
		return nil, err
	}
	if request.Step == abandonLog {
		h.abandoned = log
		return nil, s.rewriteTail(log)
	}
	defer func() { err = errors.Join(err, log.Close()) }()
	if request.Step == heapAfterReads {
		err := s.readRandomly(log)
		return harness.Sample{"heap-MiB": meter.LiveHeapMiB() - before}, err
	}
	if err := fixture.Append(log, s.upTo(s.Bulk)); err != nil {
		return nil, err
	}
	sample = harness.Sample{"heap-MiB": meter.LiveHeapMiB() - before}
	if _, err := log.Append(make([]byte, s.SegmentSize)); err != nil {
		return nil, err
	}
	return sample, fixture.Append(log, s.upTo(s.last()))
}

func (s *scaledLog) last() uint64 { return s.Bulk + 1 + s.Tail }

func (s *scaledLog) upTo(last uint64) fixture.Log {
	return fixture.Log{Dir: s.Dir, Size: openingRecordSize, Records: last}
}

func (s *scaledLog) open() (*wal.Log, error) {
	return fixture.Open(s.upTo(s.last()), wal.Options{SegmentSize: s.SegmentSize})
}

// rewriteTail gives every recovery the same records to check.
func (s *scaledLog) rewriteTail(log *wal.Log) error {
	// One record of the tail stays, and so keeps its segment.
	if err := log.TruncateBack(s.Bulk + 3); err != nil {
		return err
	}
	if err := fixture.Append(log, s.upTo(s.last())); err != nil {
		return err
	}
	// Whether a next segment is ready decides how much recovery reads, so it must not be a race.
	return meter.AwaitQuietIO(time.Duration(s.SegmentSize>>20) * 3 * time.Millisecond)
}

func (s *scaledLog) readRandomly(log *wal.Log) error {
	random := rand.New(rand.NewPCG(1, 2))
	for range s.Reads {
		if err := s.upTo(s.Bulk).ReadAndCheck(log.Read, 1+random.Uint64N(s.Bulk)); err != nil {
			return err
		}
	}
	return nil
}

// timeOpens returns the median of count, since an Open is short and its syncs vary.
func (s *scaledLog) timeOpens(count int, clean bool) (harness.Sample, error) {
	if err := fixture.Evict(s.Dir); err != nil {
		return nil, err
	}
	var times, bytes []float64
	for range count {
		before, err := meter.ReadIOCounts()
		if err != nil {
			return nil, err
		}
		start := time.Now()
		log, err := s.open()
		if err != nil {
			return nil, err
		}
		times = append(times, float64(time.Since(start)))
		after, err := meter.ReadIOCounts()
		bytes = append(bytes, float64(after.StorageRead-before.StorageRead))
		if found := log.Recovery(); found.Clean != clean || found.Next != s.last()+1 {
			err = fmt.Errorf("%s: Open found %+v, not Clean:%t and Next:%d", s.Dir, found, clean, s.last()+1)
		}
		if err := errors.Join(err, log.Close(), fixture.Evict(s.Dir)); err != nil {
			return nil, err
		}
	}
	slices.Sort(times)
	slices.Sort(bytes)
	return harness.Sample{"ns/op": times[count/2], "read-B/op": bytes[count/2]}, nil
}
