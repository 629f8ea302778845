package wal_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

func labeled(index uint64, size int) []byte { return pattern(fmt.Sprintf("<%d>", index), size) }

// appendLabeled appends n records in one batch.
func appendLabeled(t *testing.T, log *wal.Log, n, size int) {
	t.Helper()
	_, next := log.Bounds()
	records := make([][]byte, n)
	for i := range records {
		records[i] = labeled(next+uint64(i), size)
	}
	_, err := log.Append(records...)
	require.NoError(t, err)
}

func readLabeled(t *testing.T, log *wal.Log, index uint64, size int) {
	t.Helper()
	data, err := log.Read(index)
	require.NoError(t, err)
	require.True(t, bytes.Equal(labeled(index, size), data), "record %d is %.40q", index, data)
}

func openSpied(t *testing.T, opts wal.Options) (*wal.Log, *spyfs.FS, string) {
	dir := filepath.Join(testenv.MemDir(t), "log")
	spy := spyfs.Mount(t, dir)
	return openLog(t, dir, opts), spy, dir
}

func segmentBytesRead(spy *spyfs.FS) (total int64) {
	for _, call := range spy.Take("read") {
		if !slices.Contains([]string{"control", "lock"}, filepath.Base(call.Path)) {
			total += call.N
		}
	}
	return total
}

// keepUp has a follower, Read and Records each take every batch, over several segments and many times the cache.
func keepUp(t *testing.T, opts wal.Options) (calls int) {
	synctest.Test(t, func(t *testing.T) {
		opts.SegmentSize = smallSegment
		log, spy, _ := openSpied(t, opts)
		followed := make(chan []byte)
		go func() {
			for record, err := range log.Follow(t.Context(), 1) {
				if err == nil {
					followed <- bytes.Clone(record.Data)
				}
			}
		}()
		synctest.Wait()
		for round := range 200 {
			n, size := 1+round%3, round*617%2000
			_, first := log.Bounds()
			appendLabeled(t, log, n, size)
			synctest.Wait()
			// The follower has its first record by now. It alone opens segments read-only, or reads them so.
			for _, call := range spy.Take("open", "read") {
				if call.Flag&3 == 0 && strings.HasSuffix(call.Path, ".wal") {
					calls++
				}
			}
			for record, err := range log.Records(first) {
				require.NoError(t, err)
				require.Equal(t, labeled(record.Index, size), record.Data)
				require.Equal(t, labeled(record.Index, size), <-followed)
				readLabeled(t, log, record.Index, size)
			}
			synctest.Wait()
			calls += len(spy.Take())
		}
	})
	return calls
}

func TestReadersThatKeepUpMakeNoSystemCall(t *testing.T) {
	t.Parallel()
	assert.Zero(t, keepUp(t, wal.Options{CacheSize: 128 << 10}))
	assert.Greater(t, keepUp(t, wal.Options{CacheSize: -1}), 600, "the count must see each read")
}

func TestReadersThatKeepUpOnPmemMakeNoSystemCall(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	assert.Zero(t, keepUp(t, wal.Options{CacheSize: 128 << 10}))
	assert.Zero(t, keepUp(t, wal.Options{BufferPath: filepath.Join(testenv.MemDir(t), "buffer")}))
}

func TestReadingBackwardsReadsEachByteAboutOnce(t *testing.T) {
	t.Parallel()
	const records, size = 4000, 128
	log, spy, dir := openSpied(t, wal.Options{CacheSize: 128 << 10})
	appendLabeled(t, log, records, size)
	for _, log := range []*wal.Log{log, openLog(t, dir, wal.Options{ReadOnly: true, CacheSize: 128 << 10})} {
		readLabeled(t, log, records, size) // a read-only Log first has to index the last segment
		spy.Take()
		for index := uint64(records); index > 0; index-- {
			readLabeled(t, log, index, size)
		}
		assert.InEpsilon(t, records*(size+32), segmentBytesRead(spy), 0.2)
	}
}

func TestReplayLeavesTheCacheAlone(t *testing.T) {
	if testenv.Race() {
		t.Skip("under the race detector a sync.Pool forgets at random, so a replay looks scattered")
	}
	t.Parallel()
	const records, size, hot = 4000, 256, 2000
	log, spy, _ := openSpied(t, wal.Options{CacheSize: 128 << 10})
	appendLabeled(t, log, records, size)
	for index := uint64(records); index >= hot; index-- {
		readLabeled(t, log, index, size)
	}
	requireRecords(t, log, readAll(t, log)) // by Records, and by Read
	spy.Take()
	for index := range uint64(100) {
		readLabeled(t, log, hot+index, size)
	}
	assert.Empty(t, spy.Take())
}

func TestCallersOwnWhatTheCacheReturns(t *testing.T) {
	t.Parallel()
	log, _, _ := openSpied(t, wal.Options{})
	for index := uint64(1); index < 4; index++ {
		data := labeled(index, 100)
		_, err := log.Append(data)
		require.NoError(t, err)
		for range 3 {
			clear(data)
			for record, err := range log.Records(index) {
				require.NoError(t, err)
				require.Equal(t, labeled(index, 100), record.Data)
				clear(record.Data)
			}
			data, err = log.Read(index)
			require.NoError(t, err)
			require.Equal(t, labeled(index, 100), data)
		}
	}
}

func TestCacheShowsNothingThatIsNotDurable(t *testing.T) {
	t.Parallel()
	log, spy, _ := openSpied(t, wal.Options{Method: walfile.Fdatasync})
	appendLabeled(t, log, 1, 10)
	readLabeled(t, log, 1, 10)
	spy.Fail(assert.AnError, "fdatasync")
	_, err := log.Append([]byte("lost"))
	require.ErrorIs(t, err, wal.ErrFailed)
	_, err = log.Read(2)
	require.ErrorIs(t, err, wal.ErrNotFound)
}

func TestCacheShowsNothingThatWasCut(t *testing.T) {
	t.Parallel()
	log, _, dir := openSpied(t, wal.Options{SegmentSize: smallSegment})
	reader := openLog(t, dir, wal.Options{ReadOnly: true})
	both := []*wal.Log{log, reader}
	size := 1000
	refill := func() {
		size++
		_, from := log.Bounds()
		appendLabeled(t, log, 100, size)
		for _, log := range both {
			for index := from; index < from+100; index++ {
				readLabeled(t, log, index, size)
			}
		}
	}
	requireAbsent := func(index uint64, want error) {
		for _, log := range both {
			_, err := log.Read(index)
			require.ErrorIs(t, err, want)
		}
	}
	refill()
	refill()
	require.NoError(t, log.TruncateBack(150))
	requireAbsent(150, wal.ErrNotFound)
	require.NoError(t, log.Skip(160))
	requireAbsent(155, wal.ErrGap)
	refill()
	require.NoError(t, log.TruncateFront(200))
	requireAbsent(199, wal.ErrNotFound)
	require.NoError(t, log.Reset(180))
	refill()
}

// A device that loses a write leaves what was there before: a record that was cut, and is intact.
func TestCacheTakesNoCutRecordThatALostWriteLeft(t *testing.T) {
	t.Parallel()
	dir, opts := t.TempDir(), wal.Options{Method: walfile.Fdatasync}
	log := openLog(t, dir, opts)
	appendLabeled(t, log, 4, 100)
	path, offset := placeOf(t, dir, labeled(3, 100))
	old := contentOf(t, path)
	require.NoError(t, log.TruncateBack(2))
	_, err := log.Append(labeled(2, 100), labeled(33, 100), labeled(44, 100))
	require.NoError(t, err)
	require.NoError(t, log.Close())
	require.NoError(t, os.WriteFile(path, append(contentOf(t, path)[:offset], old[offset:]...), 0o600))

	for _, cacheSize := range []int64{-1, 1 << 20} {
		reader := openLog(t, dir, wal.Options{ReadOnly: true, CacheSize: cacheSize})
		readLabeled(t, reader, 2, 100)
		data, err := reader.Read(3)
		require.ErrorIs(t, err, wal.ErrCorrupt, "CacheSize %d gave %.8q", cacheSize, data)
	}
}

func TestCacheUnderConcurrentReaders(t *testing.T) {
	t.Parallel()
	const records = 3000
	sizeOf := func(index uint64) int { return int(index * 617 % 700) }
	log, _, _ := openSpied(t, wal.Options{CacheSize: 16 << 10, SegmentSize: smallSegment})
	var readers sync.WaitGroup
	for lag := range uint64(4) {
		readers.Add(1)
		go func() {
			defer readers.Done()
			for record, err := range log.Follow(t.Context(), 1) {
				earlier := max(record.Index, 20*lag+1) - 20*lag
				data, readErr := log.Read(earlier)
				ok := assert.NoError(t, err) && assert.NoError(t, readErr) &&
					assert.Equal(t, labeled(record.Index, sizeOf(record.Index)), record.Data) &&
					assert.Equal(t, labeled(earlier, sizeOf(earlier)), data)
				if !ok || record.Index == records {
					return
				}
			}
		}()
	}
	for index := range uint64(records) {
		appendLabeled(t, log, 1, sizeOf(index+1))
	}
	readers.Wait()
}

func TestChecksOfTheFilesBypassTheCache(t *testing.T) {
	t.Parallel()
	log, spy, dir := openSpied(t, wal.Options{})
	appendLabeled(t, log, 10, 100)
	readLabeled(t, log, 5, 100)
	spy.Before(func(call spyfs.Call) error {
		if call.Op == "read" && strings.HasSuffix(call.Path, ".wal") {
			return assert.AnError
		}
		return nil
	})
	readLabeled(t, log, 5, 100)
	err := log.Backup(t.Context(), dir+".copy", nil)
	require.ErrorIs(t, err, assert.AnError)
	require.ErrorIs(t, log.TruncateBack(6), assert.AnError)
}

func TestCacheSizeHasALimit(t *testing.T) {
	t.Parallel()
	require.ErrorIs(t, openError(t, t.TempDir(), wal.Options{CacheSize: math.MaxInt64}), fs.ErrInvalid)
}
