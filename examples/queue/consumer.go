package main

import (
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

	saved := cursor
	var stopped error
	for record, err := range log.Follow(ctx, cursor) {
		if stopped = err; stopped != nil {
			break
		}
		if stopped = deliver(record); stopped != nil {
			break
		}
		cursor = record.Index + 1
		// Always make room before waiting: the cap may hold fewer than saveEvery messages.
		if _, next := log.Bounds(); cursor == next || cursor-saved >= saveEvery {
			if err := release(log, cursor); err != nil {
				return err
			}
			saved = cursor
		}
	}
	// A salvage leaves a gap where messages were lost. The later ones are still due.
	var gap *wal.GapError
	if errors.As(stopped, &gap) {
		slog.Warn("messages were lost", "first", cursor, "last", gap.Next-1)
		cursor = gap.Next
	}
	// An orderly stop repeats nothing.
	if err := release(log, cursor); err != nil {
		return err
	}
	if gap != nil {
		return consume(ctx, log, deliver)
	}
	return stopped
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
