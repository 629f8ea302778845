package wal_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
)

func consumerOf(t *testing.T, log *wal.Log, name string) *wal.Consumer {
	c, err := log.Consumer(name)
	require.NoError(t, err)
	return c
}

// take returns the next n indexes that c delivers.
func take(t *testing.T, c *wal.Consumer, n int) (indexes []uint64) {
	for r, err := range c.Follow(t.Context()) {
		require.NoError(t, err)
		if indexes = append(indexes, r.Index); len(indexes) == n {
			break
		}
	}
	return indexes
}

func assertConsumer(t *testing.T, log *wal.Log, next, pending, lost uint64) {
	t.Helper()
	assert.Equal(t, []wal.ConsumerStats{{Name: "c", Next: next, Pending: pending, Lost: lost}}, log.Stats().Consumers)
}

func TestConsumerGetsWhatItHasNotAcknowledged(t *testing.T) {
	dir := testenv.MemDir(t)
	log := openLog(t, dir, wal.Options{})
	appendLabelled(t, log, "a", 10)
	c := consumerOf(t, log, "c")
	require.NoError(t, c.Ack(7, 1, 4, 2, 7, 5))
	assert.Equal(t, []uint64{3, 6, 8}, take(t, c, 3))
	assertConsumer(t, log, 3, 5, 0)
	err := log.TruncateFront(4)
	assert.ErrorIs(t, err, wal.ErrUnconsumed)
	assert.ErrorContains(t, err, `"c"`)
	require.NoError(t, log.TruncateFront(3))
	require.NoError(t, c.Ack(9))
	require.NoError(t, log.Close())
	assert.ErrorIs(t, c.Ack(3), wal.ErrClosed)

	log = openLog(t, dir, wal.Options{})
	c = consumerOf(t, log, "c")
	assert.Equal(t, []uint64{3, 6, 8, 10}, take(t, c, 4))
	require.NoError(t, log.Skip(20))
	appendLabelled(t, log, "a", 1)
	require.NoError(t, c.Ack(3, 6, 8, 10))
	assert.Equal(t, []uint64{20}, take(t, c, 1))
	assertConsumer(t, log, 20, 1, 9)
	require.NoError(t, log.Reset(5))
	assertConsumer(t, log, 5, 0, 10)
}

func TestAcknowledgementFromBeforeACutOrASeekIsRefused(t *testing.T) {
	for name, goBack := range map[string]func(*wal.Log, *wal.Consumer) error{
		"cut":  func(log *wal.Log, _ *wal.Consumer) error { return log.TruncateBack(3) },
		"seek": func(_ *wal.Log, c *wal.Consumer) error { return c.Seek(3) },
	} {
		t.Run(name, func(t *testing.T) {
			log := openLog(t, testenv.MemDir(t), wal.Options{})
			appendLabelled(t, log, "a", 6)
			c := consumerOf(t, log, "c")
			var ended error
			for r, err := range c.Follow(t.Context()) {
				if ended = err; r.Index == 5 {
					require.NoError(t, c.Ack(1, 2, 3, 5))
					require.NoError(t, goBack(log, c))
				}
			}
			assert.ErrorIs(t, ended, wal.ErrTruncated)
			appendLabelled(t, log, "b", 6)
			assert.ErrorIs(t, c.Ack(4), wal.ErrTruncated)
			assert.Equal(t, []uint64{3, 4}, take(t, c, 2))
			assert.ErrorIs(t, c.Ack(3, 5), wal.ErrTruncated)
			require.NoError(t, c.Ack(4))
			assert.Equal(t, []uint64{3, 5}, take(t, c, 2))
		})
	}
}

func TestBadUseOfAConsumerChangesNothing(t *testing.T) {
	dir := testenv.MemDir(t)
	log := openLog(t, dir, wal.Options{})
	appendLabelled(t, log, "a", 2)
	c := consumerOf(t, log, "c")
	assert.ErrorIs(t, c.Ack(1, 3), wal.ErrNotFound)
	assert.ErrorIs(t, c.Ack(0), wal.ErrNotFound)
	assert.ErrorIs(t, c.Seek(4), wal.ErrNotFound)
	assert.ErrorIs(t, log.RemoveConsumer("d"), wal.ErrNotFound)
	for _, err := range c.Follow(t.Context()) {
		require.NoError(t, err)
		for _, err := range consumerOf(t, log, "c").Follow(t.Context()) {
			assert.ErrorIs(t, err, fs.ErrInvalid)
		}
		break
	}
	for _, name := range []string{"", strings.Repeat("x", 256)} {
		_, err := log.Consumer(name)
		assert.ErrorIs(t, err, fs.ErrInvalid)
	}
	_, err := openLog(t, dir, wal.Options{ReadOnly: true}).Consumer("c")
	assert.ErrorIs(t, err, wal.ErrReadOnly)
	assertConsumer(t, log, 1, 2, 0)

	for i := range wal.MaxConsumers - 1 {
		consumerOf(t, log, fmt.Sprintf("%255d", i))
	}
	_, err = log.Consumer("one too many")
	assert.ErrorIs(t, err, wal.ErrTooLarge)
	require.NoError(t, log.RemoveConsumer("c"))
	assert.ErrorIs(t, c.Ack(1), wal.ErrNotFound)
	assert.Len(t, log.Stats().Consumers, wal.MaxConsumers-1)
}

func TestAcknowledgementsAreStoredAndDroppedSoon(t *testing.T) {
	dir := testenv.MemDir(t)
	synctest.Test(t, func(t *testing.T) {
		log := openLog(t, dir, wal.Options{DropConsumed: true})
		appendLabelled(t, log, "a", 10)
		time.Sleep(time.Minute)
		fast, slow := consumerOf(t, log, "fast"), consumerOf(t, log, "slow")
		require.NoError(t, fast.Ack(1, 2, 3, 4))
		require.NoError(t, slow.Ack(1, 2))
		syncs := log.Stats().Syncs
		time.Sleep(time.Second)
		assert.EqualValues(t, 2, log.Stats().Syncs-syncs, "one update has both slots' syncs")
		stored := openLog(t, dir, wal.Options{ReadOnly: true}).Stats()
		assert.EqualValues(t, 3, stored.First)
		assert.Equal(t, log.Stats().Consumers, stored.Consumers)
		require.NoError(t, log.RemoveConsumer("slow"))
		time.Sleep(2 * time.Second)
		assert.EqualValues(t, 5, log.Stats().First)
	})
}

func TestCappedQueueGoesAtItsConsumersPace(t *testing.T) {
	const n = 2000
	for _, options := range []wal.Options{{MaxSize: 64 << 10}, {MaxDiskSize: 1 << 20}} {
		dir := testenv.MemDir(t)
		synctest.Test(t, func(t *testing.T) {
			options.DropConsumed = true
			log, start := openLog(t, dir, options), time.Now()
			c := consumerOf(t, log, "c")
			go func() {
				for range n {
					_, err := log.AppendContext(context.Background(), make([]byte, 8000))
					assert.NoError(t, err)
				}
			}()
			for r, err := range c.Follow(t.Context()) {
				require.NoError(t, err)
				time.Sleep(time.Millisecond)
				require.NoError(t, c.Ack(r.Index))
				if r.Index == n {
					break
				}
			}
			assert.Less(t, time.Since(start), 2*n*time.Millisecond)
			assertConsumer(t, log, n+1, 0, 0)
		})
	}
}

// Merging runs allocates a place for each, so the bytes allocated count the work.
func TestAcknowledgementsInAnyOrderTakeLinearWork(t *testing.T) {
	const perAck = 400 // bytes
	n := 1_000_000
	if testing.Short() || testenv.Race() {
		n = 50_000
	}
	log := openLog(t, testenv.MemDir(t), wal.Options{})
	_, err := log.Append(make([][]byte, n)...)
	require.NoError(t, err)
	c, order := consumerOf(t, log, "c"), rand.New(rand.NewPCG(1, 1)).Perm(n)
	var start, now runtime.MemStats
	runtime.ReadMemStats(&start)
	acked, count := make([]bool, n+1), 0
	ack := func(index uint64) {
		if acked[index] {
			return
		}
		if err := c.Ack(index); err != nil {
			t.Fatal(err)
		}
		acked[index], count = true, count+1
		if count%1000 == 0 {
			runtime.ReadMemStats(&now)
			require.Less(t, now.TotalAlloc-start.TotalAlloc, uint64(perAck*n), "after %d", count)
		}
	}
	for _, i := range order[:n/2] {
		ack(uint64(i + 1))
	}
	// The rest come during a Follow, both behind it and ahead of it.
	order = order[n/2:]
	for r, err := range c.Follow(t.Context()) {
		if err != nil || acked[r.Index] {
			t.Fatal(r.Index, err)
		}
		ack(r.Index)
		ack(uint64(order[0] + 1))
		order = order[1:]
		if count == n {
			break
		}
	}
	assertConsumer(t, log, uint64(n+1), 0, 0)
}

func TestWorkersAcknowledgeBesideCutsAndSeeks(t *testing.T) {
	log := openLog(t, testenv.MemDir(t), wal.Options{DropConsumed: true, SegmentSize: smallSegment})
	c, jobs := consumerOf(t, log, "c"), make(chan wal.Record, 16)
	var handled sync.Map
	var all sync.WaitGroup
	ctx, cancel := context.WithCancel(t.Context())
	defer all.Wait()
	defer cancel()
	all.Go(func() {
		for ctx.Err() == nil {
			var workers sync.WaitGroup
			for r, err := range c.Follow(ctx) {
				if err != nil {
					assert.True(t, errors.Is(err, wal.ErrTruncated) || ctx.Err() != nil, err)
					break
				}
				jobs <- r
				workers.Go(func() {
					r := <-jobs
					handled.Store(string(r.Data), true)
					if err := c.Ack(r.Index); err != nil {
						assert.ErrorIs(t, err, wal.ErrTruncated)
					}
				})
			}
			workers.Wait()
		}
	})
	live := map[uint64]string{}
	for serial := range 2000 {
		index, err := log.Append(fmt.Append(nil, serial))
		require.NoError(t, err)
		live[index] = fmt.Sprint(serial)
		switch serial % 20 {
		case 5:
			err = log.TruncateBack(index - 2)
		case 10:
			err = c.Seek(log.Stats().First)
		case 15:
			err = c.Sync()
		}
		if !errors.Is(err, wal.ErrNotFound) { // DropConsumed came first
			require.NoError(t, err)
		}
	}
	require.Eventually(t, func() bool { return log.Stats().Consumers[0].Pending == 0 }, hangLimit, time.Millisecond)
	assert.Zero(t, log.Stats().Consumers[0].Lost)
	for index, data := range live {
		_, ok := handled.Load(data)
		require.True(t, ok, "record %d was never handled", index)
	}
}

func TestIdleQueuesHaveNoGoroutines(t *testing.T) {
	root, logs := testenv.MemDir(t), 1000
	if testing.Short() {
		logs = 50
	}
	synctest.Test(t, func(t *testing.T) {
		before := runtime.NumGoroutine()
		for i := range logs {
			log := openLog(t, filepath.Join(root, fmt.Sprint(i)), wal.Options{MaxAge: time.Hour, DropConsumed: true})
			c := consumerOf(t, log, "c")
			appendLabelled(t, log, "a", 2)
			require.NoError(t, c.Ack(take(t, c, 1)...))
		}
		time.Sleep(time.Minute)
		synctest.Wait()
		assert.LessOrEqual(t, runtime.NumGoroutine(), before+4) // some may still be ending
	})
}
