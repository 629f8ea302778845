package wal_test

import (
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/walfile"
)

const badPage = 8 * vfs.ReadPage

func sectorAt(offset int64) []vfs.Span { return []vfs.Span{{Start: offset, End: offset + 512}} }

// badFiles gives a bad sector to chosen files, whatever they are renamed to. It keeps them open, so that no other file gets their inodes.
type badFiles struct {
	t      *testing.T
	mu     sync.Mutex
	files  []os.FileInfo
	unborn int // how many of the next files that are asked about are bad
}

func spoilFiles(t *testing.T, device *spyfs.Device, offset int64, unborn int) *badFiles {
	b := &badFiles{t: t, unborn: unborn}
	device.SetBadBlocks(func(path string) []vfs.Span {
		if b.has(path) || b.takeUnborn() && b.add(path) {
			return sectorAt(offset)
		}
		return nil
	})
	return b
}

func (b *badFiles) takeUnborn() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.unborn--
	return b.unborn >= 0
}

func (b *badFiles) add(path string) bool {
	file, err := os.Open(path)
	if !assert.NoError(b.t, err) {
		return false
	}
	b.t.Cleanup(func() { _ = file.Close() })
	info, err := file.Stat()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.files = append(b.files, info)
	return assert.NoError(b.t, err)
}

func (b *badFiles) has(path string) bool {
	info, err := os.Stat(path)
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, bad := range b.files {
		if err == nil && os.SameFile(bad, info) {
			return true
		}
	}
	return false
}

func (b *badFiles) requireNoneAmong(paths []string) {
	require.NotEmpty(b.t, b.files)
	require.NotEmpty(b.t, paths)
	for _, path := range paths {
		require.False(b.t, b.has(path), path)
	}
}

func TestNewFilesWithBadBlocksAreReplaced(t *testing.T) {
	t.Parallel()
	for _, preallocate := range []int64{0, 4 * smallSegment} {
		d, records := newOnDIMMs(t, false), sampleRecords(50)
		d.opts.Preallocate = preallocate
		bad := spoilFiles(t, d.segments, badPage, 3)
		log := openLog(t, d.dir, d.opts)
		appendAll(t, log, records)
		requireRecords(t, log, records)
		require.NoError(t, log.Close())
		bad.requireNoneAmong(append(segmentPaths(t, d.dir), freeFilesIn(t, d.dir)...))
	}
}

func TestBadBlocksOfNewFilesAreClearedByWritingWholePages(t *testing.T) {
	t.Parallel()
	d := newOnDIMMs(t, true)
	for _, device := range []*spyfs.Device{d.segments, d.buffer} {
		var cleared atomic.Bool
		device.Before(func(c spyfs.Call) error {
			if c.Op == "write" && c.Off == badPage && c.N == vfs.ReadPage {
				cleared.Store(true)
			}
			return nil
		})
		device.SetBadBlocks(func(string) []vfs.Span {
			if cleared.Load() {
				return nil
			}
			return sectorAt(badPage + 1024)
		})
		defer func() { assert.True(t, cleared.Load()) }() //nolint:gocritic // for each device
	}
	appendAll(t, openLog(t, d.dir, d.opts), kilos(1))
	assert.Len(t, d.segments.Take("badblocks"), 2, "one file, before and after")
}

func TestBadBlockInEveryFileIsAFullDisk(t *testing.T) {
	t.Parallel()
	d := newOnDIMMs(t, false)
	d.segments.SetBadBlocks(func(string) []vfs.Span { return sectorAt(badPage) })
	preallocating := d.opts
	preallocating.Preallocate = smallSegment
	require.ErrorContains(t, openError(t, d.dir, preallocating), "had bad blocks")

	log := openLog(t, d.dir, d.opts)
	_, err := log.Append(kilo(1))
	require.ErrorIs(t, err, wal.ErrFull)
	require.ErrorContains(t, err, "had bad blocks")
	assert.Empty(t, append(segmentPaths(t, d.dir), freeFilesIn(t, d.dir)...))

	d.segments.SetBadBlocks(nil)
	appendAll(t, log, kilos(1))
	requireRecords(t, log, kilos(1))
}

func TestFilesThatWentBadAreNotRecycled(t *testing.T) {
	t.Parallel()
	for _, when := range []string{"in use", "free", "closed"} {
		t.Run(when, func(t *testing.T) {
			t.Parallel()
			d := newOnDIMMs(t, false)
			d.opts.Preallocate = 4 * smallSegment
			bad, log := spoilFiles(t, d.segments, badPage, 0), openLog(t, d.dir, d.opts)
			if when == "closed" {
				require.NoError(t, log.Close())
			}
			paths := freeFilesIn(t, d.dir)
			if when == "in use" {
				appendAll(t, log, kilos(70))
				paths = segmentPaths(t, d.dir)[:1]
			}
			for _, path := range paths {
				bad.add(path)
			}
			if when == "closed" {
				log = openLog(t, d.dir, d.opts)
			}
			require.NoError(t, log.Reset(1))
			appendAll(t, log, kilos(300))
			requireRecords(t, log, kilos(300))
			require.NoError(t, log.Close())
			bad.requireNoneAmong(segmentPaths(t, d.dir))
		})
	}
}

func TestTailWithABadBlockAheadIsSealed(t *testing.T) {
	t.Parallel()
	for _, method := range []walfile.Method{walfile.Fdatasync, walfile.Msync} {
		for _, after := range []string{"open", "open with a buffer", "cut"} {
			t.Run(method.String()+"/"+after, func(t *testing.T) {
				t.Parallel()
				d, records := newOnDIMMs(t, after == "open with a buffer"), kilos(40)
				d.opts.Method = method
				log := openLog(t, d.dir, d.opts)
				appendAll(t, log, records[:3])
				if after == "cut" {
					appendAll(t, log, [][]byte{[]byte("cut")})
					require.NoError(t, log.TruncateBack(4))
				} else {
					require.NoError(t, log.Close())
					log = openLog(t, d.dir, d.opts)
				}
				tail := segmentPaths(t, d.dir)[0]
				spoilFiles(t, d.segments, badPage, 0).add(tail)
				appendAll(t, log, records[3:])
				requireRecords(t, log, records)
				require.NoError(t, log.Close())

				assert.Equal(t, make([]byte, vfs.ReadPage), contentOf(t, tail)[badPage:][:vfs.ReadPage])
				report, err := wal.Verify(t.Context(), d.dir, nil)
				require.NoError(t, err)
				assert.Equal(t, wal.Report{First: 1, Next: 41, LostFrom: 41, LostTo: 41}, report)
			})
		}
	}
}

// The holes of a sparse copy have no blocks, and so no bad ones, until they are allocated.
func TestBadBlocksThatFillAHoleTakeNoRecords(t *testing.T) {
	t.Parallel()
	spoilOnceAllocated := func(device *spyfs.Device, path string) {
		var allocated atomic.Bool
		device.Before(func(c spyfs.Call) error {
			if c.Op == "fallocate" && c.Path == path {
				allocated.Store(true)
			}
			return nil
		})
		device.SetBadBlocks(func(asked string) []vfs.Span {
			if asked == path && allocated.Load() {
				return sectorAt(badPage)
			}
			return nil
		})
	}
	t.Run("tail", func(t *testing.T) {
		d, records := newOnDIMMs(t, false), kilos(40)
		writeLog(t, d.dir, walfile.Fdatasync, records[:3])
		tail := segmentPaths(t, d.dir)[0]
		spoilOnceAllocated(d.segments, tail)
		log := openLog(t, d.dir, d.opts)
		appendAll(t, log, records[3:])
		requireRecords(t, log, records)
		assert.Equal(t, make([]byte, vfs.ReadPage), contentOf(t, tail)[badPage:][:vfs.ReadPage])
	})
	t.Run("free file", func(t *testing.T) {
		d := newOnDIMMs(t, false)
		d.opts.Preallocate = smallSegment
		log := openLog(t, d.dir, d.opts)
		free, bad := freeFilesIn(t, d.dir)[0], &badFiles{t: t}
		bad.add(free)
		spoilOnceAllocated(d.segments, free)
		appendAll(t, log, kilos(1))
		bad.requireNoneAmong(segmentPaths(t, d.dir))
	})
	t.Run("buffer", func(t *testing.T) {
		for _, size := range []int{format.MinRingSize, 2 * format.MinRingSize} {
			d := newOnDIMMs(t, true)
			require.NoError(t, os.WriteFile(d.opts.BufferPath, make([]byte, size), 0o600))
			spoilOnceAllocated(d.buffer, d.opts.BufferPath)
			require.ErrorContains(t, openError(t, d.dir, d.opts), d.opts.BufferPath+": it has bad blocks")
		}
	})
}

func TestTailThatCannotBeSealedRefusesAppends(t *testing.T) {
	t.Parallel()
	for _, offset := range []int64{format.DataStart + 3584, smallSegment - 512} {
		d := newOnDIMMs(t, false)
		writeLog(t, d.dir, walfile.Fdatasync, kilos(1))
		tail := segmentPaths(t, d.dir)[0]
		before := contentOf(t, tail)
		spoilFiles(t, d.segments, offset, 0).add(tail)
		log := openLog(t, d.dir, d.opts)
		_, err := log.Append(kilo(2))
		require.ErrorContains(t, err, tail+" has a bad block")
		require.NotErrorIs(t, err, wal.ErrFailed)
		requireRecords(t, log, kilos(1))
		require.NoError(t, log.Close())
		assert.Equal(t, before, contentOf(t, tail))
	}
}

func TestBufferWithBadBlocksIsRefused(t *testing.T) {
	t.Parallel()
	d, records := newOnDIMMs(t, true), kilos(3)
	spoil := func(offset int64) { d.buffer.SetBadBlocks(func(string) []vfs.Span { return sectorAt(offset) }) }
	spoil(badPage)
	require.ErrorContains(t, openError(t, d.dir, d.opts), d.opts.BufferPath+": it has bad blocks")
	assert.NoFileExists(t, d.opts.BufferPath)

	spoil(format.MinRingSize) // past the part that is used
	d.crashWith(t, records)
	spoil(badPage)
	require.ErrorContains(t, openError(t, d.dir, d.opts), d.opts.BufferPath+": it has bad blocks")
	// Its records were recovered first, so the advice loses none.
	require.NoError(t, os.Remove(d.opts.BufferPath))
	d.buffer.SetBadBlocks(nil)
	requireRecords(t, openLog(t, d.dir, d.opts), records)
}

func TestBadBlocksAreAskedForOnlyOnPmemAndNotByAppends(t *testing.T) {
	t.Parallel()
	if !testenv.WithForce(t, "") {
		return
	}
	disk := newOnDIMMs(t, true)
	disk.segments.SetHealth("", -1)
	disk.buffer.SetHealth("", -1)
	log := openLog(t, disk.dir, disk.opts)
	appendAll(t, log, kilos(150))
	require.NoError(t, log.TruncateFront(140))
	assert.Equal(t, []string{"health"}, disk.segments.TakeOps("health", "badblocks"))
	assert.Equal(t, []string{"health"}, disk.buffer.TakeOps("health", "badblocks"))

	d := newOnDIMMs(t, false)
	log = openLog(t, d.dir, d.opts)
	appendAll(t, log, kilos(1))
	calls := d.segments.Take("badblocks")
	require.Len(t, calls, 1)
	assert.Equal(t, segmentPaths(t, d.dir)[0], calls[0].Path)
	appendAll(t, log, kilos(20))
	assert.Empty(t, d.segments.Take("health", "badblocks"))
}
