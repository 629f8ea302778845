package wal_test

import (
	"flag"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
)

const (
	// maxReadDescriptors is how many segments a log keeps open for its readers.
	maxReadDescriptors = 32
	// maxMappedSealed is how many full segments stay open and mapped on pmem.
	maxMappedSealed = 8
	// fewDescriptors is what a log may have open besides.
	fewDescriptors = 8
)

// footprint is what the kernel says that the logs under a directory hold.
type footprint struct{ files, diskBytes, descriptors, mappings int }

func footprintOf(t *testing.T, dir string) (f footprint) {
	t.Helper()
	dir, err := filepath.EvalSymlinks(dir)
	require.NoError(t, err)
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry os.DirEntry, err error) error {
		var stat syscall.Stat_t
		if err == nil && !entry.IsDir() && syscall.Stat(path, &stat) == nil { // a live log renames files
			f.files++
			f.diskBytes += int(stat.Blocks) * 512
		}
		return err
	}))
	descriptors, err := filepath.Glob("/proc/self/fd/*")
	require.NoError(t, err)
	for _, link := range descriptors {
		if target, _ := os.Readlink(link); strings.HasPrefix(target, dir) {
			f.descriptors++
		}
	}
	maps, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	f.mappings = strings.Count(string(maps), dir)
	return f
}

// requireFootprint waits for dir to come within limit, as full segments are closed in the background.
func requireFootprint(t *testing.T, dir string, limit footprint) footprint {
	t.Helper()
	for start := time.Now(); ; time.Sleep(time.Millisecond) {
		f := footprintOf(t, dir)
		if f.files <= limit.files && f.diskBytes <= limit.diskBytes && f.descriptors <= limit.descriptors && f.mappings <= limit.mappings {
			return f
		}
		require.Less(t, time.Since(start), 5*time.Second, "%+v stays over %+v", f, limit)
	}
}

var allRounds = flag.Bool("all-rounds", false, "run the longevity tests in full, and not a fifth of each")

func rounds(n int) int {
	if !*allRounds {
		return n / 5
	}
	return n
}

// appendSmall appends n records of 128 bytes as stored, 32 to a call.
func appendSmall(t *testing.T, log *wal.Log, n int) (next uint64) {
	t.Helper()
	call, record := make([][]byte, 32), pattern("small", 96)
	for i := range call {
		call[i] = record
	}
	for range n / len(call) {
		last, err := log.Append(call...)
		require.NoError(t, err)
		next = last + 1
	}
	return next
}

func TestTrimmedLogStaysLevel(t *testing.T) {
	inMemoryAsDiskAndPmem(t, func(t *testing.T, dir string) {
		const (
			liveSegments = 4
			live         = liveSegments * smallSegment / 128
			// Two segments are partly live, one is prepared and two wait to be recycled.
			segments = liveSegments + 5
		)
		limit := footprint{files: segments + 2, diskBytes: (segments + 1) * smallSegment, descriptors: segments + fewDescriptors, mappings: segments + 2}
		log := openLog(t, dir, wal.Options{SegmentSize: smallSegment, CacheSize: 64 << 10})
		appendSmall(t, log, live)
		var heap int64
		for round := range 10 + rounds(100) {
			for range 4 {
				first := appendSmall(t, log, live/4) - live
				require.NoError(t, log.TruncateFront(first))
				_, err := log.Read(first + live/2)
				require.NoError(t, err)
			}
			requireFootprint(t, dir, limit)
			require.LessOrEqual(t, log.Stats().DiskBytes, int64(limit.diskBytes))
			if round == 9 {
				heap = reachableHeap()
			}
		}
		assert.Less(t, reachableHeap()-heap, int64(64<<10))
		assert.EqualValues(t, liveSegments*smallSegment, log.Stats().LiveBytes)
		require.NoError(t, log.Close())
		requireFootprint(t, dir, footprint{files: limit.files, diskBytes: limit.diskBytes})
	})
}

func TestCrashingAgainAndAgainStaysLevel(t *testing.T) {
	inMemoryAsDiskAndPmem(t, func(t *testing.T, dir string) {
		goroutines := runtime.NumGoroutine()
		next := uint64(1)
		for round := range rounds(1000) {
			log := openDoomed(t, dir)
			require.Equal(t, next, boundsOf(log.Log)[1])
			require.NoError(t, log.TruncateFront(next))
			next = appendSmall(t, log.Log, 320)
			log.callsLeft.Store(int64(round % 23))
			if err := log.TruncateFront(next - 1); err != nil {
				require.ErrorIs(t, err, syscall.EIO)
			}
			log.crash()
			if round%10 == 9 {
				requireFootprint(t, dir, footprint{files: 9, diskBytes: 8 * smallSegment})
			}
		}
		assert.LessOrEqual(t, runtime.NumGoroutine(), goroutines+2) // the last may still be ending
	})
}

func TestManySmallLogsAreCheap(t *testing.T) {
	const together = 100 // all at once would not fit a container's /dev/shm
	inMemoryAsDiskAndPmem(t, func(t *testing.T, root string) {
		dir := filepath.Join(root, "logs")
		for range rounds(1000) / together {
			logs := make([]*wal.Log, together)
			for i := range logs {
				var err error
				logs[i], err = wal.Open(filepath.Join(dir, strconv.Itoa(i)), &wal.Options{Logger: quiet})
				require.NoError(t, err)
				requireNumbered(t, logs[i], 1, appendNumbered(t, logs[i], 3))
			}
			used := requireFootprint(t, dir, footprint{files: together * 4, diskBytes: together * 256 << 10, descriptors: together * fewDescriptors, mappings: together * 3})
			require.GreaterOrEqual(t, used.descriptors, together)
			for _, log := range logs {
				require.NoError(t, log.Close())
			}
			require.NoError(t, os.RemoveAll(dir))
		}
	})
}

func TestHundredsOfSegmentsNeedFewDescriptors(t *testing.T) {
	inMemoryAsDiskAndPmem(t, func(t *testing.T, dir string) {
		const segments, perSegment = 250, smallSegment / 128
		log := openLog(t, dir, wal.Options{SegmentSize: smallSegment, CacheSize: 32 << 10})
		heap := reachableHeap()
		next := appendSmall(t, log, segments*perSegment)
		for i, reader := range []*wal.Log{log, openLog(t, dir, wal.Options{ReadOnly: true, CacheSize: 32 << 10})} {
			for index := uint64(1); index < next; index += perSegment / 2 {
				_, err := reader.Read(index)
				require.NoError(t, err)
			}
			for _, err := range reader.Records(1) {
				if err != nil {
					t.Fatal(err)
				}
			}
			used := requireFootprint(t, dir, footprint{
				files: segments * 5 / 4, diskBytes: segments * 5 / 4 * smallSegment,
				descriptors: (i+1)*(maxReadDescriptors+fewDescriptors) + maxMappedSealed, mappings: maxMappedSealed + 4,
			})
			require.Greater(t, used.files, segments)
		}
		assert.Less(t, reachableHeap()-heap, int64(4*next), "the heap has an entry for each record")
	})
}

func TestReadDoesNotScanASegment(t *testing.T) {
	dir, opts := testenv.MemDir(t), wal.Options{SegmentSize: 1 << 20}
	var read atomic.Int64
	spyfs.Intercept(t, dir, func(call spyfs.Call) error {
		if call.Op == "read" {
			read.Add(call.N)
		}
		return nil
	})
	log := openLog(t, dir, opts)
	next := appendSmall(t, log, 30000)
	check := func(log *wal.Log) {
		t.Helper()
		for index := int(next) - 1; index > 0; index -= 997 {
			read.Store(0)
			_, err := log.Read(uint64(index))
			require.NoError(t, err)
			require.Positive(t, read.Load())
			require.Less(t, read.Load(), int64(32<<10), "record %d", index)
		}
	}
	check(log)
	require.NoError(t, log.Close())
	check(openLog(t, dir, opts))
}

func TestReadIntoAllocatesNothing(t *testing.T) {
	if testenv.Race() {
		t.Skip("the race detector adds allocations")
	}
	inMemoryAsDiskAndPmem(t, func(t *testing.T, dir string) {
		log := openLog(t, dir, wal.Options{SegmentSize: smallSegment})
		next := appendNumbered(t, log, 200)
		buf := make([]byte, 4096)
		for name, reader := range map[string]*wal.Log{"writer": log, "read-only": openLog(t, dir, wal.Options{ReadOnly: true})} {
			requireNumbered(t, reader, 1, next)
			var index uint64
			assert.Zero(t, testing.AllocsPerRun(400, func() {
				index = index%(next-1) + 1
				if data, err := reader.ReadInto(buf, index); err != nil || &data[0] != &buf[0] {
					t.Fatalf("record %d is not in the buffer: %v", index, err)
				}
			}), name)
		}
	})
}
