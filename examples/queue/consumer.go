package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"

	"github.com/pmemkit/pmem/wal"
)

const (
	// cursorKey names the meta value that holds the index of the next message to deliver.
	cursorKey = "cursor"
	// saveEvery trades the cost of saving the cursor against deliveries repeated after a crash.
	saveEvery = 32
)

// consume calls deliver for each message, in order, until ctx ends or something
// fails. The cursor moves only after a delivery, so a crash repeats up to
// saveEvery messages and skips none: deliver can tell a repeat by its index.
func consume(ctx context.Context, log *wal.Log, deliver func(wal.Record) error) error {
	cursor, err := loadCursor(log)
	if err != nil {
		return err
	}
	// A crash inside release may have left the log full of delivered messages.
	// Producers would wait for room, and this consumer for them.
	if err := log.TruncateFront(cursor); err != nil {
		return err
	}

	for {
		stopped, err := deliverFrom(ctx, log, &cursor, deliver)
		if err != nil {
			return err
		}
		resume := afterLoss(log, cursor, stopped)
		// An orderly stop repeats nothing.
		if err := release(log, resume); err != nil || resume == cursor {
			return cmp.Or(err, stopped)
		}
		slog.Warn("messages were lost", "first", cursor, "last", resume-1)
		cursor = resume
	}
}

// deliverFrom moves the cursor until a read or a delivery is stopped, or the cursor cannot be saved.
func deliverFrom(ctx context.Context, log *wal.Log, cursor *uint64, deliver func(wal.Record) error) (stopped, err error) {
	saved := *cursor
	for record, err := range log.Follow(ctx, *cursor) {
		if err == nil {
			err = deliver(record)
		}
		if err != nil {
			return err, nil
		}
		*cursor = record.Index + 1
		// Always make room before waiting: the cap may hold fewer than saveEvery messages.
		if _, next := log.Bounds(); *cursor == next || *cursor-saved >= saveEvery {
			if err := release(log, *cursor); err != nil {
				return nil, err
			}
			saved = *cursor
		}
	}
	return nil, nil
}

// afterLoss returns the first message that is still due, if err says that those at the cursor are gone.
func afterLoss(log *wal.Log, cursor uint64, err error) uint64 {
	var gap *wal.GapError
	switch first, _ := log.Bounds(); {
	case errors.As(err, &gap): // a salvage has given them up
		return gap.Next
	case errors.Is(err, wal.ErrNotFound): // DropOldest has overtaken the consumer
		return max(cursor, first)
	}
	return cursor
}

func loadCursor(log *wal.Log) (uint64, error) {
	value, ok := log.Meta(cursorKey)
	if !ok {
		first, _ := log.Bounds()
		return first, nil
	}
	cursor, err := strconv.ParseUint(string(value), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("meta %q is not an index: %w", cursorKey, err)
	}
	return cursor, nil
}

// release saves the cursor and drops the messages below it. In the other order,
// a crash in between would leave the cursor on a record that is gone. With
// several consumers, give each a key and truncate at the lowest cursor.
func release(log *wal.Log, cursor uint64) error {
	if err := log.SetMeta(cursorKey, strconv.AppendUint(nil, cursor, 10)); err != nil {
		return err
	}
	return log.TruncateFront(cursor)
}
