package wal_test

import (
	"context"
	"errors"
	"math"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// filledBuckets checks a histogram's bounds, and returns the counts that are not zero by bound.
func filledBuckets[T int | time.Duration](t *testing.T, buckets []wal.Bucket[T], largest T) (counts map[T]uint64, total uint64) {
	counts = map[T]uint64{}
	var below T
	for _, bucket := range buckets {
		require.Greater(t, bucket.Max, below)
		if below = bucket.Max; bucket.Count > 0 {
			counts[bucket.Max] = bucket.Count
			total += bucket.Count
		}
	}
	require.Equal(t, largest, below)
	return counts, total
}

func TestStatsCountCallsRecordsAndBytes(t *testing.T) {
	inMemoryAsDiskAndPmem(t, func(t *testing.T, dir string) {
		const calls, callBytes = 128, 32 + 48
		log := openLog(t, dir, wal.Options{})
		for range calls {
			_, err := log.Append(nil, []byte("nine long"))
			require.NoError(t, err)
		}
		require.NoError(t, log.TruncateFront(21))
		s := log.Stats()
		assert.Equal(t, []uint64{21, 2*calls + 1, calls, 2 * calls, calls * callBytes, calls},
			[]uint64{s.First, s.Next, s.Appends, s.Records, s.Bytes, s.Commits})
		assert.EqualValues(t, (calls-10)*callBytes, s.LiveBytes)
		groups, _ := filledBuckets(t, s.GroupSizes, math.MaxInt)
		assert.Equal(t, map[int]uint64{1: calls}, groups)
		_, timed := filledBuckets(t, s.CommitLatency, math.MaxInt64)
		if s.Method == walfile.PmemDrain {
			timed *= 64
		}
		assert.EqualValues(t, calls, timed)
	})
}

func TestStatsShowASlowCommitAndTheGroupBehindIt(t *testing.T) {
	const slow = time.Second
	synctest.Test(t, func(t *testing.T) {
		log, gate := openGated(t, testenv.MemDir(t), "fdatasync", wal.Options{})
		appendNumbered(t, log, 1) // makes the first segment
		last := holdCommit(t, log, gate)
		time.Sleep(slow) // before the next group waits for a mutex, which stops the bubble's clock
		for range 7 {
			var err error
			last, err = log.AppendAsync(nil)
			require.NoError(t, err)
		}
		require.EqualValues(t, 1, log.Stats().Appends)
		gate.release()
		require.NoError(t, log.Close())

		s := log.Stats()
		assert.Equal(t, []uint64{last, 3}, []uint64{s.Appends, s.Commits})
		groups, _ := filledBuckets(t, s.GroupSizes, math.MaxInt)
		assert.Equal(t, map[int]uint64{1: 2, 8: 1}, groups)
		latencies, _ := filledBuckets(t, s.CommitLatency, math.MaxInt64)
		var ceiling float64
		for bound, count := range latencies {
			ceiling += bound.Seconds() * float64(count)
		}
		assert.Equal(t, slow, s.CommitLatencySum)
		assert.LessOrEqual(t, s.CommitLatencySum.Seconds(), ceiling)
	})
}

func TestStatsCountARecordAsSoonAsItIsDurable(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	inMemoryAsDiskAndPmem(t, func(t *testing.T, dir string) {
		for name, opts := range map[string]wal.Options{
			"plain":    {},
			"buffered": {BufferPath: filepath.Join(dir, "buffer"), BufferSize: smallBuffer},
		} {
			log := openLog(t, filepath.Join(dir, name), opts)
			for range 2000 {
				index, err := log.AppendAsync(nil)
				require.NoError(t, err)
				// Polling looks sooner after the commit than a wake-up would.
				for err = context.Canceled; errors.Is(err, context.Canceled); runtime.Gosched() {
					err = log.WaitDurable(ended, index)
				}
				s := log.Stats()
				require.NoError(t, err)
				require.Equal(t, []uint64{index, index, index}, []uint64{s.Appends, s.Records, s.Commits}, name)
			}
		}
	})
}

func TestStatsCountEverySync(t *testing.T) {
	if !testenv.WithForce(t, "") { // the spy sees no fences
		return
	}
	for name, opts := range map[string]wal.Options{
		"fdatasync":     {Method: walfile.Fdatasync},
		"open_datasync": {Method: walfile.OpenDatasync},
		"msync":         {Method: walfile.Msync},
		"buffer":        {Method: walfile.Fdatasync, BufferSize: smallBuffer},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				root := testenv.MemDir(t)
				if opts.SegmentSize = smallSegment; opts.BufferSize > 0 {
					opts.BufferPath = filepath.Join(root, "buffer")
				}
				spy := spyfs.Mount(t, root)
				log := openLog(t, filepath.Join(root, "log"), opts)
				require.Zero(t, log.Stats().Syncs)
				spy.Take()
				appendNumbered(t, log, 100)
				require.NoError(t, errors.Join(log.SetMeta("key", []byte("value")), log.TruncateFront(50), log.TruncateBack(90)))
				synctest.Wait()
				syncs := slices.DeleteFunc(spy.Take("fsync", "fdatasync", "syncdir", "msync", "write"), func(call spyfs.Call) bool {
					return call.Op == "write" && call.Flag&vfs.Dsync == 0
				})
				assert.EqualValues(t, len(syncs), log.Stats().Syncs)
			})
		})
	}
}

func TestStatsCountOneSyncForACommit(t *testing.T) {
	inMemoryAsDiskAndPmem(t, func(t *testing.T, dir string) {
		log := openLog(t, dir, wal.Options{})
		appendNumbered(t, log, 1) // makes the first segment
		before := log.Stats().Syncs
		for range 100 {
			_, err := log.Append(nil)
			require.NoError(t, err)
		}
		assert.Equal(t, before+100, log.Stats().Syncs)
	})
}

func TestStatsNameAFailureButNotARefusal(t *testing.T) {
	dir := testenv.MemDir(t)
	spy := spyfs.Mount(t, dir)
	opts := wal.Options{Method: walfile.Fdatasync, MaxSize: 64}
	log := openLog(t, dir, opts)
	appendAll(t, log, [][]byte{nil})
	_, err := log.Append(nil, nil)
	require.ErrorIs(t, err, wal.ErrFull)
	require.NoError(t, log.Close())
	assert.Empty(t, log.Stats().Failure)

	log = openLog(t, dir, opts)
	spy.Fail(syscall.EIO, "fdatasync")
	_, err = log.Append(nil)
	require.ErrorIs(t, err, wal.ErrFailed)
	failure := log.Stats().Failure
	assert.Contains(t, failure, syscall.EIO.Error())
	require.ErrorIs(t, log.Close(), wal.ErrFailed)
	assert.Equal(t, failure, log.Stats().Failure)
}
