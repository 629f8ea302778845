package wal_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

func TestMountedWithoutDirectIO(t *testing.T) {
	testenv.OnFileSystem(t, testenv.JournalledExt4, func(disk testenv.SmallDisk) {
		dir, records := disk.Path("log"), sampleRecords(100)
		log := openLog(t, dir, wal.Options{SegmentSize: smallSegment})
		require.Equal(t, walfile.Fdatasync, log.Stats().Method)
		appendAll(t, log, records)
		requireRecords(t, log, records)
		require.NoError(t, log.Close())
		require.ErrorContains(t, openError(t, dir, wal.Options{Method: walfile.OpenDirect}), "needs O_DIRECT")
	})
}

func TestMountedWithoutMappings(t *testing.T) {
	testenv.OnFileSystem(t, testenv.DirectFUSE, func(disk testenv.SmallDisk) {
		dir, records := disk.Path("log"), sampleRecords(200)
		writer := openLog(t, dir, wal.Options{SegmentSize: smallSegment})
		lock, err := os.Open(filepath.Join(dir, "lock"))
		require.NoError(t, err)
		_, err = unix.Mmap(int(lock.Fd()), 0, 1, unix.PROT_READ, unix.MAP_SHARED)
		require.NoError(t, lock.Close())
		require.ErrorIs(t, err, syscall.ENODEV, "the file system is not the one that this test is about")

		appendAll(t, writer, records[:100])
		reader := openLog(t, dir, wal.Options{ReadOnly: true})
		requireRecords(t, reader, records[:100])
		appendAll(t, writer, records[100:])
		requireRecords(t, reader, records)
		require.NoError(t, writer.TruncateBack(151))
		requireRecords(t, reader, records[:150])
		require.NoError(t, reader.Backup(t.Context(), disk.Path("backup"), nil))
		require.NoError(t, reader.Close())
		require.NoError(t, writer.Close())

		for _, dir := range []string{dir, disk.Path("backup")} {
			requireFlawless(t, dir)
			for _, readOnly := range []bool{true, false} {
				log := openLog(t, dir, wal.Options{ReadOnly: readOnly})
				requireRecords(t, log, records[:150])
				require.NoError(t, log.Close())
			}
		}
	})
}

// This is the exception in docs/durability.md, and its way out.
func TestMountedAndFullAfterReflink(t *testing.T) {
	testenv.OnFileSystem(t, testenv.XFS, func(disk testenv.SmallDisk) {
		dir, records := disk.Path("log"), sampleRecords(200)
		options := wal.Options{SegmentSize: smallSegment}
		log := openLog(t, dir, options)
		appendAll(t, log, records)
		require.NoError(t, log.Close())
		output, err := exec.Command("cp", "-r", "--reflink=always", dir, disk.Path("copy")).CombinedOutput()
		require.NoError(t, err, "%s", output)
		fillByAllocating(t, disk)

		require.ErrorIs(t, openError(t, dir, options), syscall.ENOSPC)
		log = openLog(t, dir, wal.Options{ReadOnly: true})
		requireRecords(t, log, records)
		require.NoError(t, log.Close())

		require.NoError(t, os.RemoveAll(disk.Path("copy")))
		disk.Settle(t)
		log = openLog(t, dir, options)
		requireRecords(t, log, records)
		require.NoError(t, log.TruncateFront(201))
		require.NoError(t, log.Close())
		requireFlawless(t, dir)
	})
}

func TestMountedFullXFSTakesAppendsThatItsSegmentHasRoomFor(t *testing.T) {
	testenv.OnFileSystem(t, testenv.XFS, func(disk testenv.SmallDisk) {
		dir, records := disk.Path("log"), sampleRecords(10)
		log := openLog(t, dir, wal.Options{})
		appendAll(t, log, records[:5])
		require.NoError(t, log.Close())
		fillByAllocating(t, disk)

		log = openLog(t, dir, wal.Options{})
		appendAll(t, log, records[5:])
		requireRecords(t, log, records)
	})
}

// fillByAllocating is Fill that leaves the disk's image sparse.
func fillByAllocating(t *testing.T, disk testenv.SmallDisk) {
	filler, err := os.Create(disk.Path("filler"))
	require.NoError(t, err)
	defer func() { require.NoError(t, filler.Close()) }()
	for end, step := int64(0), int64(64<<20); step >= testenv.DiskBlock; {
		if err := unix.Fallocate(int(filler.Fd()), 0, end, step); err == nil {
			end += step
		} else {
			require.ErrorIs(t, err, syscall.ENOSPC)
			step /= 2
		}
	}
	disk.Fill(t)
}
