package wal_test

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
)

const pageSize = 4096

// contents is all that a log gives its readers.
type contents struct {
	first, next   uint64
	records       map[uint64][]byte
	gaps, damaged []wal.Range
}

func (c contents) indexes() []uint64 { return slices.Sorted(maps.Keys(c.records)) }

// spans makes ranges of pairs of indexes.
func spans(bounds ...uint64) (ranges []wal.Range) {
	for pair := range slices.Chunk(bounds, 2) {
		ranges = append(ranges, wal.Range{First: pair[0], Next: pair[1]})
	}
	return ranges
}

func inRanges(ranges []wal.Range, index uint64) bool {
	return slices.ContainsFunc(ranges, func(r wal.Range) bool { return r.First <= index && index < r.Next })
}

// between returns the ranges from first up to next that have none of the sorted indexes.
func between(first, next uint64, indexes []uint64) (ranges []wal.Range) {
	for _, index := range append(slices.Clip(indexes), next) {
		if first < index {
			ranges = append(ranges, wal.Range{First: first, Next: index})
		}
		first = index + 1
	}
	return ranges
}

// readThrough iterates over a log, past gaps and damage, and checks that Read agrees.
func readThrough(t *testing.T, log *wal.Log) contents {
	t.Helper()
	c := contents{records: map[uint64][]byte{}}
	c.first, c.next = log.Bounds()
	for index := c.first; index < c.next; {
		from := index
		for record, err := range log.Records(index) {
			var gap *wal.GapError
			var damage *wal.CorruptionError
			switch {
			case index == c.next:
				require.ErrorIs(t, err, wal.ErrCorrupt, "only damage can follow the last record")
			case errors.As(err, &gap):
				require.LessOrEqual(t, gap.First, index)
				c.gaps, index = append(c.gaps, wal.Range{First: index, Next: gap.Next}), gap.Next
			case errors.As(err, &damage):
				require.Greater(t, damage.Next, index, "%v must say where to go on", err)
				c.damaged, index = append(c.damaged, wal.Range{First: index, Next: damage.Next}), damage.Next
			case err != nil || record.Index != index:
				t.Fatalf("record %d: got record %d and error %v", index, record.Index, err)
			default:
				c.records[index], index = bytes.Clone(record.Data), index+1
			}
		}
		require.Greater(t, index, from)
	}
	for index, want := range c.records {
		if got, err := log.Read(index); err != nil || !bytes.Equal(want, got) {
			t.Fatalf("Read of %d gave %.20q and error %v, and Records %.20q", index, got, err, want)
		}
	}
	for _, gap := range c.gaps {
		for _, index := range []uint64{gap.First, gap.Next - 1} {
			_, err := log.Read(index)
			require.Equal(t, &wal.GapError{First: gap.First, Next: gap.Next}, err, "Read of %d", index)
		}
	}
	return c
}

// readStored is readThrough by a read-only Log.
func readStored(t *testing.T, dir string) contents {
	t.Helper()
	log := openLog(t, dir, withKeysFor(t, dir, wal.Options{ReadOnly: true}))
	defer log.Close()
	return readThrough(t, log)
}

// requireHolds checks that got is undamaged, and has want's bounds and records with gaps between them.
func requireHolds(t *testing.T, want, got contents) {
	t.Helper()
	require.Equal(t, [2]uint64{want.first, want.next}, [2]uint64{got.first, got.next})
	require.Empty(t, got.damaged)
	require.Equal(t, between(want.first, want.next, want.indexes()), got.gaps)
	require.True(t, maps.EqualFunc(want.records, got.records, bytes.Equal), "the records differ")
}

// requireWhole checks that the stored log holds want, verifies, backs up and goes on. It returns what it then holds.
func requireWhole(t *testing.T, dir string, want contents) contents {
	t.Helper()
	requireFlawless(t, dir)
	log := openLog(t, dir, withKeysFor(t, dir, wal.Options{SegmentSize: smallSegment}))
	requireHolds(t, want, readThrough(t, log))
	copied := filepath.Join(testenv.MemDir(t), "copy")
	require.NoError(t, log.Backup(t.Context(), copied, nil))
	requireFlawless(t, copied)
	requireHolds(t, want, readStored(t, copied))

	want.records = maps.Clone(want.records)
	data := pattern(filepath.Dir(copied), 100)
	last, err := log.Append(data)
	require.NoError(t, errors.Join(err, log.Close()))
	require.Equal(t, want.next, last)
	want.records[last], want.next = data, last+1
	requireFlawless(t, dir)
	requireHolds(t, want, readStored(t, dir))
	return want
}

// salvaged runs Salvage, after a dry run that must give the same report and change no byte.
func salvaged(t *testing.T, dir string, opts *wal.Options, how wal.SalvageOptions) wal.Report {
	t.Helper()
	before, dry := filesOf(t, dir), how
	dry.DryRun = true
	planned, err := wal.Salvage(t.Context(), dir, opts, &dry)
	require.NoError(t, err)
	require.True(t, maps.EqualFunc(before, filesOf(t, dir), bytes.Equal), "the dry run changed the files")
	report, err := wal.Salvage(t.Context(), dir, opts, &how)
	require.NoError(t, err)
	planned.Kept = report.Kept
	require.Equal(t, planned, report)
	return report
}

// filesOf returns the files in dir by path. A directory has no bytes.
func filesOf(t *testing.T, dir string) map[string][]byte {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	files := map[string][]byte{}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if files[path] = nil; !entry.IsDir() {
			files[path] = contentOf(t, path)
		}
	}
	return files
}

func overwriteAt(t *testing.T, path string, offset int64, b []byte) {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	require.NoError(t, err)
	_, err = file.WriteAt(b, offset)
	require.NoError(t, errors.Join(err, file.Close()))
}

// badPages holds, by path, the offset of a page that gives EIO until its file is replaced.
type badPages struct {
	sync.Map
	unmount func()
}

func mountBadPages(t *testing.T, dir string) *badPages {
	b := new(badPages)
	b.unmount = spyfs.Intercept(t, dir, func(c spyfs.Call) error {
		if c.Op == "rename" || c.Op == "remove" {
			b.Delete(c.Path)
		}
		if c.Op == "read" && b.overlap(c.Path, c.Off, c.Off+c.N) {
			return syscall.EIO
		}
		return nil
	})
	return b
}

func (b *badPages) add(path string, offset int64) { b.LoadOrStore(path, offset&^(pageSize-1)) }

func (b *badPages) overlap(path string, from, to int64) bool {
	page, ok := b.Load(path)
	return ok && from < page.(int64)+pageSize && page.(int64) < to
}
