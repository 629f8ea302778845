//go:build linux

package streams

import (
	"crypto/rand"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/bench/internal/meter"
	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

const (
	heap           = "heap-B/record"
	checkpointSize = "checkpoint-B"
	// longestTail is in checkpoints. The next one is due after 16.
	longestTail = 15
)

var openingWorkers = harness.RegisterWorker("streams-opening", func() harness.Handler[openingRequest] { return new(openingWorker) })

type openingStep string

const (
	build       openingStep = "build"
	crash       openingStep = "crash"
	openClean   openingStep = "open-clean"
	openCrashed openingStep = "open-crashed"
	readAll     openingStep = "open-read-all"
)

// openingRequest is one step, on a set whose streams each hold Keep records.
type openingRequest struct {
	Step  openingStep
	Dir   string
	Shape shape
	// Tail is how many bytes a crash leaves after the checkpoint.
	Tail uint64
}

func (o openingRequest) records() uint64 { return uint64(o.Shape.Streams) * o.Shape.Keep }

func measureOpening(r *harness.Run) (err error) {
	if !r.Selected(string(openClean)) && !r.Selected(string(openCrashed)) {
		return nil
	}
	request := openingRequest{Shape: shape{Streams: 1000, Keep: 10_000}}
	if r.Quick {
		request.Shape = shape{Streams: 10, Keep: 500}
	}
	if err := fixture.RequireRoom(r.Disk, int64(request.records())*recordSize*5/4); err != nil {
		return err
	}
	if request.Dir, err = r.TempDir(r.Disk); err != nil {
		return err
	}
	step := func(step openingStep) harness.Contender {
		return harness.Contender{Name: string(step), Round: func() (harness.Sample, error) {
			request.Step = step
			return callOnce(r, openingWorkers, request)
		}}
	}
	for _, steps := range [][2]openingStep{{build, openClean}, {crash, openCrashed}} {
		prepare, open := steps[0], steps[1]
		sample, err := step(prepare).Round()
		if err != nil {
			return err
		}
		request.Tail = longestTail * uint64(sample[checkpointSize])
		cell := fmt.Sprintf("op=%s/records=%d", open, request.records())
		r.Record(cell, string(prepare), sample)
		if err := r.Compare(cell, step(open), step(readAll)); err != nil {
			return err
		}
		r.Report(fmt.Sprintf("%s: time against reading every record", open), r.Ratio(cell, string(open), string(readAll), "ns/op"))
		r.Report(fmt.Sprintf("%s: heap bytes for each record, in the writer before it", open), sample[heap])
		r.Report(fmt.Sprintf("%s: heap bytes for each record, after it", open), r.Median(cell, string(open), heap))
	}
	return fixture.Discard(request.Dir, r.Quick)
}

type openingWorker struct {
	// abandoned is still open when the process ends, as in a crash.
	abandoned *setStore
}

func (*openingWorker) Close() error { return nil }

func (w *openingWorker) Handle(o openingRequest) (sample harness.Sample, err error) {
	if err := fixture.Evict(o.Dir); err != nil {
		return nil, err
	}
	if o.Step == readAll {
		return o.readAll()
	}
	// The benchmark's other packages have a heap of their own. This empties their pools.
	runtime.GC()
	before, start := meter.LiveHeapMiB(), time.Now()
	set, err := openSet(o.Dir, o.Shape.Streams, 0)
	if err != nil {
		return nil, err
	}
	sample = harness.Sample{}
	switch o.Step {
	case build:
		err = o.appendToAll(set, func(turn uint64) bool { return turn < o.Shape.Keep })
	case crash:
		err = o.appendToAll(set, func(uint64) bool { return set.Stats().Log.Bytes < o.Tail })
	default:
		sample["ns/op"] = float64(time.Since(start))
	}
	sample[heap] = (meter.LiveHeapMiB() - before) * (1 << 20) / float64(o.records())
	err = errors.Join(err, o.check(set))
	checkpointed := set.Stats().CheckpointBytes
	if o.Step == crash || o.Step == openCrashed {
		if w.abandoned = set; checkpointed > 0 {
			err = errors.Join(err, errors.New("a checkpoint has cut the tail short"))
		}
		return sample, err
	}
	if err = errors.Join(err, set.Close()); o.Step == build {
		sample[checkpointSize] = float64(set.Stats().CheckpointBytes - checkpointed)
	}
	return sample, err
}

// appendToAll gives every stream one record in each turn, so that they interleave as a thousand writers' do.
func (o openingRequest) appendToAll(set *setStore, more func(turn uint64) bool) error {
	record := make([]byte, recordSize)
	rand.Read(record)
	for turn := uint64(0); more(turn); turn++ {
		var batch streams.Batch
		for i, stream := range set.streams {
			batch.Append(stream.Name(), record)
			if _, next := stream.Bounds(); next > o.Shape.Keep && (next+uint64(i))%truncateEvery == 0 {
				batch.TruncateFront(stream.Name(), next+1-o.Shape.Keep)
			}
		}
		if err := set.Commit(&batch); err != nil {
			return err
		}
	}
	return nil
}

func (o openingRequest) check(set *setStore) error {
	for _, stream := range set.streams {
		if first, next := stream.Bounds(); next-first < o.Shape.Keep || next-first > o.Shape.Keep+truncateEvery {
			return fmt.Errorf("%s holds %d records, not about %d", stream.Name(), next-first, o.Shape.Keep)
		}
	}
	return nil
}

// readAll takes the quickest way through that many records: the log's own order, with no index to build.
func (o openingRequest) readAll() (_ harness.Sample, err error) {
	options := logOptions(0)
	options.ReadOnly = true
	log, err := wal.Open(o.Dir, options)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, log.Close()) }()
	first, _ := log.Bounds()
	left, start := o.records(), time.Now()
	for record, err := range log.Scan(first) {
		if err != nil {
			return nil, err
		}
		if len(record.Data) == recordSize {
			left--
		}
		if left == 0 {
			return harness.Sample{"ns/op": float64(time.Since(start))}, nil
		}
	}
	return nil, fmt.Errorf("the log lacks %d records", left)
}
