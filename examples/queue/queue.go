package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/pmemkit/pmem/wal"
)

// work runs the producers and the consumer until ctx ends or one of them fails.
func work(ctx context.Context, log *wal.Log, cfg config) error {
	running, stop := context.WithCancelCause(ctx)
	var producers sync.WaitGroup
	for producer := range cfg.producers {
		producers.Go(func() { stop(produce(running, log, producer)) })
	}
	stop(consume(running, log, func(record wal.Record) error {
		time.Sleep(cfg.work)
		_, err := fmt.Printf("delivered %d %q\n", record.Index, record.Data)
		return err
	}))
	producers.Wait()
	for _, consumer := range log.Stats().Consumers {
		if consumer.Lost > 0 {
			slog.Warn("messages were lost", "consumer", consumer.Name, "total", consumer.Lost)
		}
	}
	if err := context.Cause(running); !errors.Is(err, context.Cause(ctx)) {
		return err
	}
	return nil
}

// produce queues messages as fast as the cap lets it, until ctx ends.
func produce(ctx context.Context, log *wal.Log, producer uint) error {
	for job := 1; ctx.Err() == nil; job++ {
		message := fmt.Appendf(nil, "process-%d/producer-%d/job-%d", os.Getpid(), producer, job)
		// Where Append would return ErrFull, this waits for the consumer to make room.
		index, err := log.AppendContext(ctx, message)
		if err != nil {
			return err
		}
		if _, err := fmt.Printf("queued %d %q\n", index, message); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// consume calls deliver for each message, in order, until ctx ends or something fails. A message is acknowledged only
// after its delivery, so a crash may repeat some and skips none: deliver can tell a repeat by its index.
func consume(ctx context.Context, log *wal.Log, deliver func(wal.Record) error) error {
	consumer, err := log.Consumer("printer")
	if err != nil {
		return err
	}
	for record, err := range consumer.Follow(ctx) {
		if err != nil {
			return err
		}
		if err := deliver(record); err != nil {
			return err
		}
		if err := consumer.Ack(record.Index); err != nil {
			return err
		}
	}
	return nil
}
