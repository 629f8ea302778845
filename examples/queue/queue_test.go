package main

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
)

// fullLog returns a queue that three messages fill.
func fullLog(t *testing.T, dropOldest bool) *wal.Log {
	log, err := open(config{dir: testenv.MemDir(t), maxSize: 3 * 40, dropOldest: dropOldest})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, log.Close()) })
	_, err = log.Append([]byte("a"), []byte("b"), []byte("c"))
	require.NoError(t, err)
	return log
}

// deliverUntil returns the messages that are delivered before refused, whose delivery fails.
func deliverUntil(t *testing.T, log *wal.Log, refused string) (delivered string) {
	failure := errors.New("refused")
	err := consume(t.Context(), log, func(record wal.Record) error {
		if string(record.Data) == refused {
			return failure
		}
		delivered += string(record.Data)
		return nil
	})
	require.ErrorIs(t, err, failure)
	return delivered
}

func TestConsumerMakesRoom(t *testing.T) {
	log := fullLog(t, false)
	_, err := log.Append([]byte("d"))
	require.ErrorIs(t, err, wal.ErrFull)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	stopped := make(chan error)
	go func() { stopped <- consume(ctx, log, func(wal.Record) error { return nil }) }()

	_, err = log.AppendContext(ctx, []byte("d"))
	assert.NoError(t, err)
	cancel()
	assert.ErrorIs(t, <-stopped, context.Canceled)
}

func TestFailedDeliveryStaysQueued(t *testing.T) {
	log := fullLog(t, false)
	assert.Equal(t, "a", deliverUntil(t, log, "b"))
	assert.Equal(t, "b", deliverUntil(t, log, "c"))
}

func TestConsumerGoesOnAfterWhatWasDropped(t *testing.T) {
	log := fullLog(t, true)
	require.Empty(t, deliverUntil(t, log, "a"))
	_, err := log.Append([]byte("d"), []byte("e"))
	require.NoError(t, err)
	assert.Equal(t, "cd", deliverUntil(t, log, "e"))
	assert.EqualValues(t, 2, log.Stats().Consumers[0].Lost)
}
