package wal_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/internal/sys/mapping"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// fileSystemsVar lists what to fill: tmpfs, the default, and ext4, which is slower and needs root.
const fileSystemsVar = "PMEMKIT_TEST_FILE_SYSTEMS"

func fileSystemsToFill() []string {
	return strings.Split(cmp.Or(os.Getenv(fileSystemsVar), "tmpfs"), ",")
}

func TestFullDisk(t *testing.T) {
	if testing.Short() {
		t.Skip("fills file systems, which an emulator cannot mount")
	}
	ordinary := slices.DeleteFunc(walfile.Methods(), func(m walfile.Method) bool { return m == walfile.PmemDrain })
	for _, fileSystem := range fileSystemsToFill() {
		t.Run(fileSystem, func(t *testing.T) {
			testenv.OnSmallDisk(t, fileSystem, "", func(disk testenv.SmallDisk) { testFullDisk(t, disk, fileSystem, ordinary...) })
		})
		t.Run(fileSystem+" as forced pmem", func(t *testing.T) {
			testenv.OnSmallDisk(t, fileSystem, "1", func(disk testenv.SmallDisk) { testFullDisk(t, disk, fileSystem, walfile.PmemDrain) })
		})
	}
}

func testFullDisk(t *testing.T, disk testenv.SmallDisk, fileSystem string, methods ...walfile.Method) {
	disk.Run(t, "pmem.Map", func(t *testing.T) { mapOnFullDisk(t, disk) })
	for _, method := range methods {
		for _, scenario := range []struct {
			name string
			run  func(*testing.T, diskCase)
		}{
			{"filled by the log", filledByTheLog},
			{"filled by others", filledByOthers},
			{"emptied", emptiedOnFullDisk},
			{"space is freed", spaceIsFreed},
			{"new log", newLogOnFullDisk},
			{"sparse copy", sparseCopyOnFullDisk},
			{"sparse copy opened in time", sparseCopyBeforeFullDisk},
			{"salvaged", salvagedOnFullDisk},
			{"walfile.Create", createOnFullDisk},
		} {
			disk.Run(t, method.String()+"/"+scenario.name, func(t *testing.T) {
				if fileSystem == "tmpfs" && (method == walfile.FsyncDirect || method == walfile.OpenDirect) {
					needDirectTmpfs(t, disk)
				}
				scenario.run(t, diskCase{disk, disk.Path("log"), method})
			})
		}
	}
}

func needDirectTmpfs(t *testing.T, disk testenv.SmallDisk) {
	file, err := vfs.Open(disk.Path("probe"), os.O_RDWR|os.O_CREATE|vfs.Direct, 0o600)
	if errors.Is(err, syscall.EINVAL) {
		t.Skip("tmpfs takes O_DIRECT from Linux 6.6")
	}
	require.NoError(t, err)
	require.NoError(t, file.Close())
}

type diskCase struct {
	testenv.SmallDisk
	dir    string
	method walfile.Method
}

func (c diskCase) open(t *testing.T) *wal.Log {
	t.Helper()
	return openLog(t, c.dir, wal.Options{Method: c.method, SegmentSize: 4 * smallSegment})
}

// reopen checks that the log closes, is whole and opens again with the given bounds.
func (c diskCase) reopen(t *testing.T, log *wal.Log, first, next uint64) *wal.Log {
	t.Helper()
	requireNumbered(t, log, first, next)
	require.NoError(t, log.Close())
	requireFlawless(t, c.dir)
	log = c.open(t)
	requireNumbered(t, log, first, next)
	return log
}

func requireNoSpace(t *testing.T, err error) {
	t.Helper()
	require.ErrorIs(t, err, wal.ErrFull)
	require.ErrorIs(t, err, syscall.ENOSPC)
	require.NotErrorIs(t, err, wal.ErrFailed)
}

// appendUntilFull returns the index of the first record that is refused.
func appendUntilFull(t *testing.T, log *wal.Log) uint64 {
	t.Helper()
	_, next := log.Bounds()
	for _, perCall := range []uint64{16, 1} {
		for ; ; next += perCall {
			var call [][]byte
			for i := range perCall {
				call = append(call, numbered(next+i))
			}
			last, err := log.Append(call...)
			if err != nil {
				requireNoSpace(t, err)
				break
			}
			require.Equal(t, next+perCall-1, last)
		}
	}
	return next
}

// requireFullestMeta stores a value that reaches into the second block of each slot.
func requireFullestMeta(t *testing.T, log *wal.Log) []byte {
	t.Helper()
	value := pattern("meta", wal.MaxMetaSize-5)
	require.NoError(t, log.SetMeta("k", value))
	return value
}

func filledByTheLog(t *testing.T, c diskCase) {
	log := c.open(t)
	next := appendUntilFull(t, log)
	require.Greater(t, log.Stats().LiveBytes, int64(testenv.SmallDiskSize*3/4))
	_, err := log.AppendAsync(make([]byte, smallSegment))
	requireNoSpace(t, err)
	log = c.reopen(t, log, 1, next)

	require.NoError(t, log.TruncateFront(next/2))
	c.reopen(t, log, next/2, appendNumbered(t, log, 200))
}

func filledByOthers(t *testing.T, c diskCase) {
	log := c.open(t)
	appendNumbered(t, log, 150)
	c.Fill(t)
	next := appendUntilFull(t, log)
	c.Fill(t)
	requireNumbered(t, openLog(t, c.dir, wal.Options{ReadOnly: true}), 1, next)
	log = c.reopen(t, log, 1, next)

	c.Fill(t)
	want := requireFullestMeta(t, log)
	require.NoError(t, log.TruncateFront(3))
	require.NoError(t, log.TruncateBack(next-2))
	c.Fill(t)
	log = c.reopen(t, log, 3, next-2)
	got, _ := log.Meta("k")
	require.Equal(t, want, got)
}

func emptiedOnFullDisk(t *testing.T, c diskCase) {
	log := c.open(t)
	appendNumbered(t, log, 1)
	for _, empty := range []func(first, next uint64) error{
		func(_, next uint64) error { return log.TruncateFront(next) },
		func(first, _ uint64) error { return log.TruncateBack(first) },
		func(_, next uint64) error { return log.Reset(next + 100) },
		func(_, next uint64) error { return log.TruncateFront(next) },
	} {
		c.Fill(t)
		next := appendUntilFull(t, log)
		c.Fill(t)
		first, _ := log.Bounds()
		require.NoError(t, empty(first, next))
		first, _ = log.Bounds()
		log = c.reopen(t, log, first, appendNumbered(t, log, 10))
	}
}

func spaceIsFreed(t *testing.T, c diskCase) {
	log := c.open(t)
	appendNumbered(t, log, 1)
	c.Fill(t)
	appendUntilFull(t, log)
	c.Free(t)
	appendNumbered(t, log, 100)

	c.Fill(t)
	appendUntilFull(t, log)
	c.Fill(t)
	next := appendUntilFull(t, log)
	waiter := inBackground(func() error {
		_, err := log.AppendContext(t.Context(), numbered(next))
		return err
	})
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	last, err := log.AppendContext(ctx, numbered(next))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.Zero(t, last)
	require.Empty(t, waiter)
	c.Free(t)
	require.NoError(t, receive(t, waiter))
	c.reopen(t, log, 1, next+1)
}

func salvagedOnFullDisk(t *testing.T, c diskCase) {
	s := newScript(t, c.open(t)).add(60)
	require.NoError(t, s.log.Close())
	for _, index := range []uint64{10, 60} {
		path, offset := placeOf(t, c.dir, numbered(index))
		xorByte(t, path, offset+9, 1)
		delete(s.records, index)
	}
	c.Fill(t)
	_, err := wal.Salvage(t.Context(), c.dir, nil, nil)
	require.ErrorIs(t, err, syscall.ENOSPC)
	require.ErrorContains(t, err, "NoCopy")
	report := salvaged(t, c.dir, nil, wal.SalvageOptions{NoCopy: true})
	require.Equal(t, spans(10, 11, 60, 61), report.Lost)
	require.Empty(t, report.Kept)
	requireFlawless(t, c.dir)
	s.log = c.open(t)
	requireHolds(t, s.skip(70).contents, readThrough(t, s.log))
}

func newLogOnFullDisk(t *testing.T, c diskCase) {
	require.NoError(t, os.Mkdir(c.dir, 0o700))
	c.Fill(t)
	require.ErrorIs(t, openError(t, c.dir, wal.Options{Method: c.method}), syscall.ENOSPC)
	c.Free(t)
	log := c.open(t)
	require.True(t, log.Recovery().Created)
	c.reopen(t, log, 1, appendNumbered(t, log, 10))
}

// sparseLog leaves a log with a hole for each block of zeros, as cp --sparse=always would.
func (c diskCase) sparseLog(t *testing.T) (next uint64) {
	log := c.open(t)
	next = appendNumbered(t, log, 60)
	require.NoError(t, log.Close())
	holes := 0
	for path, content := range contentsByPath(t, c.dir) {
		file, err := os.Create(path)
		require.NoError(t, err)
		require.NoError(t, file.Truncate(int64(len(content))))
		for at := 0; at < len(content); at += testenv.DiskBlock {
			block := content[at : at+testenv.DiskBlock]
			if bytes.Count(block, []byte{0}) == testenv.DiskBlock {
				holes++
				continue
			}
			_, err := file.WriteAt(block, int64(at))
			require.NoError(t, err)
		}
		require.NoError(t, file.Close())
	}
	require.Greater(t, holes, 10)
	return next
}

func sparseCopyOnFullDisk(t *testing.T, c diskCase) {
	next := c.sparseLog(t)
	c.Fill(t)
	log := c.open(t)
	requireNumbered(t, log, 1, next)
	next = appendUntilFull(t, log)
	c.Fill(t)
	require.NoError(t, log.SetMeta("k", []byte("small")))
	// The copy gave up the blocks that this needs.
	requireNoSpace(t, log.SetMeta("k", make([]byte, wal.MaxMetaSize-5)))
	require.NoError(t, log.TruncateFront(2))
	log = c.reopen(t, log, 2, next)

	c.Free(t)
	requireFullestMeta(t, log)
	c.reopen(t, log, 2, appendNumbered(t, log, 100))
}

func sparseCopyBeforeFullDisk(t *testing.T, c diskCase) {
	c.sparseLog(t)
	log := c.open(t)
	appendNumbered(t, log, 1)
	c.Fill(t)
	c.reopen(t, log, 1, appendUntilFull(t, log))
}

func createOnFullDisk(t *testing.T, c diskCase) {
	opts, want := &walfile.Options{Method: c.method}, pattern("walfile", smallSegment)
	file, err := walfile.Create(c.Path("early"), smallSegment, opts)
	require.NoError(t, err)
	defer file.Close()
	c.Fill(t)

	before := c.Names(t)
	_, err = walfile.Create(c.Path("late"), smallSegment, opts)
	require.ErrorIs(t, err, syscall.ENOSPC)
	require.ErrorContains(t, err, c.Path("late"))
	require.Equal(t, before, c.Names(t))

	_, err = file.WriteAt(want, 0)
	require.NoError(t, err)
	require.NoError(t, file.Sync())
	requireFileHolds(t, c.Path("early"), want)
}

func mapOnFullDisk(t *testing.T, disk testenv.SmallDisk) {
	early, late, sparse := disk.Path("early"), disk.Path("late"), disk.Path("sparse")
	region, err := pmem.Map(early, &pmem.Options{Size: smallSegment})
	require.NoError(t, err)
	defer region.Close()
	require.NoError(t, os.WriteFile(sparse, nil, 0o600))
	require.NoError(t, os.Truncate(sparse, smallSegment))
	holes, err := pmem.Map(sparse, nil)
	require.NoError(t, err)
	defer holes.Close()
	disk.Fill(t)

	want := pattern("region", smallSegment)
	_, err = region.WriteAt(want, 0)
	require.NoError(t, err)
	for _, path := range []string{early, late} {
		_, err = pmem.Map(path, &pmem.Options{Size: 2 * smallSegment})
		require.ErrorIs(t, err, syscall.ENOSPC)
		require.ErrorContains(t, err, path)
	}
	require.NoFileExists(t, late)
	requireFileHolds(t, early, want)

	_, err = holes.WriteAt(want, 0)
	require.ErrorIs(t, err, mapping.ErrFault)
}

func requireFileHolds(t *testing.T, path string, want []byte) {
	t.Helper()
	got, err := os.ReadFile(path)
	require.NoError(t, err)
	require.True(t, bytes.Equal(want, got), "%s has other bytes", filepath.Base(path))
}
