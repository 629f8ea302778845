package wal_test

import (
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/crashsim"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
)

func freeFilesIn(t *testing.T, dir string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dir, "*.free"))
	require.NoError(t, err)
	return paths
}

func TestPreallocateIsChecked(t *testing.T) {
	for _, size := range []int64{-1, 4096*smallSegment + 1, math.MaxInt64} {
		_, err := wal.Open(testenv.MemDir(t), &wal.Options{SegmentSize: smallSegment, Preallocate: size})
		require.ErrorIs(t, err, fs.ErrInvalid)
		assert.ErrorContains(t, err, "Preallocate")
	}
}

func TestEmptiedLogKeepsJustWhatWasPreallocated(t *testing.T) {
	inMemoryAsDiskAndPmem(t, func(t *testing.T, dir string) {
		for _, size := range []int64{1 << 20, 4 << 20, 4<<20 + 300<<10} {
			synctest.Test(t, func(t *testing.T) {
				dir, opts := filepath.Join(dir, strconv.FormatInt(size, 10)), wal.Options{SegmentSize: 2 << 20, Preallocate: size}
				log := openLog(t, dir, opts)
				assert.Equal(t, size, log.Stats().DiskBytes)

				require.NoError(t, log.TruncateFront(appendMebibytes(t, log, 9)))
				time.Sleep(time.Minute)
				assert.Equal(t, size, log.Stats().DiskBytes)
				assert.InDelta(t, size+1<<19, bytesIn(t, dir), 1<<19)

				require.NoError(t, log.TruncateFront(appendMebibytes(t, log, 9)))
				require.NoError(t, log.Close())
				assert.InDelta(t, size+1<<19, bytesIn(t, dir), 1<<19)

				log = openLog(t, dir, opts)
				assert.Equal(t, size, log.Stats().DiskBytes)
				requireNumbered(t, log, boundsOf(log)[0], appendNumbered(t, log, 100))
				require.NoError(t, log.Close())

				openLog(t, dir, wal.Options{})
				assert.Empty(t, freeFilesIn(t, dir))
			})
		}
	})
}

func TestPreallocatedLogNeedsNoMoreRoom(t *testing.T) {
	for _, volume := range []string{crashsim.Disk, crashsim.Pmem} {
		machine := crashsim.Boot(crashsim.Empty(), 1)
		t.Cleanup(machine.Unmount)
		dir, opts := machine.Path(volume, "log"), wal.Options{SegmentSize: 256 << 10, Preallocate: 3 << 20}

		machine.SetFree(volume, 2<<20)
		_, err := wal.Open(dir, &opts)
		require.ErrorIs(t, err, wal.ErrFull)
		require.ErrorContains(t, err, "lower Preallocate")
		names, err := machine.ReadDir(dir)
		require.NoError(t, err)
		assert.ElementsMatch(t, []string{"control", "lock"}, names)

		machine.SetFree(volume, -1)
		log := openLog(t, dir, opts)
		machine.SetFree(volume, 0)
		appendMebibytes(t, log, 1)
		require.NoError(t, log.Close())
		machine.SetFree(volume, 0)
		log = openLog(t, dir, opts)
		appendMebibytes(t, log, 1)
		assert.Equal(t, opts.Preallocate, log.Stats().DiskBytes)
		require.NoError(t, log.Close())
	}
}

func TestPreallocateLeavesALinkedFreeFileAsItIs(t *testing.T) {
	dir, opts := testenv.MemDir(t), wal.Options{SegmentSize: smallSegment, Preallocate: smallSegment}
	require.NoError(t, openLog(t, dir, opts).Close())
	link := filepath.Join(dir, "kept")
	require.NoError(t, os.Link(freeFilesIn(t, dir)[0], link))

	appendNumbered(t, openLog(t, dir, opts), 10)
	kept, err := os.ReadFile(link)
	require.NoError(t, err)
	assert.Equal(t, make([]byte, smallSegment), kept)
}
