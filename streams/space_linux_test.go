package streams_test

import (
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

func TestRoomComesBackOnAFullDisk(t *testing.T) {
	for name, c := range map[string]struct {
		force       string
		segmentSize int64
	}{"small segments": {"", smallSegment}, "pmem": {"1", smallSegment}, "segments larger than the disk": {"", 0}} {
		t.Run(name, func(t *testing.T) {
			testenv.OnSmallDisk(t, "tmpfs", c.force, func(disk testenv.SmallDisk) {
				opts := &wal.Options{SegmentSize: c.segmentSize}
				set := open(t, disk.Path("set"), opts)
				checkRoomComesBack(t, set, func() *streams.Set {
					require.NoError(t, set.Close())
					return open(t, disk.Path("set"), opts)
				})
			})
		})
	}
}

func TestRoomComesBackOnADiskThatOthersFill(t *testing.T) {
	testenv.OnSmallDisk(t, "tmpfs", "", func(disk testenv.SmallDisk) {
		set := open(t, disk.Path("set"), small())
		fill(t, set.Stream("idle"), 100, 1000)
		fill(t, set.Stream("hog"), 500, 1000)
		disk.Fill(t)
		fillUp(t, set.Stream("hog"))
		var b streams.Batch
		b.Delete("hog")
		require.NoError(t, set.Commit(&b))
		churn(t, set, 1000, func() {})
		requireIntact(t, set.Stream("idle"), 100, 1000)
	})
}

func TestAnIdleSetRestsAndGetsItsReserveBack(t *testing.T) {
	testenv.OnSmallDisk(t, "tmpfs", "", func(disk testenv.SmallDisk) {
		synctest.Test(t, func(t *testing.T) {
			set := open(t, disk.Path("set"), small())
			s := set.Stream(strings.Repeat("long", 60))
			fill(t, s, 2000, 100)
			synctest.Wait()
			whole := set.Stats().ReserveBytes
			disk.Fill(t)
			for next := uint64(2000); set.Stats().ReserveBytes > whole-2*smallSegment; next-- {
				require.NoError(t, s.TruncateBack(next))
			}
			time.Sleep(time.Minute)
			syncs := set.Stats().Log.Syncs
			time.Sleep(time.Minute)
			require.NoError(t, os.Truncate(disk.Path("filler"), 0))
			time.Sleep(time.Minute)
			assert.Less(t, set.Stats().Log.Syncs, syncs+20)
			assert.Greater(t, set.Stats().ReserveBytes, whole-smallSegment)
		})
	})
}

func TestRoomComesBackOnAFullDiskForACursor(t *testing.T) {
	testenv.OnSmallDisk(t, "tmpfs", "", func(disk testenv.SmallDisk) {
		set := open(t, disk.Path("set"), small())
		checkCursorIsSavedWhenFull(t, set, func() { set.Settle(); disk.Fill(t) })
	})
}

// The copies that reclaiming makes are larger than their originals if nothing compresses them.
func TestACompressedSetOnAFullDiskDropsWithoutTheOption(t *testing.T) {
	testenv.OnSmallDisk(t, "tmpfs", "", func(disk testenv.SmallDisk) {
		set := open(t, disk.Path("set"), &wal.Options{SegmentSize: smallSegment, Compression: wal.Zstd})
		fill(t, set.Stream("idle"), 60, 20_000)
		fill(t, set.Stream("busy"), 100, 100)
		require.NoError(t, set.Close())
		set = open(t, disk.Path("set"), small())
		set.Settle()
		disk.Fill(t)
		for first := range uint64(100) {
			require.NoError(t, set.Stream("busy").TruncateFront(first+2))
		}
		require.NoError(t, set.Purge(t.Context()))
		requireIntact(t, set.Stream("idle"), 60, 20_000)
	})
}
