package main

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
)

// fullLog returns a log that three messages fill.
func fullLog(t *testing.T) *wal.Log {
	log, err := wal.Open(testenv.MemDir(t), &wal.Options{MaxSize: 3 * 40})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, log.Close()) })
	_, err = log.Append([]byte("a"), []byte("b"), []byte("c"))
	require.NoError(t, err)
	_, err = log.Append([]byte("d"))
	require.ErrorIs(t, err, wal.ErrFull)
	return log
}

func TestConsumerMakesRoomBeforeWaiting(t *testing.T) {
	for name, cursor := range map[string]int{"cap below saveEvery": 1, "crash before truncating": 4} {
		t.Run(name, func(t *testing.T) {
			log := fullLog(t)
			require.NoError(t, log.SetMeta(cursorKey, []byte(strconv.Itoa(cursor))))
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
			stopped := make(chan error)
			go func() { stopped <- consume(ctx, log, func(wal.Record) error { return nil }) }()

			_, err := log.AppendContext(ctx, []byte("d"))
			assert.NoError(t, err)
			cancel()
			assert.ErrorIs(t, <-stopped, context.Canceled)
		})
	}
}

func TestFailedDeliveryStaysQueued(t *testing.T) {
	log := fullLog(t)
	refused := errors.New("refused")
	err := consume(t.Context(), log, func(record wal.Record) error {
		if string(record.Data) == "b" {
			return refused
		}
		return nil
	})
	assert.ErrorIs(t, err, refused)
	cursor, _ := log.Meta(cursorKey)
	assert.Equal(t, "2", string(cursor))
	assert.EqualValues(t, 2, log.Stats().First)
}

func TestBadCursorDropsNothing(t *testing.T) {
	for cursor, want := range map[string]string{"two": "is not an index", "9": "not found"} {
		log := fullLog(t)
		require.NoError(t, log.SetMeta(cursorKey, []byte(cursor)))
		assert.ErrorContains(t, consume(t.Context(), log, nil), want)
		assert.EqualValues(t, 1, log.Stats().First)
	}
}

func TestConsumerPassesAGap(t *testing.T) {
	log, err := wal.Open(t.TempDir(), nil)
	require.NoError(t, err)
	defer log.Close()
	for _, index := range []uint64{1, 5, 9} {
		require.NoError(t, log.Skip(index))
		_, err := log.Append([]byte("message"))
		require.NoError(t, err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var delivered []uint64
	err = consume(ctx, log, func(record wal.Record) error {
		if delivered = append(delivered, record.Index); record.Index == 9 {
			cancel()
		}
		return nil
	})
	require.ErrorIs(t, err, context.Canceled)
	require.Equal(t, []uint64{1, 5, 9}, delivered)
}

func TestConsumerGoesOnAfterWhatWasDropped(t *testing.T) {
	log, err := wal.Open(t.TempDir(), &wal.Options{MaxSize: 3 * 40, DropOldest: true})
	require.NoError(t, err)
	defer log.Close()
	require.NoError(t, log.SetMeta(cursorKey, []byte("1")))
	for range 5 {
		_, err := log.Append([]byte("message"))
		require.NoError(t, err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var delivered []uint64
	err = consume(ctx, log, func(record wal.Record) error {
		if delivered = append(delivered, record.Index); record.Index == 5 {
			cancel()
		}
		return nil
	})
	require.ErrorIs(t, err, context.Canceled)
	require.Equal(t, []uint64{3, 4, 5}, delivered)
}
