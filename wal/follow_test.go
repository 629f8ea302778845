package wal_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

const (
	heldWriterDirVar = "PMEMKIT_TEST_HELD_WRITER_DIR"
	// hangLimit is how long a test waits for what must happen.
	hangLimit = 30 * time.Second
	// glance is how long it watches for what must not.
	glance = 50 * time.Millisecond
)

// awaitBlocked returns once a goroutine that is in the given method of a Log is parked in one of the
// states, as a stack trace names them. synctest.Wait cannot serve where any goroutine waits for a mutex.
func awaitBlocked(t *testing.T, method string, states ...string) {
	t.Helper()
	blocked := regexp.MustCompile(`(?m)^goroutine \d+ \[(` + strings.Join(states, "|") + `).*\n(.+\n)*.*wal\.\(\*Log\)\.` + method + `\(`)
	stacks := make([]byte, 1<<20)
	require.Eventually(t, func() bool { return blocked.Match(stacks[:runtime.Stack(stacks, true)]) },
		hangLimit, time.Millisecond, "%s does not block", method)
}

func inBackground(run func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- run() }()
	return result
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(hangLimit):
		t.Fatal("still waiting after", hangLimit)
	}
	return value
}

// A callGate holds the first system call of one name that comes after arm, until release.
type callGate struct {
	armed   atomic.Bool
	reached chan struct{}
	release func()
}

func (g *callGate) arm() { g.armed.Store(true) }

func openGated(t *testing.T, dir, held string, opts wal.Options) (*wal.Log, *callGate) {
	released := make(chan struct{})
	gate := &callGate{reached: make(chan struct{}), release: sync.OnceFunc(func() { close(released) })}
	spyfs.Intercept(t, dir, func(call spyfs.Call) error {
		if call.Op == held && gate.armed.CompareAndSwap(true, false) {
			close(gate.reached)
			<-released
		}
		return nil
	})
	opts.Method = walfile.Fdatasync
	log := openLog(t, dir, opts)
	t.Cleanup(gate.release)
	return log, gate
}

// holdCommit appends a record, and returns when it is written and its sync is held.
func holdCommit(t *testing.T, log *wal.Log, gate *callGate) uint64 {
	t.Helper()
	gate.arm()
	last, err := log.AppendAsync(numbered(boundsOf(log)[1]))
	require.NoError(t, err)
	receive(t, gate.reached)
	return last
}

// startFollower passes on what Follow yields.
func startFollower(ctx context.Context, log *wal.Log, from uint64) (<-chan wal.Record, <-chan error) {
	records := make(chan wal.Record, 256)
	return records, inBackground(func() error {
		defer close(records)
		for record, err := range log.Follow(ctx, from) {
			if err != nil {
				return err
			}
			select {
			case records <- wal.Record{Index: record.Index, Data: bytes.Clone(record.Data)}:
			case <-ctx.Done():
			}
		}
		return nil
	})
}

func TestWaitingFollowerWakes(t *testing.T) {
	for name, test := range map[string]struct {
		records int
		from    uint64
	}{"empty log": {0, 1}, "at next": {3, 4}, "above next": {3, 6}} {
		for _, ending := range []error{context.Canceled, wal.ErrClosed, wal.ErrTruncated} {
			t.Run(name+", "+ending.Error(), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) { wakeFollower(t, test.records, test.from, ending) })
			})
		}
	}
}

// wakeFollower runs on a clock that stands still, so a follower that polled would not wake.
func wakeFollower(t *testing.T, existing int, from uint64, ending error) {
	log := openLog(t, testenv.MemDir(t), wal.Options{SegmentSize: smallSegment})
	next := appendNumbered(t, log, existing)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	records, ended := startFollower(ctx, log, from)
	_, unfedEnded := startFollower(ctx, log, 1000)
	for ; next < 60; next++ {
		synctest.Wait()
		require.Empty(t, records)
		appendNumbered(t, log, 1)
		if synctest.Wait(); next >= from {
			require.Len(t, records, 1)
			require.Equal(t, wal.Record{Index: next, Data: numbered(next)}, <-records)
		}
	}
	map[error]func(){
		context.Canceled: cancel,
		wal.ErrClosed:    func() { require.NoError(t, log.Close()) },
		wal.ErrTruncated: func() { require.NoError(t, log.TruncateBack(next-1)) },
	}[ending]()
	synctest.Wait()
	require.Len(t, ended, 1)
	require.ErrorIs(t, <-ended, ending)
	cancel()
	require.Error(t, receive(t, unfedEnded))
}

func TestIdleLogWithAFollowerMakesNoSystemCall(t *testing.T) {
	inMemoryAsDiskAndPmem(t, func(t *testing.T, dir string) {
		synctest.Test(t, func(t *testing.T) {
			var calls atomic.Int64
			spyfs.Intercept(t, dir, func(spyfs.Call) error { calls.Add(1); return nil })
			log := openLog(t, dir, wal.Options{SegmentSize: smallSegment})
			records, _ := startFollower(t.Context(), log, 1)
			appendNumbered(t, log, 100)
			synctest.Wait()
			require.Len(t, records, 100)
			require.Positive(t, calls.Swap(0))
			time.Sleep(time.Hour)
			assert.Zero(t, calls.Load())
		})
	})
}

func TestReadOnlyFollowerOutlivesKilledWriters(t *testing.T) {
	dir, acknowledged := testenv.MemDir(t), map[uint64]callID{}
	writeLog(t, dir, walfile.Auto, nil)
	reader := openLog(t, dir, wal.Options{ReadOnly: true})
	records, ended := startFollower(t.Context(), reader, 1)
	var followed [][]byte
	followTo := func(next uint64) {
		for uint64(len(followed))+1 < next {
			record := receive(t, records)
			if record.Index == 0 {
				t.Fatal(<-ended)
			}
			followed = append(followed, record.Data)
			require.EqualValues(t, len(followed), record.Index)
		}
	}
	for round, method := range []walfile.Method{walfile.Fdatasync, walfile.PmemDrain, walfile.Msync} {
		writer := startVictim(t, dir, method, round)
		writer.Await(100)
		followTo(uint64(len(followed)) + 101)
		writer.kill(t, acknowledged)
		followTo(boundsOf(reader)[1])
	}
	log := openLog(t, dir, wal.Options{})
	requireSurvivors(t, log, acknowledged)
	requireRecords(t, log, followed)
}

// runHeldWriter commits two records, and holds the sync of a third until its input ends.
func runHeldWriter(t *testing.T, dir string) {
	log, gate := openGated(t, dir, "fdatasync", wal.Options{})
	appendNumbered(t, log, 2)
	holdCommit(t, log, gate)
	fmt.Println("held")
	_, err := io.Copy(io.Discard, os.Stdin)
	require.NoError(t, err)
}

func TestReadOnlyLogSeesNoRecordBeforeItIsDurable(t *testing.T) {
	if dir := os.Getenv(heldWriterDirVar); dir != "" {
		runHeldWriter(t, dir)
		return
	}
	dir := testenv.MemDir(t)
	writeLog(t, dir, walfile.Auto, nil)
	early := openLog(t, dir, wal.Options{ReadOnly: true})
	records, _ := startFollower(t.Context(), early, 3)

	writer := startChild(t, t.Name(), heldWriterDirVar+"="+dir)
	writer.expect(t, "held")

	for _, reader := range []*wal.Log{early, openLog(t, dir, wal.Options{ReadOnly: true})} {
		requireNumbered(t, reader, 1, 3)
		_, err := reader.Read(3)
		require.ErrorIs(t, err, wal.ErrNotFound)
	}
	time.Sleep(2 * glance)
	require.Empty(t, records)
	require.NoError(t, writer.Input.Close())
	assert.Equal(t, wal.Record{Index: 3, Data: numbered(3)}, receive(t, records))
	require.NoError(t, writer.Wait())
}

func TestStuckReaderDoesNotBlockTheWriter(t *testing.T) {
	dir, opts := testenv.MemDir(t), wal.Options{SegmentSize: smallSegment}
	log := openLog(t, dir, opts)
	appendNumbered(t, log, 100)
	require.NoError(t, log.Close()) // or the gate might catch the read of a segment's preparation
	log, gate := openGated(t, dir, "read", opts)
	gate.arm()
	read := inBackground(func() error { _, err := log.Read(5); return err })
	receive(t, gate.reached)

	watchdog := time.AfterFunc(hangLimit, gate.release)
	for range 4 { // enough to recycle the segment that is being read
		require.NoError(t, log.TruncateFront(appendNumbered(t, log, 100)-10))
	}
	require.NoError(t, log.TruncateBack(495))
	require.NoError(t, log.SetMeta("key", []byte("value")))
	requireNumbered(t, log, 491, 495)
	require.NoError(t, log.Reset(1000))
	require.True(t, watchdog.Stop(), "the writer waited for the reader")
	gate.release()
	require.ErrorIs(t, receive(t, read), wal.ErrNotFound)
}

func TestAppendAsyncBlocksWhileTheDeviceIsHeld(t *testing.T) {
	const (
		size  = 64 << 10
		bound = 4 << 20 / size
	)
	log, gate := openGated(t, t.TempDir(), "fdatasync", wal.Options{SegmentSize: 16 << 20})
	record := pattern("queued", size)
	// Get to a full-sized segment first, or its end would stop the appends before the queue does.
	for log.Stats().Bytes < 17<<20 {
		last, err := log.Append(record, record, record, record)
		require.NoError(t, err)
		require.NoError(t, log.TruncateFront(last))
	}
	held := holdCommit(t, log, gate)
	var queued atomic.Int64
	result := inBackground(func() (err error) {
		for err == nil && queued.Load() < 3*bound/2 {
			_, err = log.AppendAsync(record)
			queued.Add(1)
		}
		return err
	})
	awaitBlocked(t, "AppendAsync", "select")
	require.EqualValues(t, bound, queued.Load())
	gate.release()
	require.NoError(t, receive(t, result))
	require.NoError(t, log.WaitDurable(t.Context(), held+3*bound/2))
}

func TestAppendContextCancelledDuringItsCommit(t *testing.T) {
	log, gate := openGated(t, testenv.MemDir(t), "fdatasync", wal.Options{})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	appendNumbered(t, log, 1) // makes the first segment
	gate.arm()
	go func() { <-gate.reached; cancel() }()
	last, err := log.AppendContext(ctx, numbered(2))
	require.ErrorIs(t, err, context.Canceled)
	require.EqualValues(t, 2, last)
	last, err = log.AppendContext(ctx, numbered(3))
	require.ErrorIs(t, err, context.Canceled)
	require.Zero(t, last)

	gate.release()
	require.NoError(t, log.WaitDurable(t.Context(), 2))
	requireNumbered(t, log, 1, 3)
}

func TestWaitDurableAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, gate := openGated(t, testenv.MemDir(t), "fdatasync", wal.Options{})
		ctx := t.Context()
		require.NoError(t, log.WaitDurable(ctx, 0))
		require.ErrorIs(t, log.WaitDurable(ctx, 1), wal.ErrNotFound)
		appendNumbered(t, log, 5)
		require.NoError(t, log.TruncateFront(3))

		held := holdCommit(t, log, gate)
		waited := inBackground(func() error { return log.WaitDurable(ctx, held) })
		for index := range held {
			require.NoError(t, log.WaitDurable(ctx, index))
		}
		require.ErrorIs(t, log.WaitDurable(ctx, held+1), wal.ErrNotFound)
		brief, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		require.ErrorIs(t, log.WaitDurable(brief, held), context.DeadlineExceeded)
		require.Empty(t, waited)
		requireNumbered(t, log, 3, held)

		gate.release()
		require.NoError(t, receive(t, waited))
		require.NoError(t, log.TruncateBack(held))
		require.ErrorIs(t, log.WaitDurable(ctx, held), wal.ErrNotFound)
		require.NoError(t, log.Close())
		require.ErrorIs(t, log.WaitDurable(ctx, held), wal.ErrClosed)
	})
}

func TestMethodsInsideAnIteration(t *testing.T) {
	for name, test := range map[string]struct {
		call func(*wal.Log) error
		last uint64
		err  error
	}{
		"Append":               {func(log *wal.Log) error { _, err := log.Append(nil); return err }, 100, nil},
		"AppendAsync":          {func(log *wal.Log) error { _, err := log.AppendAsync(nil); return err }, 100, nil},
		"Read":                 {func(log *wal.Log) error { _, err := log.Read(90); return err }, 100, nil},
		"SetMeta":              {func(log *wal.Log) error { return log.SetMeta("cursor", []byte{50}) }, 100, nil},
		"TruncateFront behind": {func(log *wal.Log) error { return log.TruncateFront(51) }, 100, nil},
		"TruncateFront ahead":  {func(log *wal.Log) error { return log.TruncateFront(52) }, 50, wal.ErrNotFound},
		"TruncateBack behind":  {func(log *wal.Log) error { return log.TruncateBack(50) }, 50, wal.ErrTruncated},
		"TruncateBack ahead":   {func(log *wal.Log) error { return log.TruncateBack(61) }, 60, nil},
		"Reset":                {func(log *wal.Log) error { return log.Reset(51) }, 50, wal.ErrTruncated},
		"Close":                {(*wal.Log).Close, 50, wal.ErrClosed},
	} {
		t.Run(name, func(t *testing.T) {
			log := openLog(t, testenv.MemDir(t), wal.Options{SegmentSize: smallSegment})
			appendNumbered(t, log, 100)
			var last uint64
			var ended error
			for record, err := range log.Records(1) {
				if ended = err; err != nil {
					break
				}
				if last++; last == 50 {
					requireNumbered(t, log, 1, 101)
					require.NoError(t, test.call(log))
				}
				require.Equal(t, wal.Record{Index: last, Data: numbered(last)}, record)
			}
			require.ErrorIs(t, ended, test.err)
			assert.Equal(t, test.last, last)
		})
	}
}

// In the bubble the deadline passes only once AppendContext is waiting.
func TestAppendContextCancelledAtTheEndOfASegment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, gate := openGated(t, testenv.MemDir(t), "fdatasync", wal.Options{SegmentSize: smallSegment})
		appendNumbered(t, log, 1)
		holdCommit(t, log, gate)
		ctx, cancel := context.WithTimeout(t.Context(), glance)
		defer cancel()
		select {
		case err := <-inBackground(func() error { _, err := log.AppendContext(ctx, make([]byte, smallSegment)); return err }):
			require.ErrorIs(t, err, context.DeadlineExceeded)
		case <-time.After(time.Minute):
			t.Fatal("AppendContext outlives its context while it waits for the next segment")
		}
	})
}
