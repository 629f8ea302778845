package wal_test

import (
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// onEachMedium runs test with a directory on disk, and with one on forced pmem.
func onEachMedium(t *testing.T, test func(t *testing.T, dir string)) {
	t.Run("disk", func(t *testing.T) {
		if testenv.WithForce(t, "") {
			test(t, t.TempDir())
		}
	})
	t.Run("forced pmem", func(t *testing.T) {
		if testenv.WithForce(t, "1") {
			test(t, testenv.MemDir(t))
		}
	})
}

func TestRecordLargerThanASegment(t *testing.T) {
	onEachMedium(t, func(t *testing.T, dir string) {
		large := pattern("large;", 5*smallSegment+1)
		want := [][]byte{large, []byte("between"), large, large, []byte("after")}
		writeLog(t, dir, walfile.Auto, want)

		// Limits bind what is appended, never what is read.
		for _, opts := range []wal.Options{{}, {MaxRecordSize: 1}, {MaxRecordSize: 1, SegmentSize: smallSegment, ReadOnly: true}} {
			log := openLog(t, dir, opts)
			requireRecords(t, log, want)
			require.NoError(t, log.Close())
		}
	})
}

func TestRecordOverTheLimit(t *testing.T) {
	onEachMedium(t, func(t *testing.T, dir string) {
		const limit = 1000
		log := openLog(t, dir, wal.Options{MaxRecordSize: limit})
		_, err := log.Append([]byte("refused with its neighbour"), make([]byte, limit+1))
		require.ErrorIs(t, err, wal.ErrTooLarge)
		assert.ErrorContains(t, err, dir)

		want := [][]byte{pattern("a", limit), pattern("b", limit)}
		last, err := log.Append(want...)
		require.NoError(t, err)
		assert.EqualValues(t, 2, last)
		require.NoError(t, log.Close())
		requireRecords(t, openLog(t, dir, wal.Options{}), want)
	})
}

func TestRecordsThatJustFitASegment(t *testing.T) {
	t.Parallel()
	onEachMedium(t, func(t *testing.T, dir string) {
		var want [][]byte
		log := openLog(t, dir, wal.Options{SegmentSize: smallSegment})
		for size := smallSegment - 6000; size < smallSegment+200; size += 199 {
			want = append(want, pattern(fmt.Sprint(size), size))
			appendAll(t, log, want[len(want)-1:])
		}
		require.NoError(t, log.Close())
		requireRecords(t, openLog(t, dir, wal.Options{}), want)
	})
}

func TestEmptyRecordsAndCalls(t *testing.T) {
	onEachMedium(t, func(t *testing.T, dir string) {
		log := openLog(t, dir, wal.Options{})
		appendNothing := func(want [][]byte) {
			commits := log.Stats().Commits
			_, err := log.Append()
			require.NoError(t, err)
			_, err = log.Append([][]byte{}...)
			require.NoError(t, err)
			assert.Equal(t, commits, log.Stats().Commits)
			requireRecords(t, log, want)
		}
		appendNothing(nil)

		want := [][]byte{nil, {}, {0}, nil}
		for i := range want {
			appendAll(t, log, want[i:i+1])
		}
		appendNothing(want)
		require.NoError(t, log.Close())
		requireRecords(t, openLog(t, dir, wal.Options{}), want)
	})
}

func TestIndexOutOfRange(t *testing.T) {
	dir := t.TempDir()
	log := openLog(t, dir, wal.Options{})
	appendAll(t, log, sampleRecords(3))
	for _, index := range []uint64{0, 4, math.MaxUint64} {
		_, err := log.Read(index)
		assert.ErrorIs(t, err, wal.ErrNotFound, index)
		assert.ErrorContains(t, err, dir)
	}
	for _, from := range []uint64{0, 5, math.MaxUint64} {
		assert.ErrorIs(t, onlyError(t, log, from), wal.ErrNotFound, from)
	}
	assert.NoError(t, onlyError(t, log, 4))
}

// onlyError returns the error, if any, of an iteration that must give no record.
func onlyError(t *testing.T, log *wal.Log, from uint64) (only error) {
	t.Helper()
	for _, err := range log.Records(from) {
		require.Error(t, err)
		require.NoError(t, only)
		only = err
	}
	return only
}

func TestRecordsStopsAtTheEndItSaw(t *testing.T) {
	log := openLog(t, t.TempDir(), wal.Options{SegmentSize: smallSegment})
	want := sampleRecords(50)
	appendAll(t, log, want)
	for record, err := range log.Records(1) {
		require.NoError(t, err)
		require.LessOrEqual(t, record.Index, uint64(len(want)))
		appendAll(t, log, [][]byte{record.Data})
	}
	requireRecords(t, log, slices.Concat(want, want))
}

func TestClosedLog(t *testing.T) {
	dir := t.TempDir()
	log := openLog(t, dir, wal.Options{})
	appendAll(t, log, sampleRecords(1))
	require.NoError(t, log.Close())

	_, appendErr := log.Append([]byte("late"))
	_, readErr := log.Read(1)
	for call, err := range map[string]error{"Append": appendErr, "Read": readErr, "Records": onlyError(t, log, 1), "Close": log.Close()} {
		assert.ErrorIs(t, err, wal.ErrClosed, call)
		assert.ErrorIs(t, err, fs.ErrClosed, call)
		assert.ErrorContains(t, err, dir, call)
	}
}

func TestCloseAmongWriters(t *testing.T) {
	t.Parallel()
	onEachMedium(t, func(t *testing.T, dir string) {
		log := openLog(t, dir, wal.Options{SegmentSize: smallSegment})
		var (
			writers      sync.WaitGroup
			acknowledged sync.Map
			count        atomic.Int64
		)
		for writer := range 16 {
			writers.Go(func() {
				for call := 0; ; call++ {
					record := pattern(fmt.Sprintf("%d/%d;", writer, call), 500)
					index, err := log.Append(record)
					if err != nil {
						assert.ErrorIs(t, err, wal.ErrClosed)
						return
					}
					acknowledged.Store(index, record)
					if count.Add(1) == 1000 {
						assert.NoError(t, log.Close())
					}
				}
			})
		}
		writers.Wait()

		// Close commits what is queued, and what it refuses never appears.
		records := readAll(t, openLog(t, dir, wal.Options{}))
		require.Zero(t, count.Load()-int64(len(records)), "acknowledged records less those in the log")
		for i, record := range records {
			want, _ := acknowledged.Load(uint64(i + 1))
			require.Equal(t, want, record)
		}
	})
}

func TestEveryMethodOpensEveryOthersLog(t *testing.T) {
	t.Parallel()
	if !testenv.WithForce(t, "1") {
		return
	}
	want := sampleRecords(60)
	for _, writer := range walfile.Methods() {
		t.Run(writer.String(), func(t *testing.T) {
			t.Parallel()
			needMethod(t, writer)
			original := t.TempDir()
			writeLog(t, original, writer, want[:50])
			for _, method := range walfile.Methods() {
				t.Run(method.String(), func(t *testing.T) {
					needMethod(t, method)
					dir := filepath.Join(t.TempDir(), "copy")
					require.NoError(t, os.CopyFS(dir, os.DirFS(original)))
					log := openLog(t, dir, wal.Options{Method: method, SegmentSize: smallSegment})
					assert.Equal(t, method, log.Stats().Method)
					appendAll(t, log, want[50:])
					requireRecords(t, log, want)
				})
			}
		})
	}
}
