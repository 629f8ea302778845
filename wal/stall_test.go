package wal_test

import (
	"context"
	"errors"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/wal/internal/format"
)

// reopenGated is openGated for a log of 300 numbered records in small segments. Nothing is going on in the background.
func reopenGated(t *testing.T, held string) (*wal.Log, *callGate) {
	dir, opts := testenv.MemDir(t), wal.Options{SegmentSize: smallSegment, CacheSize: -1}
	log := openLog(t, dir, opts)
	appendNumbered(t, log, 300)
	require.NoError(t, log.Close())
	return openGated(t, dir, held, opts)
}

// appendMore appends 200 numbered records, which fill several small segments.
func appendMore(log *wal.Log) (err error) {
	_, next := log.Bounds()
	for index := next; index < next+200 && err == nil; index++ {
		_, err = log.Append(numbered(index))
	}
	return err
}

func TestBufferedAppendsGoOnAndAreReadWhileTheDiskIsStalled(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	b := openBuffered(t, testenv.MemDir(t))
	b.add(t, 1)
	reader := openLog(t, b.dir, wal.Options{ReadOnly: true})
	b.stalled.Store(true)
	require.NoError(t, receive(t, inBackground(func() (err error) {
		for index := 2; index <= 25 && err == nil; index++ {
			_, err = b.Append(kilo(index))
		}
		return err
	})))
	requireRecords(t, reader, kilos(25))
}

// Should the buffer be lost, only the lock file shows how far the segments were durable.
func TestFlushCopiesThePublishedEndToTheLockFile(t *testing.T) {
	withStillClock(t, func(t *testing.T, b *bufferedLog) {
		b.add(t, 3)
		time.Sleep(time.Second)
		end, ok := format.ParseEnds((*[2 * format.Line]byte)(contentOf(t, filepath.Join(b.dir, "lock"))))
		require.True(t, ok)
		assert.EqualValues(t, b.count+1, end.Durable.Index)
	})
}

func TestCallsThatGaveUpOnAStalledDiskLeaveNothingBehind(t *testing.T) {
	log, gate := openGated(t, testenv.MemDir(t), "fdatasync", wal.Options{})
	appendNumbered(t, log, 1)
	holdCommit(t, log, gate)
	before, record := runtime.NumGoroutine(), make([]byte, 1000)
	var callers sync.WaitGroup
	for range 200 {
		callers.Go(func() {
			for range 10 {
				ctx, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
				_, err := log.AppendContext(ctx, record)
				cancel()
				assert.ErrorIs(t, err, context.DeadlineExceeded)
			}
		})
	}
	callers.Wait()
	// The next group has a leader, one goroutine makes room, and Eventually has its own.
	require.Eventually(t, func() bool { return runtime.NumGoroutine() <= before+4 }, hangLimit, time.Millisecond)
	gate.release()
	_, err := log.Append(record)
	require.NoError(t, err)
}

func TestStatsDoNotWaitForTheDisk(t *testing.T) {
	for name, change := range map[string]func(*wal.Log) error{
		"Append":        func(log *wal.Log) error { _, err := log.Append(make([]byte, smallSegment)); return err },
		"TruncateFront": func(log *wal.Log) error { return log.TruncateFront(200) },
		"TruncateBack":  func(log *wal.Log) error { return log.TruncateBack(200) },
		"Reset":         func(log *wal.Log) error { return log.Reset(200) },
		"SetMeta":       func(log *wal.Log) error { return log.SetMeta("key", []byte("value")) },
		"Close":         (*wal.Log).Close,
	} {
		t.Run(name, func(t *testing.T) {
			log, gate := reopenGated(t, "fdatasync")
			want := log.Stats()
			gate.arm()
			changed := inBackground(func() error { return change(log) })
			receive(t, gate.reached)
			stats := make(chan wal.Stats, 1)
			go func() { stats <- log.Stats() }()
			got := receive(t, stats)
			assert.Equal(t, []uint64{1, 301}, []uint64{got.First, got.Next})
			assert.Equal(t, want.LiveBytes, got.LiveBytes)
			gate.release()
			require.NoError(t, receive(t, changed))
		})
	}
}

func TestAppendThatBypassesTheBufferEndsWithItsContext(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	for name, buffered := range map[string]int{"empty ring": 0, "ring to flush": 5} {
		t.Run(name, func(t *testing.T) {
			b := openBuffered(t, testenv.MemDir(t))
			b.store(t, 100) // which leaves room in the segment
			b.store(t, 100)
			b.stalled.Store(true)
			b.add(t, buffered)
			ctx, cancel := context.WithTimeout(t.Context(), glance)
			defer cancel()
			var last uint64
			require.ErrorIs(t, receive(t, inBackground(func() (err error) {
				last, err = b.AppendContext(ctx, kilos(b.count + 40)[b.count:]...)
				return err
			})), context.DeadlineExceeded)
			b.resume()
			require.NoError(t, b.WaitDurable(t.Context(), last))
			requireRecords(t, b.Log, kilos(max(b.count, int(last))))
		})
	}
}

func TestStalledReaderDelaysNoWriter(t *testing.T) {
	for name, truncate := range map[string]func(*wal.Log) error{
		"TruncateFront": func(log *wal.Log) error { return log.TruncateFront(250) },
		"TruncateBack":  func(log *wal.Log) error { return log.TruncateBack(1) },
		"Reset":         func(log *wal.Log) error { return log.Reset(1000) },
	} {
		t.Run(name, func(t *testing.T) {
			log, gate := reopenGated(t, "read")
			_, err := log.Read(100) // opens its segment
			require.NoError(t, err)
			gate.arm()
			read := inBackground(func() error { _, err := log.Read(100); return err })
			receive(t, gate.reached)
			require.NoError(t, receive(t, inBackground(func() error { return errors.Join(truncate(log), appendMore(log)) })))
			gate.release()
			if err := receive(t, read); err != nil {
				require.ErrorIs(t, err, wal.ErrNotFound)
			}
		})
	}
}

func TestOnlyTheTruncationWaitsForItsDeletions(t *testing.T) {
	log, gate := reopenGated(t, "remove")
	gate.arm()
	truncated := inBackground(func() error { return log.TruncateFront(290) })
	receive(t, gate.reached)
	require.NoError(t, receive(t, inBackground(func() error { return errors.Join(appendMore(log), log.SetMeta("key", []byte("value"))) })))
	assert.Empty(t, truncated)
	gate.release()
	require.NoError(t, receive(t, truncated))
	requireNumbered(t, log, 290, 501)
}

// TruncateBack gives segment numbers out again while the files that had them are still being disposed of.
func TestSlowDeletionSparesTheSegmentThatTakesItsName(t *testing.T) {
	for _, held := range []string{"rename", "remove"} {
		t.Run(held, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				log, gate := reopenGated(t, held)
				gate.arm()
				truncated := inBackground(func() error { return log.TruncateBack(10) })
				receive(t, gate.reached)
				appended := inBackground(func() error { return errors.Join(appendMore(log), appendMore(log)) })
				synctest.Wait()
				gate.release()
				require.NoError(t, errors.Join(receive(t, truncated), receive(t, appended), log.Close()))
				requireNumbered(t, openLog(t, filepath.Dir(log.Segments()[0].Path), wal.Options{}), 1, 410)
			})
		})
	}
}

func TestAppendsThatWaitForRoomAreAdmittedInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const full, large = 128, 100
		log := openLog(t, testenv.MemDir(t), wal.Options{MaxSize: full << 10})
		appendAll(t, log, kilos(full))
		var callers sync.WaitGroup
		for place, size := range []int{large<<10 - 32, kiloSize, kiloSize, kiloSize, kiloSize} {
			callers.Go(func() {
				last, err := log.AppendContext(t.Context(), make([]byte, size))
				assert.NoError(t, err)
				assert.EqualValues(t, full+1+place, last)
			})
			synctest.Wait()
		}
		require.NoError(t, log.TruncateFront(large))
		synctest.Wait()
		_, err := log.Append(nil)
		assert.ErrorIs(t, err, wal.ErrFull, "it fits, but would pass the others")
		require.NoError(t, log.TruncateFront(full))
		callers.Wait()
	})
}
