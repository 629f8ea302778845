package wal_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// bytesIn adds up the sizes of a directory's files.
func bytesIn(t *testing.T, dir string) (total int64) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, entry := range entries {
		if info, err := entry.Info(); !errors.Is(err, fs.ErrNotExist) { // it is being recycled
			require.NoError(t, err)
			total += info.Size()
		}
	}
	return total
}

// appendMebibytes returns the next index.
func appendMebibytes(t *testing.T, log *wal.Log, n int) uint64 {
	t.Helper()
	record := make([]byte, 32<<10)
	for range 32 * n {
		_, err := log.Append(record)
		require.NoError(t, err)
	}
	return boundsOf(log)[1]
}

func TestSegmentsDoNotGrowUnlessTheyAreFilled(t *testing.T) {
	log := openLog(t, testenv.MemDir(t), wal.Options{})
	for round := range uint64(10) {
		require.NoError(t, log.Reset(100*(round+1)))
		_, err := log.Append([]byte{1})
		require.NoError(t, err)
		require.EqualValues(t, smallSegment, log.Stats().DiskBytes)
	}
}

func TestEmptiedLogGivesItsSpaceBack(t *testing.T) {
	opts := wal.Options{SegmentSize: 1 << 20}
	for name, empty := range map[string]func(log *wal.Log, next uint64) error{
		"TruncateFront": (*wal.Log).TruncateFront,
		"TruncateBack":  func(log *wal.Log, _ uint64) error { return log.TruncateBack(boundsOf(log)[0]) },
		"Reset":         (*wal.Log).Reset,
	} {
		for when, wait := range map[string]func(*wal.Log) error{
			"within a minute": func(*wal.Log) error { time.Sleep(time.Minute); return nil },
			"at Close":        (*wal.Log).Close,
		} {
			t.Run(name+" "+when, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					dir := testenv.MemDir(t)
					log := openLog(t, dir, opts)
					require.NoError(t, log.TruncateFront(appendMebibytes(t, log, 3)-1))
					require.NoError(t, empty(log, appendMebibytes(t, log, 2)))
					bounds := boundsOf(log)
					require.NoError(t, wait(log))
					assert.Less(t, bytesIn(t, dir), int64(1<<20))

					_ = log.Close() // it may be already
					log = openLog(t, dir, opts)
					requireNumbered(t, log, bounds[0], appendNumbered(t, log, 1))
				})
			})
		}
	}
}

func TestShrunkLogStartsSmallAndKeepsItsFollowers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log := openLog(t, testenv.MemDir(t), wal.Options{SegmentSize: 1 << 20})
		next := appendMebibytes(t, log, 3)
		records, _ := startFollower(t.Context(), log, next-1)
		require.Equal(t, next-1, receive(t, records).Index)
		require.NoError(t, log.TruncateFront(next))
		time.Sleep(time.Minute)
		appendNumbered(t, log, 1)
		assert.Equal(t, wal.Record{Index: next, Data: numbered(next)}, receive(t, records))
		assert.EqualValues(t, smallSegment, log.Stats().DiskBytes)
	})
}

func TestCloseWaitsForTheDeletionsOfAnIdleLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, gate := reopenGated(t, "remove")
		require.NoError(t, log.TruncateFront(290))
		gate.arm()
		time.Sleep(time.Minute)
		receive(t, gate.reached)
		closed := inBackground(log.Close)
		synctest.Wait()
		require.Empty(t, closed, "the files would stay, as their directory is closed")
		gate.release()
		require.NoError(t, receive(t, closed))
	})
}

func TestCappedLogKeepsToTheGuidesBoundOnDiskUse(t *testing.T) {
	const maxSize = 2 << 20
	const bound = maxSize*22/10 + 6*smallSegment
	inMemoryAsDiskAndPmem(t, func(t *testing.T, dir string) {
		// Each takes about twice its size: alone in its segment, or on pmem in its cache line.
		for name, sizes := range map[string][]int{
			"over half a segment":       {30 << 10},
			"over a segment, and small": {60 << 10, 5 << 10},
			"empty":                     {0},
		} {
			dir := filepath.Join(dir, name)
			log := openLog(t, dir, wal.Options{MaxSize: maxSize, SegmentSize: smallSegment})
			if name == "empty" && log.Stats().Method != walfile.PmemDrain {
				continue
			}
			var peak int64
			record := make([]byte, sizes[0])
			for n, truncations := 0, 0; truncations < 6; n++ {
				_, err := log.Append(record[:sizes[n%len(sizes)]])
				if !errors.Is(err, wal.ErrFull) {
					require.NoError(t, err)
					continue
				}
				peak = max(peak, bytesIn(t, dir))
				first, next := log.Bounds()
				require.NoError(t, log.TruncateFront(first+(next-first)/7))
				truncations++
			}
			assert.LessOrEqual(t, peak, int64(bound), name)
			assert.Greater(t, peak, int64(2*maxSize), "%s no longer comes near the bound", name)
			require.NoError(t, log.Close())
		}
	})
}
