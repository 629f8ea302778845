package streams_test

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/spyfs"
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
		require.Equal(t, string(record(s.Name(), r.Index, size)), string(r.Data))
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

// Small batches use up the room that a large one has just asked for, unless they wait for it.
func TestARoomyDiskRefusesNoneOfManyWriters(t *testing.T) {
	t.Parallel()
	data := make([]byte, 1<<20)
	for range 10 {
		set := open(t, testenv.MemDir(t), nil)
		var writers sync.WaitGroup
		for i := range 64 {
			writers.Go(func() {
				_, err := set.Stream(strconv.Itoa(i)).Append(data[:len(data)>>(i%4)])
				assert.NoError(t, err)
			})
		}
		writers.Wait()
		require.NoError(t, set.Close())
	}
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

func checkCursorIsSavedWhenFull(t *testing.T, set *streams.Set, whenFull func()) {
	queue := set.Stream("queue")
	require.NoError(t, queue.SetMeta("cursor", record("cursor", 0, 200)))
	count := fillUp(t, queue)
	whenFull()
	for round := range uint64(5000) {
		require.NoError(t, queue.SetMeta("cursor", record("cursor", 1+round, 200)), "round %d", round)
	}
	assert.ErrorIs(t, queue.SetMeta("cursor", make([]byte, 100<<10)), wal.ErrFull)
	requireIntact(t, queue, count, 1000)
}

func TestACursorIsSavedAtMaxSize(t *testing.T) {
	t.Parallel()
	checkCursorIsSavedWhenFull(t, open(t, testenv.MemDir(t), &wal.Options{MaxSize: 256 << 10}), func() {})
}

func TestNewStreamsCountTowardsMaxSize(t *testing.T) {
	t.Parallel()
	const maxSize = 256 << 10
	set := open(t, testenv.MemDir(t), &wal.Options{SegmentSize: smallSegment, MaxSize: maxSize})
	var err error
	for i := 0; i < 4000 && err == nil; i++ {
		err = set.Stream(fmt.Sprintf("%0200d", i)).Reset(100)
		require.LessOrEqual(t, set.Stats().Log.LiveBytes, int64(maxSize))
	}
	assert.ErrorIs(t, err, wal.ErrFull)
}

func TestAChangeThatChangesNothingWritesNothing(t *testing.T) {
	t.Parallel()
	set := open(t, testenv.MemDir(t), nil)
	fill(t, set.Stream("s"), 2, 10)
	require.NoError(t, set.Stream("s").SetMeta("key", []byte("value")))
	var b streams.Batch
	b.Append("s")
	b.TruncateFront("s", 1)
	b.TruncateBack("s", 3)
	b.SetMeta("s", "key", []byte("value"))
	b.SetMeta("unwritten", "key", nil)
	b.Reset("unwritten", 1)
	b.Delete("unwritten")
	before := set.Stats().Log.Next
	require.NoError(t, errors.Join(set.Commit(&b), set.Stream("s").SetMeta("other", nil)))
	assert.Equal(t, before, set.Stats().Log.Next)
}

func sizeOfFiles(t *testing.T, dir string) (size int64) {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, entry := range entries {
		info, err := entry.Info()
		require.NoError(t, err)
		size += info.Size()
	}
	return size
}

func TestAnEmptiedSetGivesItsSpaceBack(t *testing.T) {
	t.Parallel()
	for _, closes := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			dir := testenv.MemDir(t)
			set := open(t, dir, nil)
			fill(t, set.Stream("queue"), 100, 100<<10)
			fill(t, set.Stream("small"), 3, 100)
			require.NoError(t, set.Stream("queue").TruncateFront(101))
			if closes {
				require.NoError(t, set.Close())
			}
			time.Sleep(2 * time.Minute)
			assert.Less(t, sizeOfFiles(t, dir), int64(1<<20))
			if closes {
				set = open(t, dir, nil)
			}
			requireIntact(t, set.Stream("small"), 3, 100)
			assert.Equal(t, streams.StreamStats{First: 101, Next: 101}, set.Stream("queue").Stats())
			assert.Equal(t, streams.StreamStats{First: 1, Next: 4, LiveBytes: 3 * 136}, set.Stream("small").Stats())
		})
	}
}

func TestReclaimingReadsInSequence(t *testing.T) {
	t.Parallel()
	const count = 20_000
	dir := testenv.MemDir(t)
	spy := spyfs.Mount(t, dir)
	set := open(t, dir, &wal.Options{CacheSize: -1})
	var b streams.Batch
	for range count {
		b.Append("a", nil)
		b.Append("b", nil)
	}
	require.NoError(t, errors.Join(set.Commit(&b), set.Stream("b").TruncateFront(count)))
	spy.Take("read")
	require.NoError(t, set.MoveAround(func() {}))
	assert.Less(t, len(spy.Take("read")), count/100)
	requireIntact(t, set.Stream("a"), count, 0)
}

func TestASetOverALoweredMaxSizeRestsAndDropsCheaply(t *testing.T) {
	t.Parallel()
	for _, maxSize := range []int64{64 << 10, 3 << 20} {
		synctest.Test(t, func(t *testing.T) {
			dir := testenv.MemDir(t)
			set := open(t, dir, nil)
			fill(t, set.Stream("s"), 1000, 4000)
			require.NoError(t, errors.Join(set.Stream("s").SetMeta("cursor", make([]byte, 100)), set.Close()))

			set = open(t, dir, &wal.Options{MaxSize: maxSize})
			synctest.Wait()
			assert.Zero(t, set.Stats().RewrittenBytes)
			_, err := set.Stream("s").Append(nil)
			require.ErrorIs(t, err, wal.ErrFull)
			require.NoError(t, set.Stream("s").SetMeta("cursor", make([]byte, 10)))
			for next := uint64(1000); next > 900; next-- {
				require.NoError(t, set.Stream("s").TruncateBack(next))
			}
			synctest.Wait()
			assert.Less(t, set.Stats().RewrittenBytes, 3*set.Stats().LiveBytes)
			require.NoError(t, set.Stream("s").TruncateFront(900))
			fill(t, set.Stream("s"), 1, 4000)
		})
	}
}
