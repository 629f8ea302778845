package wal_test

import (
	"path/filepath"
	"runtime"
	"strings"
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

// allocationsOf counts what work allocates on the calling goroutine. testing.AllocsPerRun
// counts the runtime's own goroutines too, and its average rounds a rare allocation away.
func allocationsOf(work func()) int64 {
	defer func(rate int) { runtime.MemProfileRate = rate }(runtime.MemProfileRate)
	runtime.MemProfileRate = 1
	before := allocationsUnderProfiled()
	profiled(work)
	return allocationsUnderProfiled() - before
}

// profiled marks the stacks that count.
//
//go:noinline
func profiled(work func()) { work() }

func allocationsUnderProfiled() (count int64) {
	runtime.GC() // publishes the profile
	var records []runtime.MemProfileRecord
	n, complete := runtime.MemProfile(nil, true)
	for !complete {
		records = make([]runtime.MemProfileRecord, n+100)
		n, complete = runtime.MemProfile(records, true)
	}
	for _, record := range records[:n] {
		for _, pc := range record.Stack() {
			name := runtime.FuncForPC(pc - 1).Name()
			if name == "runtime.buildTypeAssertCache" { // made once, at a random call, for the test's mounted file system
				break
			}
			if strings.HasSuffix(name, "wal_test.profiled") {
				count += record.AllocObjects
			}
		}
	}
	return count
}

func TestAllocationsOfSeesASingleOne(t *testing.T) {
	var kept atomic.Pointer[[64]byte]
	assert.EqualValues(t, 1, allocationsOf(func() { kept.Store(new([64]byte)) }))
	assert.Zero(t, allocationsOf(func() {}))
}

// costOfAppends makes n appends of 1 or 2 KiB early in a full-sized segment, so that the next one is not
// yet due. Background work has ended before them, and what they start has ended before it returns.
func costOfAppends(t *testing.T, root string, opts wal.Options, n int) (calls, allocations int64) {
	synctest.Test(t, func(t *testing.T) {
		var seen atomic.Int64
		spyfs.Intercept(t, root, func(spyfs.Call) error { seen.Add(1); return nil })
		opts.SegmentSize = 4 << 20
		log := openLog(t, filepath.Join(root, "log"), opts)
		// The second of these records fits no segment but a new, full-sized one.
		appendAll(t, log, [][]byte{make([]byte, 7<<19)})
		appendAll(t, log, [][]byte{make([]byte, 1<<20)})
		time.Sleep(time.Second) // for a buffer to be flushed
		// These start its timer again, and pass the check of the log's files that is due by now.
		for range 64 {
			appendNumbered(t, log, 1)
		}
		synctest.Wait()
		require.Positive(t, seen.Swap(0))

		allocations = allocationsOf(func() {
			for i := range n {
				var record [1024]byte // stays on the stack unless Append lets it escape
				batch := [][]byte{record[:], record[:]}
				if _, err := log.Append(batch[:1+i%2]...); err != nil {
					t.Fatal(err)
				}
			}
		})
		synctest.Wait()
		calls = seen.Load()
	})
	return calls, allocations
}

func TestPmemAppendMakesNoSystemCallOrAllocation(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	const appends = 500
	calls, _ := costOfAppends(t, testenv.MemDir(t), wal.Options{Method: walfile.Fdatasync}, appends)
	require.GreaterOrEqual(t, calls, int64(2*appends), "the count must see each write and sync")

	calls, allocations := costOfAppends(t, testenv.MemDir(t), wal.Options{}, appends)
	assert.Zero(t, calls)
	assert.Zero(t, allocations)
}

func TestAppendToAPmemBufferMakesNoSystemCallOrAllocation(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	const appends = 200 // too few to start a flush
	root := testenv.MemDir(t)
	calls, allocations := costOfAppends(t, root, wal.Options{BufferPath: filepath.Join(root, "buffer"), BufferSize: 16 << 20}, appends)
	assert.Zero(t, calls)
	assert.Zero(t, allocations)
}
