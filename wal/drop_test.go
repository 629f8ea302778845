package wal_test

import (
	"context"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
)

const dropCap = 256 << 10

func dropping() wal.Options {
	return wal.Options{MaxSize: dropCap, DropOldest: true, SegmentSize: smallSegment}
}

func sizeOf(record []byte) int64 { return int64(32+len(record)+7) &^ 7 }

func TestDropOldestNeedsACap(t *testing.T) {
	err := openError(t, t.TempDir(), wal.Options{DropOldest: true})
	require.ErrorIs(t, err, fs.ErrInvalid)
	require.ErrorContains(t, err, "MaxSize")
}

// passThrough appends a hundred times the cap, and checks each drop against the sizes of the records.
func passThrough(t *testing.T, dir string, options wal.Options, largest int) {
	log, rng := openLog(t, dir, options), rand.New(rand.NewPCG(1, uint64(largest)))
	sizes := []int64{0} // by index; 0 in a gap
	var live, total, earlyDisk int64
	var dropped uint64
	for first := uint64(1); total < 100*dropCap; {
		switch rng.IntN(4<<20/largest + 20) {
		case 0:
			sizes = append(sizes, 0, 0, 0)
			require.NoError(t, log.Skip(uint64(len(sizes))))
		case 1:
			require.NoError(t, log.Close())
			log, dropped = openLog(t, dir, options), 0
		}
		record := pattern(fmt.Sprint(len(sizes), ";"), rng.IntN(largest))
		_, err := log.Append(record)
		require.NoError(t, err)
		sizes, live, total = append(sizes, sizeOf(record)), live+sizeOf(record), total+sizeOf(record)
		stats, wasOver, lastDropped := log.Stats(), live > dropCap, int64(0)
		for ; first < stats.First; first++ {
			if sizes[first] > 0 {
				require.True(t, wasOver)
				live, lastDropped, dropped = live-sizes[first], sizes[first], dropped+1
			}
		}
		if live != stats.LiveBytes || live > dropCap || dropped != stats.Dropped || wasOver && live < dropCap*7/8 && live+lastDropped <= dropCap {
			t.Fatalf("%d bytes are live and %d records dropped, and Stats are %+v", live, dropped, stats)
		}
		if total < 50*dropCap {
			earlyDisk = max(earlyDisk, stats.DiskBytes)
		} else if stats.DiskBytes > earlyDisk*3/2 {
			t.Fatalf("the log takes %d bytes of disk, and took at most %d", stats.DiskBytes, earlyDisk)
		}
	}
	require.LessOrEqual(t, earlyDisk, int64(dropCap*22/10+6*max(smallSegment, 2*largest)))
	require.NoError(t, log.Close())
	for index, label := range heldIn(t, dir).records {
		require.Equal(t, labelOf(pattern(fmt.Sprint(index, ";"), 12))[:len(label)], label)
	}
}

func TestAHundredCapsPassThrough(t *testing.T) {
	t.Parallel()
	for _, largest := range []int{3000, 100_000} {
		t.Run(fmt.Sprint(largest), func(t *testing.T) { passThrough(t, testenv.MemDir(t), dropping(), largest) })
	}
	t.Run("buffered", func(t *testing.T) {
		root, options := testenv.MemDir(t), dropping()
		options.BufferPath, options.BufferSize = filepath.Join(root, "buffer"), 1<<20
		passThrough(t, filepath.Join(root, "log"), options, 8000)
	})
}

func TestAHundredCapsPassThroughPmem(t *testing.T) {
	if testenv.WithForce(t, "1") {
		passThrough(t, testenv.MemDir(t), dropping(), 3000)
	}
}

func TestDroppingAmongManyWriters(t *testing.T) {
	t.Parallel()
	log := openLog(t, testenv.MemDir(t), dropping())
	calls := []func([]byte) (uint64, error){
		func(b []byte) (uint64, error) { return log.Append(b) },
		func(b []byte) (uint64, error) { return log.AppendAsync(b) },
		func(b []byte) (uint64, error) { return log.AppendContext(t.Context(), b) },
	}
	var writers sync.WaitGroup
	for i := range 9 {
		writers.Go(func() {
			for n := range 200 {
				size := 2000
				if i == 0 && n%20 == 0 {
					size = dropCap - 32 // it needs the whole log, while the others keep filling it
				}
				_, err := calls[i%3](make([]byte, size))
				assert.NoError(t, err)
				assert.LessOrEqual(t, log.Stats().LiveBytes, int64(dropCap))
			}
		})
	}
	writers.Wait()
	require.NoError(t, log.WaitDurable(t.Context(), 1800))
	stats := log.Stats()
	require.Equal(t, [2]uint64{stats.First - 1, 1801}, [2]uint64{stats.Dropped, stats.Next})

	_, err := log.Append(make([]byte, dropCap))
	require.ErrorIs(t, err, wal.ErrTooLarge)
	require.Equal(t, stats.Dropped, log.Stats().Dropped)
	_, err = log.Read(1)
	require.ErrorIs(t, err, wal.ErrNotFound)
}

func TestDroppingOvertakesAReader(t *testing.T) {
	log := openLog(t, testenv.MemDir(t), dropping())
	appendAll(t, log, kilos(200))
	var last error
	for record, err := range log.Records(1) {
		if last = err; record.Index == 1 {
			appendAll(t, log, kilos(1000))
		}
	}
	require.ErrorIs(t, last, wal.ErrNotFound)
}

func TestDroppingReadsNextToNothing(t *testing.T) {
	const limit = 8 << 20
	dir := testenv.MemDir(t)
	var read atomic.Int64
	spyfs.Intercept(t, dir, func(c spyfs.Call) error {
		if c.Op == "read" {
			read.Add(c.N)
		}
		return nil
	})
	log := openLog(t, dir, wal.Options{MaxSize: limit, DropOldest: true, SegmentSize: 1 << 20})
	batch := kilos(64)
	for log.Stats().Bytes < 3*limit {
		_, err := log.Append(batch...)
		require.NoError(t, err)
	}
	require.Positive(t, read.Load())
	require.Less(t, read.Load(), int64(2*limit/25))
}

func TestDroppingPassesDamage(t *testing.T) {
	dir := testenv.MemDir(t)
	log := openLog(t, dir, dropping())
	appendAll(t, log, kilos(200))
	segments := log.Segments()
	require.NoError(t, log.Close())
	overwriteAt(t, segments[0].Path, 8<<10, make([]byte, segments[0].Size-8<<10))

	log = openLog(t, dir, dropping())
	appendAll(t, log, kilos(600))
	stats := log.Stats()
	require.Equal(t, stats.First-1, stats.Dropped)
	require.Equal(t, int64(stats.Next-stats.First)*sizeOf(kilo(1)), stats.LiveBytes)
	require.NoError(t, log.Close())
	heldIn(t, dir)
}

func TestAppendContextGivesUpOnAStalledDrop(t *testing.T) {
	dir := testenv.MemDir(t)
	synctest.Test(t, func(t *testing.T) {
		var stalls atomic.Bool
		resume := make(chan struct{})
		spyfs.Intercept(t, dir, func(c spyfs.Call) error {
			if stalls.Load() && filepath.Base(c.Path) == "control" && c.Op == "write" {
				<-resume
				return syscall.EIO
			}
			return nil
		})
		log := openLog(t, dir, dropping())
		appendAll(t, log, [][]byte{make([]byte, dropCap-32)})
		synctest.Wait()
		stalls.Store(true)
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			synctest.Wait()
			cancel()
		}()
		last, err := log.AppendContext(ctx, nil)
		require.ErrorIs(t, err, context.Canceled)
		require.Zero(t, last)

		close(resume)
		_, err = log.Append(nil)
		require.ErrorIs(t, err, wal.ErrFailed)
		require.NotErrorIs(t, err, wal.ErrFull)
		require.Zero(t, log.Stats().Dropped)
	})
}
