package streams_test

import (
	"testing"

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
