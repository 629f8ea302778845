//go:build linux

package queues

import (
	"context"
	"errors"
	"fmt"

	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/wal"
)

// followers acknowledge nothing, so their log only grows.
type followers struct{ *wal.Log }

func openFollowers(l load) (queue, error) {
	log, err := fixture.Open(fixture.Log{Dir: l.Dir}, wal.Options{})
	return followers{log}, err
}

func (q followers) put(record []byte) error {
	_, err := q.Append(record)
	return err
}

func (q followers) read(ctx context.Context, _ int, deliver func(uint64, []byte) bool) error {
	for record, err := range q.Follow(ctx, 1) {
		if err != nil || !deliver(record.Index, record.Data) {
			return err
		}
	}
	return nil
}

func (followers) sync() error { return nil }

type consumers struct {
	followers
	named [readers]*wal.Consumer
}

func openConsumers(l load) (queue, error) {
	log, err := fixture.Open(fixture.Log{Dir: l.Dir}, wal.Options{DropConsumed: true})
	if err != nil {
		return nil, err
	}
	q := &consumers{followers: followers{log}}
	for reader := range readers {
		q.named[reader], err = log.Consumer(fmt.Sprint("reader-", reader))
		if err != nil {
			return nil, errors.Join(err, log.Close())
		}
	}
	return q, nil
}

func (q *consumers) read(ctx context.Context, reader int, deliver func(uint64, []byte) bool) error {
	consumer := q.named[reader]
	for record, err := range consumer.Follow(ctx) {
		if err != nil || !deliver(record.Index, record.Data) {
			return err
		}
		if err := consumer.Ack(record.Index); err != nil {
			return err
		}
	}
	return nil
}

func (q *consumers) sync() (err error) {
	for _, consumer := range q.named {
		err = errors.Join(err, consumer.Sync())
	}
	return err
}
