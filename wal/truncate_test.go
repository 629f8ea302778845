package wal_test

import (
	"bytes"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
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
	"github.com/pmemkit/pmem/walfile"
)

// inMemoryAsDiskAndPmem is onDiskAndPmem for tests that commit too often to wait for a device.
func inMemoryAsDiskAndPmem(t *testing.T, test func(t *testing.T, dir string)) {
	for _, medium := range []struct{ name, force string }{{"file", ""}, {"forced pmem", "1"}} {
		t.Run(medium.name, func(t *testing.T) {
			if testenv.WithForce(t, medium.force) {
				test(t, testenv.MemDir(t))
			}
		})
	}
}

// appendNumbered appends n records, each numbered by its index, and returns the next index.
func appendNumbered(t *testing.T, log *wal.Log, n int) uint64 {
	t.Helper()
	_, next := log.Bounds()
	records := make([][]byte, n)
	for i := range records {
		records[i] = numbered(next + uint64(i))
	}
	appendAll(t, log, records)
	return next + uint64(n)
}

func boundsOf(log *wal.Log) [2]uint64 {
	first, next := log.Bounds()
	return [2]uint64{first, next}
}

// requireNumbered checks that the log has these bounds and is as appendNumbered wrote it.
func requireNumbered(t *testing.T, log *wal.Log, first, next uint64) {
	t.Helper()
	require.Equal(t, [2]uint64{first, next}, boundsOf(log))
	index := first
	for record, err := range log.Records(first) {
		if err != nil || record.Index != index || !bytes.Equal(numbered(index), record.Data) {
			t.Fatalf("record %d: got record %d, %.40q, error %v", index, record.Index, record.Data, err)
		}
		index++
	}
	require.Equal(t, next, index)
}

// A doomedLog is a Log whose every system call fails once it has used up callsLeft.
type doomedLog struct {
	*wal.Log
	callsLeft atomic.Int64
	unmount   func()
}

func openDoomed(t *testing.T, dir string) *doomedLog {
	t.Helper()
	return openDoomedWith(t, dir, wal.Options{})
}

func openDoomedWith(t *testing.T, dir string, opts wal.Options) *doomedLog {
	t.Helper()
	opts.SegmentSize, opts.Logger = smallSegment, quiet
	d := &doomedLog{}
	d.callsLeft.Store(math.MaxInt64)
	d.unmount = spyfs.Intercept(t, dir, func(spyfs.Call) error {
		if d.callsLeft.Add(-1) < 0 {
			return syscall.EIO
		}
		return nil
	})
	var err error
	d.Log, err = wal.Open(dir, &opts)
	require.NoError(t, err)
	return d
}

// crash leaves the files as they are, and releases what a dying process would.
func (d *doomedLog) crash() {
	d.callsLeft.Store(0)
	_ = d.Close()
	d.unmount()
}

// afterCloseAndCrash runs check on the log that change left, stopped in each way.
func afterCloseAndCrash(t *testing.T, change func(*testing.T, *wal.Log), check func(t *testing.T, dir string, log *wal.Log)) {
	inMemoryAsDiskAndPmem(t, func(t *testing.T, root string) {
		for name, clean := range map[string]bool{"closed": true, "crashed": false} {
			t.Run(name, func(t *testing.T) {
				dir := filepath.Join(root, name)
				doomed := openDoomed(t, dir)
				change(t, doomed.Log)
				if clean {
					require.NoError(t, doomed.Close())
				}
				doomed.crash()
				log := openLog(t, dir, wal.Options{})
				require.Equal(t, clean, log.Recovery().Clean)
				check(t, dir, log)
			})
		}
	})
}

func TestLogEmptiedFromTheFrontKeepsItsPlace(t *testing.T) {
	afterCloseAndCrash(t, func(t *testing.T, log *wal.Log) {
		require.NoError(t, log.TruncateFront(appendNumbered(t, log, 10)))
	}, func(t *testing.T, _ string, log *wal.Log) {
		requireNumbered(t, log, 11, 11)
		_, err := log.Read(10)
		require.ErrorIs(t, err, wal.ErrNotFound)
		appendNumbered(t, log, 1)
		requireNumbered(t, log, 11, 12)
	})
}

func TestRecordDroppedFromTheBackNeverReturns(t *testing.T) {
	old := sampleRecords(10)
	afterCloseAndCrash(t, func(t *testing.T, log *wal.Log) {
		appendAll(t, log, old)
		require.NoError(t, log.TruncateBack(10))
	}, func(t *testing.T, dir string, log *wal.Log) {
		requireRecords(t, log, old[:9])
		want := append(old[:9:9], []byte("the new tenth"))
		appendAll(t, log, want[9:])
		requireRecords(t, log, want)
		require.NoError(t, log.Close())
		requireRecords(t, openLog(t, dir, wal.Options{}), want)
	})
}

// The new fifth record ends just where the old sixth, still intact, begins.
func TestReplacingARecordDoesNotReviveThoseAfterIt(t *testing.T) {
	old := sampleRecords(10)
	for name, fifth := range map[string][]byte{"same size": pattern("new", len(old[4])), "same bytes": old[4]} {
		t.Run(name, func(t *testing.T) {
			afterCloseAndCrash(t, func(t *testing.T, log *wal.Log) {
				for i := range old {
					appendAll(t, log, old[i:i+1])
				}
				require.NoError(t, log.TruncateBack(5))
				appendAll(t, log, [][]byte{fifth})
			}, func(t *testing.T, _ string, log *wal.Log) {
				requireRecords(t, log, append(old[:4:4], fifth))
			})
		})
	}
}

func TestTruncationStoppedAtEachSystemCall(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		truncate func(*wal.Log) error
		done     [2]uint64
	}{
		"front": {func(log *wal.Log) error { return log.TruncateFront(110) }, [2]uint64{110, 121}},
		"back":  {func(log *wal.Log) error { return log.TruncateBack(20) }, [2]uint64{1, 20}},
		"reset": {func(log *wal.Log) error { return log.Reset(7) }, [2]uint64{7, 7}},
	} {
		t.Run(name, func(t *testing.T) {
			dir, untouched := filepath.Join(testenv.MemDir(t), "log"), [2]uint64{1, 121}
			for calls, finished := int64(0), false; !finished; calls++ {
				doomed := openDoomed(t, dir)
				appendNumbered(t, doomed.Log, 120)
				doomed.callsLeft.Store(calls)
				err := test.truncate(doomed.Log)
				finished = doomed.callsLeft.Load() >= 0
				doomed.crash()

				log, want := openLog(t, dir, wal.Options{}), test.done
				if err != nil {
					require.ErrorIs(t, err, syscall.EIO)
					if boundsOf(log) == untouched {
						want = untouched
					}
				}
				requireNumbered(t, log, want[0], want[1])
				require.NoError(t, log.Close())
				require.NoError(t, os.RemoveAll(dir))
			}
		})
	}
}

// The log has more segments than it keeps open, and recycles them under the readers.
func TestOldSegmentsReadDuringTruncation(t *testing.T) {
	inMemoryAsDiskAndPmem(t, func(t *testing.T, dir string) {
		const live = 1800
		log := openLog(t, dir, wal.Options{SegmentSize: smallSegment})
		appendNumbered(t, log, live)
		ctx, stop := context.WithCancel(t.Context())
		var readers sync.WaitGroup
		defer readers.Wait()
		defer stop()
		var found atomic.Int64
		for range 8 {
			readers.Go(func() {
				for ctx.Err() == nil && !t.Failed() {
					runtime.Gosched()
					first, _ := log.Bounds()
					index := first + rand.Uint64N(1+rand.Uint64N(live))
					data, err := log.Read(index)
					if errors.Is(err, wal.ErrNotFound) {
						assert.Less(t, index, boundsOf(log)[0], "a live record was not found")
					} else if assert.NoError(t, err) {
						assert.True(t, bytes.Equal(numbered(index), data), "record %d", index)
						found.Add(1)
					}
				}
			})
		}
		for round := 0; (round < 40 || found.Load() < 1000) && !t.Failed(); round++ {
			require.NoError(t, log.TruncateFront(appendNumbered(t, log, 50)-live))
		}
	})
}

func TestWaitDurableKnowsOfACutAsSoonAsBoundsDoes(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for name, cut := range map[string]func(*wal.Log, uint64) error{
		"TruncateBack": (*wal.Log).TruncateBack,
		"Reset":        (*wal.Log).Reset,
	} {
		t.Run(name, func(t *testing.T) {
			log, gate := openGated(t, testenv.MemDir(t), "rename", wal.Options{SegmentSize: smallSegment})
			next := appendNumbered(t, log, 100)
			gate.arm()
			done := inBackground(func() error { return cut(log, 2) })
			receive(t, gate.reached)
			require.EqualValues(t, 2, boundsOf(log)[1])
			assert.ErrorIs(t, log.WaitDurable(ended, next-1), wal.ErrNotFound)
			gate.release()
			require.NoError(t, receive(t, done))
		})
	}
}

func TestRoomIsFreeAsSoonAsTheFrontMoves(t *testing.T) {
	log, gate := openGated(t, testenv.MemDir(t), "rename", wal.Options{SegmentSize: smallSegment, MaxSize: 70 << 10})
	appendAll(t, log, kilos(70))
	gate.arm()
	done := inBackground(func() error { return log.TruncateFront(71) })
	receive(t, gate.reached)
	require.Equal(t, [2]uint64{71, 71}, boundsOf(log))
	_, err := log.Append(nil)
	assert.NoError(t, err)
	gate.release()
	require.NoError(t, receive(t, done))
}

func TestAppendContextWaitsForRoom(t *testing.T) {
	record := pattern("large", 3000)
	for name, test := range map[string]struct {
		end  func(log *wal.Log, cancel func()) error
		last uint64
		err  error
	}{
		"TruncateFront": {func(log *wal.Log, _ func()) error { return log.TruncateFront(2) }, 2, nil},
		"TruncateBack":  {func(log *wal.Log, _ func()) error { return log.TruncateBack(1) }, 1, nil},
		"Reset":         {func(log *wal.Log, _ func()) error { return log.Reset(50) }, 50, nil},
		"cancel":        {func(_ *wal.Log, cancel func()) error { cancel(); return nil }, 0, context.Canceled},
		"Close":         {func(log *wal.Log, _ func()) error { return log.Close() }, 0, wal.ErrClosed},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				log := openLog(t, testenv.MemDir(t), wal.Options{MaxSize: 4096})
				appendAll(t, log, [][]byte{record})
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				var last uint64
				result := inBackground(func() (err error) {
					last, err = log.AppendContext(ctx, record)
					return err
				})
				synctest.Wait()
				require.Empty(t, result)

				require.NoError(t, test.end(log, cancel))
				require.ErrorIs(t, receive(t, result), test.err)
				require.Equal(t, test.last, last)
				kept := max(last, 1)
				require.Equal(t, [2]uint64{kept, kept + 1}, boundsOf(log))
			})
		})
	}
}

// mountReadOnly refuses and counts whatever would change a file.
func mountReadOnly(t *testing.T, dir string) *atomic.Int64 {
	refused := new(atomic.Int64)
	spyfs.Intercept(t, dir, func(call spyfs.Call) error {
		if call.Flag&(os.O_WRONLY|os.O_RDWR|os.O_CREATE|os.O_TRUNC) != 0 ||
			slices.Contains([]string{"mkdir", "remove", "rename", "write", "fallocate", "truncate"}, call.Op) {
			refused.Add(1)
			return syscall.EROFS
		}
		return nil
	})
	return refused
}

func contentsByPath(t *testing.T, dir string) map[string][]byte {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	contents := map[string][]byte{}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		contents[path], err = os.ReadFile(path)
		require.NoError(t, err)
	}
	return contents
}

func TestTornTailOnAReadOnlyMount(t *testing.T) {
	dir, torn := testenv.MemDir(t), []byte("the second record of the last call")
	doomed := openDoomed(t, dir)
	next := appendNumbered(t, doomed.Log, 100)
	_, err := doomed.Append([]byte("whole"), torn)
	require.NoError(t, err)
	doomed.crash()
	for path, content := range contentsByPath(t, dir) {
		if at := bytes.Index(content, torn); at >= 0 {
			clear(content[at+4 : at+len(torn)])
			require.NoError(t, os.WriteFile(path, content, 0o600))
		}
	}
	require.NoError(t, os.Truncate(filepath.Join(dir, "lock"), 0)) // a torn commit was never published
	before, refused := contentsByPath(t, dir), mountReadOnly(t, dir)

	log := openLog(t, dir, wal.Options{ReadOnly: true})
	requireNumbered(t, log, 1, next)
	assert.Positive(t, log.Recovery().DiscardedBytes)
	_, err = log.Append(nil)
	for _, err := range []error{err, log.TruncateFront(2), log.TruncateBack(2), log.Reset(2), log.SetMeta("key", torn)} {
		require.ErrorIs(t, err, wal.ErrReadOnly)
	}
	require.NoError(t, log.Close())
	assert.Zero(t, refused.Load())
	assert.True(t, assert.ObjectsAreEqual(before, contentsByPath(t, dir)), "the files changed")

	require.ErrorIs(t, openError(t, dir, wal.Options{Method: walfile.Fdatasync}), syscall.EROFS)
}

func TestACutEndsABatch(t *testing.T) {
	t.Parallel()
	log := openLog(t, testenv.MemDir(t), wal.Options{})
	_, err := log.Append(nil, nil, nil)
	require.NoError(t, errors.Join(err, log.TruncateBack(3)))
	_, err = log.Append(nil, nil)
	require.NoError(t, err)
	for index, want := range map[uint64]bool{1: false, 2: true, 3: false, 4: true} {
		got, err := log.EndsBatch(index)
		require.NoError(t, err)
		assert.Equal(t, want, got, index)
	}
	_, err = log.EndsBatch(5)
	assert.ErrorIs(t, err, wal.ErrNotFound)
}
