//go:build linux

package queues

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pmemkit/pmem/bench/internal/harness"
)

const (
	recordSize = 128
	readers    = 3
)

var workers = harness.RegisterWorker("queues", func() harness.Handler[load] { return handler{} })

// load is a round on a new queue.
type load struct {
	Queue, Dir string
	Producers  int
	Length     time.Duration
}

type queue interface {
	// put returns once the record is durable.
	put(record []byte) error
	// read delivers the records in order, and acknowledges each, until deliver returns false.
	read(ctx context.Context, reader int, deliver func(index uint64, record []byte) bool) error
	// sync makes the acknowledgements durable, and drops what all have acknowledged.
	sync() error
	Close() error
}

var openers = map[string]func(load) (queue, error){
	"consumers": openConsumers, "followers": openFollowers, "bbolt": openBolt,
}

type handler struct{}

func (handler) Close() error { return nil }

// Handle keeps the clock running until every reader has had every record, and that is durable.
func (handler) Handle(l load) (_ harness.Sample, err error) {
	q, err := openers[l.Queue](l)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, q.Close()) }()
	ctx, cancel := context.WithTimeout(context.Background(), l.Length+time.Minute)
	defer cancel()

	var reading sync.WaitGroup
	var seen [readers]uint64
	var failures [readers]error
	cpu, start := harness.CPUTime(), time.Now()
	for reader := range readers {
		reading.Go(func() { seen[reader], failures[reader] = count(ctx, q, reader) })
	}
	records, err := produce(q, l)
	if err != nil {
		cancel()
	}
	reading.Wait()
	err = errors.Join(err, errors.Join(failures[:]...), q.sync())
	sample := harness.Sample{
		rate:        float64(records) / time.Since(start).Seconds(),
		"cpu-ns/op": float64(harness.CPUTime()-cpu) / float64(records),
	}
	for _, got := range seen {
		if got != records {
			err = errors.Join(err, fmt.Errorf("a reader got %d of %d records", got, records))
		}
	}
	return sample, err
}

// count returns how many whole records come in order. A shorter one marks the end.
func count(ctx context.Context, q queue, reader int) (uint64, error) {
	var seen uint64
	err := q.read(ctx, reader, func(index uint64, record []byte) bool {
		if index != seen+1 || len(record) != recordSize {
			return false
		}
		seen++
		return true
	})
	return seen, err
}

func produce(q queue, l load) (uint64, error) {
	var over atomic.Bool
	time.AfterFunc(l.Length, func() { over.Store(true) })
	var producing sync.WaitGroup
	var records atomic.Uint64
	failures := make([]error, l.Producers)
	for producer := range l.Producers {
		producing.Go(func() {
			record := make([]byte, recordSize)
			for more := true; more; more = failures[producer] == nil && !over.Load() {
				failures[producer] = q.put(record)
				records.Add(1)
			}
		})
	}
	producing.Wait()
	return records.Load(), errors.Join(errors.Join(failures...), q.put([]byte("end")))
}
