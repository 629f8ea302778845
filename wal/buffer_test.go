package wal_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

const (
	victimBufferVar = "PMEMKIT_TEST_VICTIM_BUFFER"
	smallBuffer     = 64 << 10
	smallRing       = smallBuffer - 4096
	// A kilo record takes 1 KiB in a segment or a ring.
	kiloSize = 1024 - 32
)

// kilos returns the records with indexes from 1 to n.
func kilos(n int) [][]byte {
	records := make([][]byte, n)
	for i := range records {
		records[i] = kilo(i + 1)
	}
	return records
}

func kilo(index int) []byte { return pattern(fmt.Sprintf("kilo %d;", index), kiloSize) }

// A bufferedLog has a small buffer, and a disk that can be stalled or broken.
type bufferedLog struct {
	*wal.Log
	dir, buffer string
	count       int // of records appended
	calls       atomic.Int64
	stalled     atomic.Bool
	writeError  atomic.Pointer[syscall.Errno]
	full, dead  atomic.Bool
	resume      func()
	unmount     func()
}

// openBuffered creates root/log and root/buffer.
func openBuffered(t *testing.T, root string) *bufferedLog {
	t.Helper()
	root, err := filepath.EvalSymlinks(root)
	require.NoError(t, err)
	resumed := make(chan struct{})
	b := &bufferedLog{dir: filepath.Join(root, "log"), buffer: filepath.Join(root, "buffer"), resume: sync.OnceFunc(func() { close(resumed) })}
	require.NoError(t, os.Mkdir(b.dir, 0o700))
	b.unmount = sync.OnceFunc(spyfs.Intercept(t, b.dir, func(call spyfs.Call) error {
		b.calls.Add(1)
		writes := call.Op == "write"
		if writes && b.stalled.Load() {
			<-resumed
		}
		switch errno := b.writeError.Load(); {
		case b.dead.Load():
			return syscall.EIO
		case writes && errno != nil:
			return *errno
		case call.Op == "fallocate" && b.full.Load():
			return syscall.ENOSPC
		}
		return nil
	}))
	b.Log = openLog(t, b.dir, wal.Options{SegmentSize: 1 << 20, BufferPath: b.buffer, BufferSize: smallBuffer, CacheSize: -1})
	t.Cleanup(b.resume)
	return b
}

func (b *bufferedLog) add(t *testing.T, n int) {
	t.Helper()
	for range n {
		b.count++
		last, err := b.Append(kilo(b.count))
		require.NoError(t, err)
		require.EqualValues(t, b.count, last)
	}
}

// store appends n records in one call that is too large for the ring, and so reaches the segment.
func (b *bufferedLog) store(t *testing.T, n int) {
	t.Helper()
	b.count += n
	_, err := b.Append(kilos(b.count)[b.count-n:]...)
	require.NoError(t, err)
	require.Zero(t, b.Stats().Buffer.Fill)
}

// strand leaves records 1 to 40 in a segment, and 41 to 50 only in the ring.
func (b *bufferedLog) strand(t *testing.T) {
	t.Helper()
	b.store(t, 40)
	b.stalled.Store(true)
	b.add(t, 10)
	require.False(t, inSegments(t, b.dir, kilo(41)))
}

// roomy goes on to a segment that has room for several ringfuls.
func (b *bufferedLog) roomy(t *testing.T) {
	t.Helper()
	for range 12 {
		b.store(t, 40)
	}
}

func (b *bufferedLog) crash() {
	b.dead.Store(true)
	b.resume()
	_ = b.Close()
	b.unmount()
}

func inSegments(t *testing.T, dir string, record []byte) bool {
	t.Helper()
	for _, path := range segmentPaths(t, dir) {
		if bytes.Contains(contentOf(t, path), record) {
			return true
		}
	}
	return false
}

func contentOf(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return content
}

// withStillClock runs test on each medium, with a clock that moves only when all goroutines wait.
func withStillClock(t *testing.T, test func(t *testing.T, b *bufferedLog)) {
	inMemoryAsDiskAndPmem(t, func(t *testing.T, root string) {
		synctest.Test(t, func(t *testing.T) { test(t, openBuffered(t, root)) })
	})
}

func runBufferedVictim(t *testing.T, dir string) {
	round, err := strconv.Atoi(os.Getenv(victimRoundVar))
	require.NoError(t, err)
	log := openLog(t, dir, wal.Options{SegmentSize: 4 * smallSegment, BufferPath: os.Getenv(victimBufferVar), BufferSize: smallBuffer})
	for call := (callID{writer: round}); ; call.serial++ {
		last, err := log.Append(call.records()...)
		require.NoError(t, err)
		fmt.Println(last, call.writer, call.serial)
	}
}

func TestKilledWriterWithABufferLosesNothing(t *testing.T) {
	if dir := os.Getenv(victimDirVar); dir != "" {
		runBufferedVictim(t, dir)
	}
	root, acknowledged := testenv.MemDir(t), map[uint64]callID{}
	dir := filepath.Join(root, "log")
	for round, buffer := range []string{"a", "a", "b", "a", "a", "b"} {
		writer := startChild(t, t.Name(), forceVar+"="+[]string{"", "1"}[round%2], victimDirVar+"="+dir,
			victimBufferVar+"="+filepath.Join(root, buffer), victimRoundVar+"="+strconv.Itoa(round))
		writer.Await(10 + 23*round)
		writer.kill(t, acknowledged)
		reader := openLog(t, dir, wal.Options{ReadOnly: true})
		requireSurvivors(t, reader, acknowledged)
		require.NoError(t, reader.Close())
	}
	requireSurvivors(t, openLog(t, dir, wal.Options{}), acknowledged)
}

func TestAnotherProcessSeesRecordsInTheRing(t *testing.T) {
	if root := os.Getenv(victimDirVar); root != "" {
		openBuffered(t, root).strand(t)
		fmt.Println(victimStarted)
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	for _, force := range []string{"", "1"} {
		root := testenv.MemDir(t)
		dir := filepath.Join(root, "log")
		writer := startChild(t, t.Name(), forceVar+"="+force, victimDirVar+"="+root)
		writer.expect(t, victimStarted)
		requireRecords(t, openLog(t, dir, wal.Options{ReadOnly: true}), kilos(50))
		requireFlawless(t, dir)
		writer.kill(t, nil)
		require.False(t, inSegments(t, dir, kilo(41)))
		requireRecords(t, openLog(t, dir, wal.Options{}), kilos(50))
	}
}

func TestReadersSeeRecordsInTheRing(t *testing.T) {
	withStillClock(t, func(t *testing.T, b *bufferedLog) {
		reader := openLog(t, b.dir, wal.Options{ReadOnly: true})
		own, _ := startFollower(t.Context(), b.Log, 1)
		others, _ := startFollower(t.Context(), reader, 1)
		b.strand(t)
		for _, want := range kilos(50) {
			require.Equal(t, want, receive(t, own).Data)
			require.Equal(t, want, receive(t, others).Data)
		}
		requireRecords(t, b.Log, kilos(50))
		requireRecords(t, reader, kilos(50))
		assert.Equal(t, wal.BufferStats{Path: b.buffer}, reader.Stats().Buffer)
		require.False(t, inSegments(t, b.dir, kilo(41)))

		// The reader outlives the binding.
		b.resume()
		require.NoError(t, b.Close())
		log := openLog(t, b.dir, wal.Options{BufferPath: b.buffer + "2", BufferSize: smallBuffer})
		appendAll(t, log, [][]byte{kilo(51)})
		require.Equal(t, kilo(51), receive(t, others).Data)
		requireRecords(t, reader, kilos(51))
	})
}

func TestFullRingMakesWritersWait(t *testing.T) {
	for _, first := range []string{"Append", "AppendContext"} {
		t.Run(first+" first", func(t *testing.T) {
			inMemoryAsDiskAndPmem(t, func(t *testing.T, root string) { waitOnFullRing(t, root, first == "Append") })
		})
	}
}

func waitOnFullRing(t *testing.T, root string, appendFirst bool) {
	b := openBuffered(t, root)
	b.roomy(t)
	b.stalled.Store(true)
	b.add(t, smallRing/1024-1)
	require.EqualValues(t, smallRing-1024, b.Stats().Buffer.Fill)
	late, want := pattern("late;", 2048), kilos(b.count)
	giveUp := func() {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var last uint64
		result := inBackground(func() (err error) { last, err = b.AppendContext(ctx, late); return err })
		awaitBlocked(t, "AppendContext", "select")
		cancel()
		require.ErrorIs(t, receive(t, result), context.Canceled)
		if last != 0 {
			want = append(want, late)
		}
	}
	if !appendFirst {
		giveUp()
	}
	waiting := inBackground(func() error { _, err := b.Append(late); return err })
	// It waits for room itself, or for the group of an append, or in line behind one that does.
	awaitBlocked(t, "Append", "sync.Cond.Wait", "chan receive", "sync.Mutex.Lock", "select")
	if appendFirst {
		giveUp()
	}
	require.Empty(t, waiting)
	requireRecords(t, b.Log, kilos(b.count))

	require.Positive(t, b.Stats().Buffer.Fill, "Stats must not wait with the writers")
	b.resume()
	require.NoError(t, receive(t, waiting))
	require.NoError(t, b.Close())
	requireRecords(t, openLog(t, b.dir, wal.Options{}), append(want, late))
}

func TestDiskFailingBehindABufferLosesNothing(t *testing.T) {
	for _, errno := range []syscall.Errno{syscall.EIO, syscall.ENOSPC} {
		t.Run(strconv.Itoa(int(errno)), func(t *testing.T) {
			withStillClock(t, func(t *testing.T, b *bufferedLog) {
				b.strand(t)
				b.writeError.Store(&errno)
				b.resume()
				time.Sleep(time.Second)
				_, err := b.Append(kilo(51))
				require.ErrorIs(t, err, wal.ErrFailed)
				require.ErrorIs(t, err, errno)
				requireRecords(t, b.Log, kilos(50))
				require.ErrorIs(t, b.Close(), errno)
				require.ErrorIs(t, openError(t, b.dir, wal.Options{}), errno)
				require.False(t, inSegments(t, b.dir, kilo(41)))

				b.writeError.Store(nil)
				requireRecords(t, openLog(t, b.dir, wal.Options{}), kilos(50))
			})
		})
	}
}

func TestDiskFillingBehindABufferIsErrFull(t *testing.T) {
	withStillClock(t, func(t *testing.T, b *bufferedLog) {
		b.add(t, 1)
		b.full.Store(true)
		var err error
		for ; err == nil; b.count++ {
			require.Less(t, b.count, 2000)
			_, err = b.Append(kilo(b.count + 1))
		}
		b.count--
		require.ErrorIs(t, err, wal.ErrFull)
		require.ErrorIs(t, err, syscall.ENOSPC)
		requireRecords(t, b.Log, kilos(b.count))
		b.full.Store(false)
		time.Sleep(time.Second)
		b.add(t, 5)
		b.crash()
		requireRecords(t, openLog(t, b.dir, wal.Options{}), kilos(b.count))
	})
}

func TestBufferStatsAndWhenRecordsMove(t *testing.T) {
	withStillClock(t, func(t *testing.T, b *bufferedLog) {
		idle, medium := wal.BufferStats{Path: b.buffer, Method: "msync", Capacity: smallRing}, pmem.MediumFile
		if os.Getenv(forceVar) == "1" {
			idle.Method, medium = "pmem_drain", pmem.MediumForced
			assert.False(t, b.Stats().PowerSafe)
		}
		assert.Equal(t, idle, b.Stats().Buffer)
		assert.Equal(t, medium, b.Stats().Medium)
		assert.NotContains(t, []walfile.Method{walfile.PmemDrain, walfile.Auto}, b.Stats().Method, "the segments are still synced")

		b.add(t, 3)
		time.Sleep(49 * time.Millisecond)
		lagging := idle
		lagging.Fill, lagging.LagRecords, lagging.Lag = 3<<10, 3, 49*time.Millisecond
		assert.Equal(t, lagging, b.Stats().Buffer)
		assert.False(t, inSegments(t, b.dir, kilo(1)))
		time.Sleep(time.Millisecond)
		synctest.Wait()
		assert.Equal(t, idle, b.Stats().Buffer)
		assert.True(t, inSegments(t, b.dir, kilo(3)))

		b.add(t, smallRing/4/1024-1)
		synctest.Wait()
		assert.EqualValues(t, smallRing/4-1024, b.Stats().Buffer.Fill)
		b.add(t, 1)
		synctest.Wait()
		assert.Equal(t, idle, b.Stats().Buffer, "a quarter of the ring moves at once")

		require.Positive(t, b.calls.Swap(0))
		time.Sleep(time.Hour)
		assert.Zero(t, b.calls.Load(), "an idle log makes no system call")

		require.NoError(t, b.Close())
		assert.Zero(t, b.Stats().Buffer)
	})
}

func TestTruncationCoversTheRing(t *testing.T) {
	withStillClock(t, func(t *testing.T, b *bufferedLog) {
		b.store(t, 40)
		b.add(t, 10)
		require.NoError(t, b.TruncateFront(20))
		assert.EqualValues(t, 10, b.Stats().Buffer.LagRecords, "TruncateFront waits only for what it drops")
		require.NoError(t, b.TruncateFront(43))
		b.add(t, 5)
		require.NoError(t, b.TruncateBack(52))
		assert.Zero(t, b.Stats().Buffer.Fill)
		replacement := pattern("new;", kiloSize)
		appendAll(t, b.Log, [][]byte{replacement})
		b.crash()

		log := openLog(t, b.dir, wal.Options{BufferPath: b.buffer})
		require.Equal(t, [2]uint64{43, 53}, boundsOf(log))
		for index, want := range map[uint64][]byte{43: kilo(43), 51: kilo(51), 52: replacement} {
			got, err := log.Read(index)
			require.NoError(t, err)
			require.Equal(t, want, got)
		}
		appendAll(t, log, kilos(2))
		require.NoError(t, log.Reset(100))
		assert.Zero(t, log.Stats().Buffer.Fill)
		requireNumbered(t, log, 100, appendNumbered(t, log, 5))
	})
}

// copyInto writes the files of one directory over those of another, as cp does.
func copyInto(t *testing.T, from, to string) {
	require.NoError(t, os.MkdirAll(to, 0o700))
	entries, err := os.ReadDir(from)
	require.NoError(t, err)
	for _, entry := range entries {
		require.NoError(t, os.WriteFile(filepath.Join(to, entry.Name()), contentOf(t, filepath.Join(from, entry.Name())), 0o600))
	}
}
