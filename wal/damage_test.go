package wal_test

import (
	"bytes"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

var flipStride = flag.Int("flip-stride", 97, "TestFlippedByte flips one in this many bytes of data and unused space")

func segmentPaths(t *testing.T, dir string) []string {
	paths, err := filepath.Glob(filepath.Join(dir, "*.wal"))
	require.NoError(t, err)
	return paths
}

// placeOf finds a record's header by its data.
func placeOf(t *testing.T, dir string, data []byte) (path string, offset int64) {
	for _, path := range segmentPaths(t, dir) {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		if at := bytes.Index(content, data); at >= 0 {
			return path, int64(at) - 32
		}
	}
	t.Fatal("the record is in no segment")
	return "", 0
}

func xorByte(t *testing.T, path string, offset int64, mask byte) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	require.NoError(t, err)
	var b [1]byte
	_, err = file.ReadAt(b[:], offset)
	require.NoError(t, err)
	b[0] ^= mask
	_, err = file.WriteAt(b[:], offset)
	require.NoError(t, errors.Join(err, file.Close()))
}

// storedLog returns a log of several segments, closed or as a kill would leave it.
func storedLog(t *testing.T, closed bool) (dir string, records [][]byte) {
	dir, records = testenv.MemDir(t), sampleRecords(140)
	log := openLog(t, dir, wal.Options{SegmentSize: smallSegment})
	for _, record := range records {
		_, err := log.Append(record)
		require.NoError(t, err)
	}
	if closed {
		require.NoError(t, log.Close())
		return dir, records
	}
	// The last segment is under half full, so nothing is being prepared meanwhile.
	records = append(records, pattern("filler", 60_000), pattern("almost last", 3000), pattern("the last", 3000))
	require.NoError(t, log.SetMeta("checkpoint", []byte{1}))
	for _, record := range records[140:] {
		_, err := log.Append(record)
		require.NoError(t, err)
	}
	crashed := filepath.Join(testenv.MemDir(t), "crashed")
	require.NoError(t, testenv.CopyLive(crashed, dir))
	return crashed, records
}

// firstError opens a log and reads it in both ways. What it gets must be right and complete.
func firstError(t *testing.T, dir string, readOnly bool, want [][]byte) error {
	log, err := wal.Open(dir, &wal.Options{ReadOnly: readOnly, Logger: quiet})
	if err != nil {
		return err
	}
	defer func() { require.NoError(t, log.Close()) }()
	if first, next := log.Bounds(); first != 1 || next != uint64(len(want))+1 {
		t.Fatalf("the bounds are %d and %d", first, next)
	}
	var failure error
	count := 0
	for record, err := range log.Records(1) {
		if failure = err; err != nil {
			break
		}
		if count++; !bytes.Equal(want[count-1], record.Data) {
			t.Fatalf("Records gave the wrong record %d", count)
		}
	}
	if failure == nil && count != len(want) {
		t.Fatalf("Records gave %d records", count)
	}
	var buf []byte
	for i := range want {
		data, err := log.ReadInto(buf, uint64(i+1))
		if err == nil && !bytes.Equal(want[i], data) || err != nil && failure == nil {
			t.Fatalf("Read of %d is wrong: %v", i+1, err)
		}
		buf = data
	}
	return failure
}

func TestFlippedByte(t *testing.T) {
	t.Parallel()
	dir := testenv.MemDir(t)
	records := [][]byte{pattern("a", 5000), {}, pattern("b", 11), pattern("c", 56_000), pattern("d", 700), {}, pattern("e", 3)}
	log := openLog(t, dir, wal.Options{SegmentSize: smallSegment})
	require.NoError(t, log.SetMeta("vote", []byte("7")))
	for _, record := range records {
		_, err := log.Append(record)
		require.NoError(t, err)
	}
	require.NoError(t, log.Close())
	require.Len(t, segmentPaths(t, dir), 2)

	controlPath := filepath.Join(dir, "control")
	control, err := os.ReadFile(controlPath)
	require.NoError(t, err)
	paths, err := filepath.Glob(filepath.Join(dir, "*"))
	require.NoError(t, err)
	flips, failures := 0, 0
	for _, path := range paths {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		for at, b := range content {
			// A byte that repeats the one before it is data or unused space.
			if at > 0 && b == content[at-1] && at%*flipStride != 0 {
				continue
			}
			mask, writes := byte(1)<<(flips%8), flips%9 == 0
			xorByte(t, path, int64(at), mask)
			if err := firstError(t, dir, !writes, records); err != nil {
				require.ErrorAs(t, err, new(*wal.CorruptionError), "%s at %d", path, at)
				failures++
			}
			xorByte(t, path, int64(at), mask)
			if flips++; writes {
				require.NoError(t, os.WriteFile(controlPath, control, 0o600))
			}
		}
	}
	t.Logf("%d flips: %d errors, and the right records otherwise", flips, failures)
	require.Positive(t, failures)
}

func TestGarbageLengthIsNotAllocated(t *testing.T) {
	dir, records := storedLog(t, true)
	path, offset := placeOf(t, dir, records[9])
	xorByte(t, path, offset+19, 0x3f) // just under the 1 GiB that a record may have

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	require.ErrorIs(t, firstError(t, dir, false, records), wal.ErrCorrupt)
	runtime.ReadMemStats(&after)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(64<<20))
}

// requireRepair checks that Verify and Repair both report the damage, and that the log then ends at
// next and goes on.
func requireRepair(t *testing.T, dir string, records [][]byte, path string, next uint64) wal.Report {
	found, err := wal.Verify(t.Context(), dir, nil)
	require.NoError(t, err)
	require.NotEmpty(t, found.Damage)
	assert.Equal(t, path, found.Damage[0].Path)
	assert.Equal(t, next, found.LostFrom)

	repaired, err := wal.Repair(t.Context(), dir, nil)
	require.NoError(t, err)
	assert.Equal(t, found.Damage, repaired.Damage)
	assert.Equal(t, [2]uint64{1, next}, [2]uint64{repaired.First, repaired.Next})

	log := openLog(t, dir, wal.Options{SegmentSize: smallSegment})
	more := sampleRecords(50)
	appendAll(t, log, more)
	requireRecords(t, log, append(records[:next-1:next-1], more...))
	require.NoError(t, log.Close())
	after, err := wal.Repair(t.Context(), dir, nil)
	require.NoError(t, err)
	assert.Equal(t, wal.Report{First: 1, Next: next + 50, LostFrom: next + 50, LostTo: next + 50}, after)
	return repaired
}

func TestFlippedBitIsReportedAndRepaired(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		closed bool
		index  uint64
		within int64
	}{
		"first record":                      {true, 1, 8},
		"old segment":                       {true, 50, 40},
		"header in an old segment":          {true, 50, 17},
		"last record of a closed log":       {true, 140, 40},
		"old segment after a crash":         {false, 50, 40},
		"past the checkpoint":               {false, 142, 40},
		"header past the checkpoint":        {false, 142, 9},
		"end of a segment after checkpoint": {false, 141, 40},
	} {
		t.Run(name, func(t *testing.T) {
			dir, records := storedLog(t, c.closed)
			path, offset := segmentPaths(t, dir)[0], int64(4096)
			if c.index > 1 {
				path, offset = placeOf(t, dir, records[c.index-1])
			}
			xorByte(t, path, offset+c.within, 4)

			for _, readOnly := range []bool{true, false} {
				var damage *wal.CorruptionError
				require.ErrorAs(t, firstError(t, dir, readOnly, records), &damage)
				if !readOnly && damage.Next == 0 { // a writable Open does not look for the extent
					damage.Next = c.index + 1
				}
				assert.Equal(t, wal.CorruptionError{Path: path, Offset: offset, Index: c.index, Next: c.index + 1, Reason: damage.Reason}, *damage)
			}
			report := requireRepair(t, dir, records, path, c.index)
			assert.Len(t, report.Damage, 1)
			assert.EqualValues(t, len(records)+1, report.LostTo)
			for _, lost := range records[min(int(c.index), len(records)):] {
				placeOf(t, report.Kept, lost)
			}
		})
	}
}

func TestVerifyGoesOnPastDamage(t *testing.T) {
	dir, records := storedLog(t, true)
	for _, index := range []int{20, 70, 130} {
		path, offset := placeOf(t, dir, records[index-1])
		xorByte(t, path, offset+9, 1)
	}
	report, err := wal.Verify(t.Context(), dir, nil)
	require.NoError(t, err)
	var indexes []uint64
	for _, damage := range report.Damage {
		indexes = append(indexes, damage.Index)
	}
	assert.Equal(t, []uint64{20, 70, 130}, indexes)
}

func TestLostSegment(t *testing.T) {
	t.Parallel()
	for how, lose := range map[string]func(string) error{
		"removed": os.Remove,
		"emptied": func(path string) error { return os.Truncate(path, 0) },
		"cut":     func(path string) error { return os.Truncate(path, 4096+20) },
	} {
		for which, pick := range map[string]func(int) int{
			"first": func(int) int { return 0 }, "middle": func(n int) int { return n / 2 }, "last": func(n int) int { return n - 1 },
		} {
			for state, closed := range map[string]bool{"closed": true, "crashed": false} {
				t.Run(how+" "+which+" "+state, func(t *testing.T) {
					dir, records := storedLog(t, closed)
					paths := segmentPaths(t, dir)
					path := paths[pick(len(paths))]
					next := uint64(1)
					for which != "first" {
						if at, _ := placeOf(t, dir, records[next]); at == path {
							next++
							break
						}
						next++
					}
					require.NoError(t, lose(path))
					err := firstError(t, dir, false, records)
					require.ErrorIs(t, err, wal.ErrCorrupt)
					require.ErrorContains(t, err, path)
					requireRepair(t, dir, records, path, next)
				})
			}
		}
	}
}

func TestRepairRestoresTheLengthOfTheLastSegment(t *testing.T) {
	dir, records := storedLog(t, true)
	paths := segmentPaths(t, dir)
	last := paths[len(paths)-1]
	require.NoError(t, os.Truncate(last, smallSegment-8))
	require.ErrorIs(t, firstError(t, dir, false, records), wal.ErrCorrupt)
	requireRepair(t, dir, records, last, 141)
}

func TestDamagedIndexOrSlotCostsNoRecord(t *testing.T) {
	dir, records := storedLog(t, true)
	xorByte(t, segmentPaths(t, dir)[1], smallSegment-1, 1)
	xorByte(t, filepath.Join(dir, "control"), 50, 1)
	report, err := wal.Verify(t.Context(), dir, nil)
	require.NoError(t, err)
	assert.Empty(t, report.Damage)
	assert.Len(t, report.Warnings, 2)
	require.NoError(t, firstError(t, dir, false, records))
}

func TestLostControlFile(t *testing.T) {
	dir, records := storedLog(t, true)
	require.NoError(t, os.Remove(filepath.Join(dir, "control")))
	require.ErrorIs(t, firstError(t, dir, false, records), wal.ErrCorrupt)
	report, err := wal.Verify(t.Context(), dir, nil)
	require.NoError(t, err)
	assert.Len(t, report.Damage, 1)
	_, err = wal.Repair(t.Context(), dir, nil)
	require.ErrorIs(t, err, wal.ErrCorrupt)
}

func TestVerifyBesideAWriter(t *testing.T) {
	t.Parallel()
	dir := testenv.MemDir(t)
	log := openLog(t, dir, wal.Options{SegmentSize: smallSegment})
	done := inBackground(func() (err error) {
		for round := 0; round < 300 && err == nil; round++ {
			var last uint64
			if last, err = log.Append(sampleRecords(20)...); err == nil {
				err = errors.Join(log.TruncateFront(last-min(last, 100)), log.TruncateBack(last))
			}
		}
		return err
	})
	for writing := true; writing; {
		select {
		case err := <-done:
			require.NoError(t, err)
			writing = false
		default:
		}
		report, err := wal.Verify(t.Context(), dir, nil)
		require.NoError(t, err)
		require.Empty(t, report.Damage)
	}
	_, err := wal.Repair(t.Context(), dir, nil)
	require.ErrorIs(t, err, wal.ErrLocked)
}

func TestStrangersAreLeftAlone(t *testing.T) {
	dir, records := storedLog(t, true)
	other, _ := storedLog(t, true)
	ours, theirs := segmentPaths(t, dir), segmentPaths(t, other)
	strangers := []string{".DS_Store", "control~", filepath.Base(ours[0]) + ".bak", "notes.wal"}
	for _, name := range strangers {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte("mine"), 0o600))
	}
	require.NoError(t, os.Mkdir(filepath.Join(dir, "lost+found"), 0o700))
	require.NoError(t, os.Link(theirs[0], filepath.Join(dir, filepath.Base(theirs[0]))))

	log := openLog(t, dir, wal.Options{})
	requireRecords(t, log, records)
	require.NoError(t, errors.Join(log.Reset(1), log.Close()))
	for _, name := range append(strangers, "lost+found", filepath.Base(theirs[0])) {
		_, err := os.Stat(filepath.Join(dir, name))
		assert.NoError(t, err)
	}
}

func TestAnotherLogsSegmentIsNeverMixedIn(t *testing.T) {
	dir, records := storedLog(t, true)
	other, _ := storedLog(t, true)
	require.NoError(t, os.Rename(segmentPaths(t, other)[1], segmentPaths(t, dir)[1]))
	require.ErrorIs(t, firstError(t, dir, false, records), wal.ErrCorrupt)
}

func TestAnotherProgramsLogIsRefused(t *testing.T) {
	for name, program := range map[string]string{
		"00000000000000000001":                      "tidwall/wal",
		"0000000000000000-0000000000000000.wal":     "etcd",
		"00000000000000000001-0000000000000000.wal": "raft-wal",
		"000002.log":               "Pebble",
		"000000010000000000000001": "PostgreSQL",
	} {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte("theirs"), 0o600))
		err := openError(t, dir, wal.Options{Method: walfile.Fdatasync})
		require.ErrorContains(t, err, name)
		require.ErrorContains(t, err, program)
		entries, err := os.ReadDir(dir)
		require.NoError(t, err)
		assert.Len(t, entries, 1)
	}
}

func TestTruncateBackRefusesToGoOnAfterDamage(t *testing.T) {
	for _, within := range []int64{9, 40} {
		dir, records := storedLog(t, true)
		path, offset := placeOf(t, dir, records[1])
		xorByte(t, path, offset+within, 1)
		log := openLog(t, dir, wal.Options{})
		require.ErrorIs(t, log.TruncateBack(25), wal.ErrCorrupt)

		require.NoError(t, log.TruncateFront(20))
		require.NoError(t, log.TruncateBack(25))
		_, err := log.Append(nil)
		require.NoError(t, errors.Join(err, log.Close()))
		assert.EqualValues(t, 26, openLog(t, dir, wal.Options{}).Recovery().Next)
	}
}
