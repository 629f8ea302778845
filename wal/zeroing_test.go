package wal_test

import (
	"path/filepath"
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

func TestSegmentsAreZeroedOnlyWhileCommitsAreSmall(t *testing.T) {
	const segmentSize, total = 1 << 20, 8 << 20
	dir := testenv.MemDir(t)
	spy := spyfs.Mount(t, dir)
	synctest.Test(t, func(t *testing.T) {
		log := openLog(t, dir, wal.Options{Method: walfile.Fdatasync, SegmentSize: segmentSize})
		// written returns the bytes that reach the segments for each one appended, once the log has adapted.
		written := func(size int) (ratio float64) {
			for appended := -2 * segmentSize; appended < total; appended += size {
				if appended <= 0 {
					spy.Take()
				}
				_, err := log.Append(make([]byte, size))
				require.NoError(t, err)
				time.Sleep(time.Millisecond)
			}
			for _, call := range spy.Take("write") {
				if filepath.Ext(call.Path) == ".wal" {
					ratio += float64(call.N) / total
					assert.LessOrEqual(t, call.N, int64(256<<10), "no commit queues behind a larger write")
				}
			}
			return ratio
		}
		assert.InDelta(t, 2, written(16<<10), 0.2)
		assert.InDelta(t, 1, written(200<<10), 0.1)
		assert.InDelta(t, 2, written(16<<10), 0.2)
	})
}
