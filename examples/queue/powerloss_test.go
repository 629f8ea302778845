package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"

	"github.com/pmemkit/pmem/pmemtest"
	"github.com/pmemkit/pmem/wal"
)

// The first run delivers half of the backlog and closes the log, and the second delivers the rest.
const (
	backlog = 12
	half    = backlog / 2
)

// Progress counts the messages queued, and then goes on in twos, which leaves a step for the first Close.
func afterDelivery(index uint64) int { return backlog + 2*int(index) }

func TestPowerLoss(t *testing.T) {
	for name, path := range map[string]func(*pmemtest.Machine, string) string{
		"pmem": (*pmemtest.Machine).Pmem, "disk": (*pmemtest.Machine).Disk,
	} {
		withLog := func(m *pmemtest.Machine, use func(*wal.Log) error) error {
			options := &wal.Options{DropConsumed: true, Logger: slog.New(slog.DiscardHandler)}
			log, err := wal.Open(path(m, "queue"), options)
			if err != nil {
				return err
			}
			return errors.Join(use(log), log.Close())
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pmemtest.Run(t, pmemtest.Test{
				Work: func(m *pmemtest.Machine) error {
					deliver := func(record wal.Record) error {
						m.Ack(afterDelivery(record.Index))
						return nil
					}
					err := withLog(m, func(log *wal.Log) error {
						if err := fill(log, m.Ack); err != nil {
							return err
						}
						return consumeThrough(log, half, deliver)
					})
					if err != nil {
						return err
					}
					m.Ack(afterDelivery(half) + 1)
					return withLog(m, func(log *wal.Log) error { return consumeThrough(log, backlog, deliver) })
				},
				Check: func(m *pmemtest.Machine, acked int) error {
					return withLog(m, func(log *wal.Log) error { return checkResumes(log, acked) })
				},
				Faults: true,
				States: 300,
			})
		})
	}
}

func message(index uint64) []byte { return fmt.Append(nil, "message ", index) }

func fill(log *wal.Log, ack func(int)) error {
	for index := uint64(1); index < backlog; index += 2 {
		if _, err := log.Append(message(index), message(index+1)); err != nil {
			return err
		}
		ack(int(index + 1))
	}
	return nil
}

// checkResumes requires that the consumer skips no message, and repeats none from before a Close.
func checkResumes(log *wal.Log, acked int) error {
	queued, delivered := uint64(min(acked, backlog)), uint64(max(acked-backlog, 0)/2)
	_, last := log.Bounds()
	if last <= queued {
		return fmt.Errorf("%d messages were queued, but the log has only %d", queued, last-1)
	}
	if _, err := log.Append(message(last)); err != nil {
		return err
	}
	first := true
	return consumeThrough(log, last, func(record wal.Record) error {
		skipped := first && record.Index > delivered+1
		repeated := acked > afterDelivery(half) && record.Index <= half
		if skipped || repeated {
			return fmt.Errorf("after %d deliveries the consumer resumed at %d", delivered, record.Index)
		}
		first = false
		if string(record.Data) != string(message(record.Index)) {
			return fmt.Errorf("message %d is %q", record.Index, record.Data)
		}
		return nil
	})
}

// consumeThrough runs the consumer until it has delivered the message at last.
func consumeThrough(log *wal.Log, last uint64, deliver func(wal.Record) error) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	err := consume(ctx, log, func(record wal.Record) error {
		if record.Index == last {
			cancel()
		}
		return deliver(record)
	})
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}
