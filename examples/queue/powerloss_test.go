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

// backlog is enough messages that the consumer saves its cursor on the way, as well as at the end.
const backlog = saveEvery + 4

func TestPowerLoss(t *testing.T) {
	for name, path := range map[string]func(*pmemtest.Machine, string) string{
		"pmem": (*pmemtest.Machine).Pmem, "disk": (*pmemtest.Machine).Disk,
	} {
		withLog := func(m *pmemtest.Machine, use func(*wal.Log) error) error {
			log, err := wal.Open(path(m, "queue"), &wal.Options{SegmentSize: 64 << 10, Logger: slog.New(slog.DiscardHandler)})
			if err != nil {
				return err
			}
			return errors.Join(use(log), log.Close())
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pmemtest.Run(t, pmemtest.Test{
				Work: func(m *pmemtest.Machine) error {
					return withLog(m, func(log *wal.Log) error { return fillAndDrain(log, m.Ack) })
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

// fillAndDrain counts first the messages queued, and on from there the deliveries.
func fillAndDrain(log *wal.Log, ack func(int)) error {
	for index := uint64(1); index < backlog; index += 2 {
		if _, err := log.Append(message(index), message(index+1)); err != nil {
			return err
		}
		ack(int(index + 1))
	}
	return consumeThrough(log, backlog, func(record wal.Record) error {
		ack(backlog + int(record.Index))
		return nil
	})
}

// checkResumes requires that a new consumer skips no message, and repeats at most saveEvery.
func checkResumes(log *wal.Log, acked int) error {
	queued, delivered := uint64(min(acked, backlog)), uint64(max(acked-backlog, 0))
	_, last := log.Bounds()
	if last <= queued {
		return fmt.Errorf("%d messages were queued, but the log has only %d", queued, last-1)
	}
	if _, err := log.Append(message(last)); err != nil {
		return err
	}
	first := true
	return consumeThrough(log, last, func(record wal.Record) error {
		if first && (record.Index > delivered+1 || record.Index+saveEvery <= delivered) {
			return fmt.Errorf("after %d deliveries the consumer resumed at %d", delivered, record.Index)
		}
		if first = false; string(record.Data) != string(message(record.Index)) {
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
