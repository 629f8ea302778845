package medium

import (
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/testlog"
)

// inBubble runs a test in which the flush interval passes only if the test sleeps.
func inBubble(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) { test(t, newFixture(t)) })
}

func (x *fixture) commit(records int) error {
	commit, offset := x.Encode(records)
	err := x.sink.Commit(commit, offset, x.End())
	if err == nil {
		x.catalog.Advance(x.End())
	}
	return err
}

func (x *fixture) assertAllReadable() {
	x.t.Helper()
	for index, next := x.catalog.View().Bounds(); index < next; index++ {
		data, err := x.catalog.Read(x.catalog.View(), index, nil)
		require.NoError(x.t, err)
		require.Equal(x.t, testlog.Data(index), data)
	}
}

// assertAllFlushed closes the ring, so that the segment alone answers.
func (x *fixture) assertAllFlushed() {
	x.t.Helper()
	assert.Equal(x.t, x.end(), x.head())
	assert.Equal(x.t, x.End(), x.flusher.Flushed(format.Position{}))
	assert.Equal(x.t, Backlog{Capacity: x.ring.capacity}, x.flusher.Backlog())
	require.NoError(x.t, x.reader.Close())
	x.assertAllReadable()
}

func TestSmallCommitWaitsInTheRingForTheFlushInterval(t *testing.T) {
	inBubble(t, func(t *testing.T, x *fixture) {
		require.NoError(t, x.commit(2))
		time.Sleep(flushInterval - time.Nanosecond)
		synctest.Wait()
		assert.Empty(t, x.spy.Take("write"))
		assert.Equal(t, Backlog{x.ring.capacity, 2 * testlog.RecordSize, 2, flushInterval - time.Nanosecond}, x.flusher.Backlog())
		x.assertAllReadable()

		time.Sleep(time.Nanosecond)
		synctest.Wait()
		x.assertAllFlushed()
	})
}

func TestRecordsAreReadableWhereverTheyLie(t *testing.T) {
	inBubble(t, func(t *testing.T, x *fixture) {
		for records := 1; x.End().Index < 5*ringRecords; records += 2 { // the last ones bypass the ring
			require.NoError(t, x.commit(records))
			x.assertAllReadable()
		}
		require.NoError(t, x.commit(1))
		require.NoError(t, x.flusher.Flush(x.End()))
		x.assertAllFlushed()
	})
}

func TestCommitLargerThanTheRingFollowsTheBacklogToTheSegment(t *testing.T) {
	inBubble(t, func(t *testing.T, x *fixture) {
		require.NoError(t, x.commit(1))
		require.NoError(t, x.commit(ringRecords+1))
		x.assertAllFlushed()
	})
}

func TestFullRingHoldsCommitsUntilTheSegmentIsSynced(t *testing.T) {
	inBubble(t, func(t *testing.T, x *fixture) {
		disk, done, start := make(chan struct{}), make(chan error, 1), x.head()
		x.spy.Before(func(c spyfs.Call) error {
			if c.Op == "fdatasync" {
				<-disk
			}
			return nil
		})
		for range ringRecords {
			assert.NoError(t, x.commit(1))
		}
		go func() { done <- x.commit(1) }()
		synctest.Wait()
		assert.Empty(t, done)
		assert.Equal(t, start, x.head())

		close(disk)
		require.NoError(t, <-done)
		require.NoError(t, x.flusher.Flush(x.End()))
		x.assertAllFlushed()
	})
}

func TestFailedFlushIsFinalAndTheRingKeepsTheRecords(t *testing.T) {
	for _, op := range []string{"write", "fdatasync"} {
		inBubble(t, func(t *testing.T, x *fixture) {
			start := x.head()
			require.NoError(t, x.commit(3))
			x.spy.Fail(syscall.EIO, op)
			assert.ErrorIs(t, x.flusher.Flush(x.End()), syscall.EIO)
			x.spy.Before(nil)
			assert.ErrorIs(t, x.commit(1), syscall.EIO)
			assert.Equal(t, start, x.head())
			assert.Equal(t, start.Durable, x.flusher.Flushed(x.End()))
			x.assertAllReadable()
		})
	}
}

func TestRestartCarriesTheEpochToLaterHeads(t *testing.T) {
	for _, records := range []int{1, ringRecords} {
		inBubble(t, func(t *testing.T, x *fixture) {
			x.State.Epoch++
			require.NoError(t, x.sink.Restart(x.end()))
			assert.Equal(t, x.end(), x.head())
			require.NoError(t, x.commit(records))
			require.NoError(t, x.flusher.Flush(x.End()))
			x.assertAllFlushed()
		})
	}
}
