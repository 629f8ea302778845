package streams_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

// churn passes records through a stream that keeps only the last few.
func churn(t *testing.T, set *streams.Set, count int, afterEach func()) {
	t.Helper()
	for range count {
		var b streams.Batch
		_, next := set.Stream("busy").Bounds()
		b.Append("busy", record("busy", next, 2000))
		b.TruncateFront("busy", max(next, 5)-4)
		require.NoError(t, set.Commit(&b))
		afterEach()
	}
}

func requireIntact(t *testing.T, s *streams.Stream, count, size int) {
	t.Helper()
	first, next := s.Bounds()
	require.EqualValues(t, count, next-first)
	for r, err := range s.Records(first) {
		require.NoError(t, err)
		require.Equal(t, record(s.Name(), r.Index, size), r.Data)
	}
}

func TestAnIdleStreamPinsNoSpace(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		set := open(t, testenv.MemDir(t), small())
		fill(t, set.Stream("idle"), 100, 1000)
		require.NoError(t, set.Stream("idle").SetMeta("vote", []byte("3")))
		churn(t, set, 1500, func() {
			synctest.Wait()
			stats := set.Stats()
			require.LessOrEqual(t, stats.Log.LiveBytes, 2*stats.LiveBytes+smallSegment)
		})
		requireIntact(t, set.Stream("idle"), 100, 1000)

		require.NoError(t, set.Stream("idle").TruncateFront(101))
		synctest.Wait()
		assert.Less(t, set.Stats().Log.LiveBytes, int64(smallSegment), "with no more writes")
	})
}

func TestWritersWaitOnceTheyOutrunReclaiming(t *testing.T) {
	t.Parallel()
	set, done := open(t, testenv.MemDir(t), small()), make(chan error, 1)
	exceeds := func(size int64) func() bool {
		return func() bool { return set.Stats().Log.LiveBytes > size }
	}
	require.NoError(t, set.MoveAround(func() {
		go func() {
			var err error
			for index := uint64(1); index <= 300 && err == nil; index++ {
				var b streams.Batch
				b.Append("busy", record("busy", index, 2000))
				b.TruncateFront("busy", index)
				err = set.Commit(&b)
			}
			done <- err
		}()
		require.Eventually(t, exceeds(smallSegment), time.Minute, time.Millisecond, "a writer goes on beside a step")
		assert.Never(t, exceeds(2*smallSegment), 100*time.Millisecond, time.Millisecond)
	}))
	require.NoError(t, <-done)
	requireIntact(t, set.Stream("busy"), 1, 2000)
}

// fillUp appends until the set is full, and returns how many records fitted.
func fillUp(t *testing.T, s *streams.Stream) (count int) {
	t.Helper()
	for ; ; count++ {
		require.Less(t, count, 5000)
		_, next := s.Bounds()
		_, err := s.Append(record(s.Name(), next, 1000))
		if errors.Is(err, wal.ErrFull) {
			return count
		}
		require.NoError(t, err)
	}
}

// checkRoomComesBack fills a set, drops records that lie behind an idle stream's, and goes on writing.
func checkRoomComesBack(t *testing.T, set *streams.Set, reopen func() *streams.Set) {
	fill(t, set.Stream("idle"), 100, 1000)
	for round := range 3 {
		count := fillUp(t, set.Stream("hog"))
		require.Greater(t, count, 300)
		if round == 1 {
			set = reopen()
		}
		_, next := set.Stream("hog").Bounds()
		var b streams.Batch
		if b.TruncateFront("hog", next-50); round != 0 { // a note of what was dropped needs no room of its own
			b.SetMeta("hog", "dropped", make([]byte, 2000))
		}
		require.NoError(t, set.Commit(&b))
		churn(t, set, 500, func() {})
		requireIntact(t, set.Stream("hog"), 50, 1000)
	}
	requireIntact(t, set.Stream("idle"), 100, 1000)
}

func TestRoomComesBackAtMaxSize(t *testing.T) {
	t.Parallel()
	dir, opts := testenv.MemDir(t), &wal.Options{MaxSize: 1 << 20}
	set := open(t, dir, opts)
	checkRoomComesBack(t, set, func() *streams.Set {
		assert.LessOrEqual(t, set.Stats().Log.LiveBytes, opts.MaxSize)
		require.NoError(t, set.Close())
		set = open(t, dir, opts)
		return set
	})
	fillUp(t, set.Stream("hog"))
	var b streams.Batch
	b.TruncateFront("idle", 2)
	b.SetMeta("idle", "dropped", make([]byte, 2000))
	assert.ErrorIs(t, set.Commit(&b), wal.ErrFull, "it adds more than it drops")
	_, err := set.Stream("s").Append(make([]byte, 1<<20))
	assert.ErrorIs(t, err, wal.ErrTooLarge)
}
