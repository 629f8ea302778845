package wal_test

import (
	"bytes"
	"flag"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/wal/internal/format"
)

var fullSize = flag.Bool("full-size", false, "measure the memory of packs with 1,000 logs, and with a record of 1 GiB")

func bytesAllocatedBy(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestPackThatClaimsTooMuchIsDamage(t *testing.T) {
	const huge = format.PackEntry(1 << 29 << 1)
	for _, compression := range compressions[1:] {
		for _, table := range [][]format.PackEntry{{huge}, {huge, huge}, {3 * huge}} {
			dir := testenv.MemDir(t)
			log := openLog(t, dir, wal.Options{Compression: compression, SegmentSize: smallSegment})
			appendBatch(t, log, lines("line", 100))
			require.NoError(t, log.Close())
			u := unitsIn(t, segmentPaths(t, dir))[0]
			u.layout.Table, u.layout.To = table, len(table)
			putPack(t, u, append(u.layout.Append(nil, len(u.body)), u.body...))
			log = openLog(t, dir, wal.Options{ReadOnly: true})
			assert.Less(t, bytesAllocatedBy(func() {
				_, err := log.Read(1)
				require.ErrorIs(t, err, wal.ErrCorrupt)
			}), uint64(16<<20))
		}
	}
}

func TestPurgeOfAPartlyDroppedPack(t *testing.T) {
	for n := 1; n < 6; n++ {
		dir := testenv.MemDir(t)
		options := withPacking(wal.Options{SegmentSize: smallSegment}, n%3, n >= 3)
		log := openLog(t, dir, options)
		appendBatch(t, log, slices.Concat(lines("dropped", 20), lines("kept", 20), lines("dropped", 20)))
		require.NoError(t, log.TruncateFront(21))
		require.NoError(t, log.TruncateBack(41))
		require.NoError(t, log.Purge(t.Context()))
		appendBatch(t, log, lines("later", 20))
		want := slices.Concat(lines("kept", 20), lines("later", 20))
		for range 2 {
			got := readThrough(t, log)
			require.Len(t, got.records, len(want))
			for i, record := range want {
				require.Equal(t, record, got.records[uint64(21+i)])
			}
			require.NoError(t, log.Close())
			requireFlawless(t, dir)
			log = openLog(t, dir, options)
		}
		for _, u := range unitsIn(t, segmentPaths(t, dir)) {
			assert.NotContains(t, string(bytes.Join(u.records, nil)), "dropped")
		}
	}
}

func TestPacksTakeLittleMemoryInManyLogs(t *testing.T) {
	logs, records := 50, lines("line", 500)
	if *fullSize {
		logs = 1000
	}
	heapOfEach := func(options wal.Options) int64 {
		root, before := testenv.MemDir(t), reachableHeap()
		options.SegmentSize, options.CacheSize = smallSegment, -1
		for i := range logs {
			log := openLog(t, filepath.Join(root, fmt.Sprint(i)), options)
			defer log.Close()
			appendBatch(t, log, records)
			_, err := log.Read(250)
			require.NoError(t, err)
		}
		return (reachableHeap() - before) / int64(logs)
	}
	plain, packed := heapOfEach(wal.Options{}), heapOfEach(wal.Options{Compression: wal.Zstd, Key: testKeys[0]})
	t.Logf("each log holds %d bytes, and %d with packs", plain, packed)
	assert.Less(t, packed, plain+2*format.MaxPackData)
}

func TestMemoryOfALargePack(t *testing.T) {
	if testenv.Race() {
		t.Skip("under the race detector slices.Grow allocates twice")
	}
	size := 32 << 20
	if *fullSize {
		size = wal.LargestRecord
	}
	record := noise(1, size)
	clear(record[:size/2])
	for _, compression := range compressions {
		before := reachableHeap()
		log := openLog(t, t.TempDir(), wal.Options{Compression: compression, Key: testKeys[0], MaxRecordSize: size})
		written := bytesAllocatedBy(func() { appendBatch(t, log, [][]byte{record}) })
		read := bytesAllocatedBy(func() {
			got, err := log.Read(1)
			require.NoError(t, err)
			require.True(t, bytes.Equal(record, got))
		})
		held := reachableHeap() - before
		t.Logf("%v: Append allocates %d MiB and Read %d, and %d stay", compression, written>>20, read>>20, held>>20)
		assert.Less(t, max(written, read), 4*uint64(size))
		assert.Less(t, held, int64(16<<20))
		require.NoError(t, log.Close())
	}
}
