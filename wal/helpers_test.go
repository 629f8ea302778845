package wal_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

const (
	forceVar     = "PMEM_IS_PMEM_FORCE"
	smallSegment = 64 << 10
)

var quiet = slog.New(slog.DiscardHandler)

// openLog opens a log that is closed when the test ends, if not before.
func openLog(t testing.TB, dir string, opts wal.Options) *wal.Log {
	t.Helper()
	if opts.Logger == nil {
		opts.Logger = quiet
	}
	log, err := wal.Open(dir, &opts)
	require.NoError(t, err)
	t.Cleanup(func() { _ = log.Close() })
	return log
}

// openError returns the error of an Open that must fail and name its directory.
func openError(t *testing.T, dir string, opts wal.Options) error {
	t.Helper()
	opts.Logger = quiet
	log, err := wal.Open(dir, &opts)
	if err == nil {
		_ = log.Close()
	}
	require.ErrorContains(t, err, dir)
	return err
}

// pattern returns size bytes that repeat label.
func pattern(label string, size int) []byte {
	return bytes.Repeat([]byte(label), size/len(label)+1)[:size]
}

// sampleRecords returns records of assorted lengths; 100 fill a few small segments.
func sampleRecords(n int) [][]byte {
	records := make([][]byte, n)
	for i := range records {
		records[i] = pattern(fmt.Sprintf("record %d;", i+1), i*617%4099)
	}
	return records
}

// appendAll appends records a few to a call, and checks the indexes given out.
func appendAll(t testing.TB, log *wal.Log, records [][]byte) {
	t.Helper()
	_, next := log.Bounds()
	for len(records) > 0 {
		n := min(len(records), 1+len(records)%7)
		last, err := log.Append(records[:n]...)
		require.NoError(t, err)
		records, next = records[n:], next+uint64(n)
		require.Equal(t, next-1, last)
	}
}

// writeLog leaves a closed log of small segments in dir.
func writeLog(t *testing.T, dir string, method walfile.Method, records [][]byte) {
	t.Helper()
	log := openLog(t, dir, wal.Options{Method: method, SegmentSize: smallSegment})
	appendAll(t, log, records)
	require.NoError(t, log.Close())
}

// readAll returns every record of a log that starts at index 1.
func readAll(t *testing.T, log *wal.Log) (records [][]byte) {
	t.Helper()
	for record, err := range log.Records(1) {
		require.NoError(t, err)
		records = append(records, bytes.Clone(record.Data))
		require.EqualValues(t, len(records), record.Index)
	}
	first, next := log.Bounds()
	require.Equal(t, [2]uint64{1, uint64(len(records)) + 1}, [2]uint64{first, next})
	return records
}

// requireRecords checks that Records and Read both give exactly want.
func requireRecords(t *testing.T, log *wal.Log, want [][]byte) {
	t.Helper()
	iterated := readAll(t, log)
	require.Equal(t, len(want), len(iterated)) //nolint:testifylint // Len would print every record
	for i := range want {
		read, err := log.Read(uint64(i + 1))
		require.NoError(t, err)
		if !bytes.Equal(want[i], read) || !bytes.Equal(want[i], iterated[i]) {
			t.Fatalf("record %d: want %.40q, Read gave %.40q and Records %.40q", i+1, want[i], read, iterated[i])
		}
	}
}

// needMethod skips the test if the temporary directory does not take direct I/O
// and method uses it.
func needMethod(t *testing.T, method walfile.Method) {
	t.Helper()
	if method != walfile.FsyncDirect && method != walfile.OpenDirect {
		return
	}
	if runtime.GOOS != "linux" {
		t.Skip("direct I/O is for Linux only")
	}
	file, err := vfs.Open(filepath.Join(t.TempDir(), "probe"), os.O_RDWR|os.O_CREATE|vfs.Direct, 0o600)
	if err != nil {
		testenv.SkipOutsideCI(t, err)
	}
	require.NoError(t, file.Close())
}

func requireSameFiles(t *testing.T, want map[string][]byte, dir string) {
	t.Helper()
	got := contentsByPath(t, dir)
	for path, content := range want {
		now, exists := got[path]
		require.True(t, exists && bytes.Equal(content, now), "%s has changed", path)
	}
	for path := range got {
		_, existed := want[path]
		require.True(t, existed, "%s is new", path)
	}
}

func reachableHeap() int64 {
	runtime.GC()
	runtime.GC() // pools let go in two steps
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
