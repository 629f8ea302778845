package wal_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
)

func TestOnlyStartSegmentDrawsOnTheReserve(t *testing.T) {
	const segmentSize, extra = 256 << 10, 128 << 10
	for _, fileSystem := range []string{"tmpfs", "ext4"} {
		t.Run(fileSystem, func(t *testing.T) {
			testenv.OnSmallDisk(t, fileSystem, "", func(disk testenv.SmallDisk) {
				log, err := wal.Open(disk.Path("log"), &wal.Options{SegmentSize: segmentSize})
				require.NoError(t, err)
				defer func() { require.NoError(t, log.Close()) }()
				_, err = log.Reserve(extra)
				for err == nil {
					_, err = log.Append(make([]byte, 4000))
				}
				require.ErrorIs(t, err, wal.ErrFull)
				disk.Fill(t)

				// Each round copies the oldest segment, while a neighbour takes all that it can.
				for range 2 * len(log.Segments()) {
					held, err := log.Reserve(extra)
					require.NoError(t, err)
					require.Positive(t, held)
					oldest := log.Segments()[0]
					records := make([][]byte, oldest.Next-oldest.First)
					for i := range records {
						records[i] = make([]byte, 4000)
					}
					require.NoError(t, log.StartSegment(int64(len(records))*4032))
					_, err = log.Append(records...)
					require.NoError(t, err)
					disk.Fill(t)
					require.NoError(t, log.TruncateFront(oldest.Next))
					disk.Fill(t)
				}
				require.ErrorIs(t, log.StartSegment(4*segmentSize+log.Stats().ReservedBytes), wal.ErrFull)
				assert.GreaterOrEqual(t, log.Stats().ReservedBytes, int64(segmentSize), "a refusal leaves the reserve")
			})
		})
	}
}

func TestTheReserveOutlastsCloseAndLeavesALinkedCopyAlone(t *testing.T) {
	t.Parallel()
	dir := testenv.MemDir(t)
	reserve, link := filepath.Join(dir, "reserve"), filepath.Join(testenv.MemDir(t), "link")
	sizeAfter := func(extra int64) int64 {
		log, err := wal.Open(dir, nil)
		require.NoError(t, err)
		held, err := log.Reserve(extra)
		require.NoError(t, err)
		assert.Equal(t, extra, held)
		_, err = log.Reserve(-1)
		assert.ErrorIs(t, err, fs.ErrInvalid)
		require.NoError(t, log.Close())
		return int64(len(contentOf(t, reserve)))
	}
	large := sizeAfter(1 << 20)
	require.NoError(t, os.Link(reserve, link))
	assert.Equal(t, large-(1<<19), sizeAfter(1<<19))
	assert.Len(t, contentOf(t, link), int(large))
}
