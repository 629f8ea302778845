package wal_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// backUp returns the copy, verified and open.
func backUp(t *testing.T, log *wal.Log, opts *wal.BackupOptions) *wal.Log {
	t.Helper()
	dst := filepath.Join(t.TempDir(), "new", "copy")
	require.NoError(t, log.Backup(t.Context(), dst, opts))
	return openCopy(t, dst)
}

func openCopy(t *testing.T, dst string) *wal.Log {
	t.Helper()
	report, err := wal.Verify(t.Context(), dst, nil)
	require.NoError(t, err)
	require.Empty(t, report.Damage)
	require.Empty(t, report.Warnings)
	copied := openLog(t, dst, wal.Options{MustExist: true})
	require.True(t, copied.Recovery().Clean)
	return copied
}

// requireSame checks that two logs hold the same, by iterating and by lookup.
func requireSame(t *testing.T, want, got *wal.Log) {
	t.Helper()
	a, b := want.Stats(), got.Stats()
	require.Equal(t, [3]uint64{a.First, a.Next, uint64(a.LiveBytes)}, [3]uint64{b.First, b.Next, uint64(b.LiveBytes)})
	for record, err := range want.Records(a.First) {
		require.NoError(t, err)
		data, err := got.Read(record.Index)
		require.NoError(t, err)
		require.True(t, slices.Equal(record.Data, data), record.Index)
	}
}

func requireNothingIn(t *testing.T, dir string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, entries)
}

func filledLog(t *testing.T, records int) (log *wal.Log, dir string) {
	dir = testenv.MemDir(t)
	log = openLog(t, dir, wal.Options{SegmentSize: smallSegment})
	appendAll(t, log, sampleRecords(records))
	return log, dir
}

func TestBackupOptions(t *testing.T) {
	t.Parallel()
	log, _ := filledLog(t, 200)
	appendAll(t, log, [][]byte{pattern("oversized", 3<<20), {}})
	require.NoError(t, log.TruncateFront(50))
	require.NoError(t, log.SetMeta("vote", []byte("b")))
	for name, opts := range map[string]*wal.BackupOptions{
		"nil": nil, "one": {Workers: 1, BlockSize: 4096}, "most": {Workers: 64, KeepCache: true}, "direct": {Direct: true, BlockSize: 12 << 10},
	} {
		t.Run(name, func(t *testing.T) {
			if name == "direct" {
				needMethod(t, walfile.OpenDirect)
			}
			copied := backUp(t, log, opts)
			requireSame(t, log, copied)
			vote, _ := copied.Meta("vote")
			assert.Equal(t, "b", string(vote))
			// The copy's own indexes must give the right sizes, and its tail take records.
			require.NoError(t, copied.TruncateFront(202))
			appendAll(t, copied, [][]byte{[]byte("more")})
			assert.EqualValues(t, 32+40, copied.Stats().LiveBytes)
		})
	}
}

func TestBackupOfAnEmptyLog(t *testing.T) {
	requireSame(t, openLog(t, t.TempDir(), wal.Options{}), backUp(t, openLog(t, t.TempDir(), wal.Options{}), nil))
	for name, empty := range map[string]func(*wal.Log) error{
		"front": func(l *wal.Log) error { return l.TruncateFront(101) },
		"back":  func(l *wal.Log) error { return l.TruncateBack(1) },
		"reset": func(l *wal.Log) error { return l.Reset(7) },
	} {
		t.Run(name, func(t *testing.T) {
			log, _ := filledLog(t, 100)
			require.NoError(t, empty(log))
			copied := backUp(t, log, nil)
			requireSame(t, log, copied)
			appendAll(t, copied, sampleRecords(3))
		})
	}
}

func TestBackupHasQueuedAndBufferedRecords(t *testing.T) {
	dir, buffer := t.TempDir(), filepath.Join(t.TempDir(), "buffer")
	log := openLog(t, dir, wal.Options{BufferPath: buffer, BufferSize: 1 << 20})
	records := sampleRecords(5)
	appendAll(t, log, records[:4])
	_, err := log.AppendAsync(records[4])
	require.NoError(t, err)
	for _, source := range []*wal.Log{log, openLog(t, dir, wal.Options{ReadOnly: true})} {
		copied := backUp(t, source, nil)
		requireRecords(t, copied, records)
		assert.Empty(t, copied.Stats().Buffer.Path)
	}
}

func TestBackupRefuses(t *testing.T) {
	log, dir := filledLog(t, 3)
	parent := t.TempDir()
	dst := filepath.Join(parent, "copy")
	for _, opts := range []wal.BackupOptions{
		{Workers: -1}, {Workers: 65}, {BlockSize: 100}, {BlockSize: 1 << 30}, {BytesPerSecond: -1}, {Direct: true, KeepCache: true},
		{MustExist: true},
	} {
		require.ErrorIs(t, log.Backup(t.Context(), dst, &opts), fs.ErrInvalid, opts)
	}
	require.ErrorIs(t, log.Backup(t.Context(), "", nil), fs.ErrInvalid)
	for _, taken := range []string{dir, filepath.Dir(parent), filepath.Join(dir, "control")} {
		require.ErrorIs(t, log.Backup(t.Context(), taken, nil), fs.ErrExist)
	}
	require.NoError(t, log.Close())
	require.ErrorIs(t, log.Backup(t.Context(), dst, nil), fs.ErrClosed)
	requireNothingIn(t, parent)
}

func TestBackupLeavesARivalAlone(t *testing.T) {
	log, _ := filledLog(t, 3)
	parent := t.TempDir()
	dst := filepath.Join(parent, "copy")
	err := log.Backup(t.Context(), dst, &wal.BackupOptions{Progress: func(_, _ int64) { _ = os.Mkdir(dst, 0o700) }})
	require.ErrorIs(t, err, fs.ErrExist)
	require.NoError(t, os.Remove(dst))
	requireNothingIn(t, parent)
}

func TestCancelledBackupLeavesNothing(t *testing.T) {
	log, _ := filledLog(t, 200)
	parent := t.TempDir()
	ctx, cancel := context.WithCancel(t.Context())
	err := log.Backup(ctx, filepath.Join(parent, "copy"), &wal.BackupOptions{Progress: func(done, total int64) {
		if done > total/2 {
			cancel()
		}
	}})
	require.Equal(t, context.Canceled, err)
	requireNothingIn(t, parent)
}

func TestBackupToAFullDiskLeavesNothing(t *testing.T) {
	log, _ := filledLog(t, 200)
	parent := t.TempDir()
	var calls atomic.Int32
	spyfs.Intercept(t, parent, func(call spyfs.Call) error {
		if call.Op == "fallocate" && calls.Add(1) > 3 {
			return syscall.ENOSPC
		}
		return nil
	})
	require.ErrorIs(t, log.Backup(t.Context(), filepath.Join(parent, "copy"), nil), syscall.ENOSPC)
	requireNothingIn(t, parent)
	appendAll(t, log, sampleRecords(1))
}

func TestBackupFindsDamage(t *testing.T) {
	for name, harm := range map[string]func(path string) error{
		"missing": os.Remove,
		"short":   func(path string) error { return os.Truncate(path, 20_000) },
		"flipped": func(path string) error {
			data, err := os.ReadFile(path)
			if err != nil {
				return err
			}
			data[4096+8] ^= 1
			return os.WriteFile(path, data, 0o600)
		},
	} {
		t.Run(name, func(t *testing.T) {
			log, _ := filledLog(t, 200)
			path, parent := log.Segments()[2].Path, t.TempDir()
			require.NoError(t, harm(path))
			var damage *wal.CorruptionError
			require.ErrorAs(t, log.Backup(t.Context(), filepath.Join(parent, "copy"), nil), &damage)
			assert.Equal(t, path, damage.Path)
			requireNothingIn(t, parent)
		})
	}
}

func TestBackupKeepsToItsRate(t *testing.T) {
	written, dir := filledLog(t, 200)
	live := written.Stats().LiveBytes
	synctest.Test(t, func(t *testing.T) { // in which only waiting takes time
		log, start := openLog(t, dir, wal.Options{ReadOnly: true}), time.Now()
		var reports []int64
		opts := wal.BackupOptions{BytesPerSecond: live / 10, Progress: func(done, total int64) {
			assert.Equal(t, live, total)
			assert.LessOrEqual(t, float64(done)/float64(live), time.Since(start).Seconds()/10+0.1)
			reports = append(reports, done)
		}}
		require.NoError(t, log.Backup(t.Context(), filepath.Join(t.TempDir(), "copy"), &opts))
		assert.InDelta(t, 10, time.Since(start).Seconds(), 0.1)
		assert.True(t, slices.IsSorted(reports))
		assert.Equal(t, live, reports[len(reports)-1])
	})
}

// disturbed backs log up, and calls disturb once the given share is copied. It returns the copy,
// and how many bytes were copied in all.
func disturbed(t *testing.T, log *wal.Log, share float64, disturb func()) (copied *wal.Log, work int64) {
	var once sync.Once
	var last int64
	dst := filepath.Join(testenv.MemDir(t), "copy")
	require.NoError(t, log.Backup(t.Context(), dst, &wal.BackupOptions{Workers: 1, Progress: func(done, total int64) {
		work, last = work+max(0, done-last), done
		if float64(done) > share*float64(total) {
			once.Do(disturb)
		}
	}}))
	return openCopy(t, dst), work
}

func TestPinnedSegmentsOutliveTruncateFront(t *testing.T) {
	log, _ := filledLog(t, 300)
	copied, _ := disturbed(t, log, 0.1, func() {
		assert.NoError(t, log.TruncateFront(301))
		appendAll(t, log, sampleRecords(300))
	})
	requireRecords(t, copied, sampleRecords(300))
}

func TestBackupOvertakenBeyondItsPins(t *testing.T) {
	log := openLog(t, testenv.MemDir(t), wal.Options{SegmentSize: smallSegment})
	for range 300 {
		appendAll(t, log, [][]byte{pattern("a segment", smallSegment/2)})
	}
	copied, _ := disturbed(t, log, 0.01, func() { assert.NoError(t, log.TruncateFront(290)) })
	requireSame(t, log, copied)
}

func TestBackupOvertakenFromTheBack(t *testing.T) {
	// Whether the cut is in what has been copied, or after it.
	for _, cut := range []uint64{1, 100, 590} {
		log, _ := filledLog(t, 600)
		copied, work := disturbed(t, log, 0.5, func() {
			if cut < 300 { // the pins would otherwise save all that is still to copy
				assert.NoError(t, log.TruncateBack(590))
				appendAll(t, log, sampleRecords(50))
			}
			assert.NoError(t, log.TruncateBack(cut))
			appendAll(t, log, sampleRecords(100))
		})
		requireSame(t, log, copied)
		if cut == 590 {
			assert.Less(t, work, log.Stats().LiveBytes*5/4, "it started again from the front")
		}
	}
}

// Records name their index and the number of cuts before them, so that a copy shows which history it has.
func TestBackupBesideAppendsAndTruncations(t *testing.T) {
	t.Parallel()
	for _, buffered := range []bool{false, true} {
		dir, opts := testenv.MemDir(t), wal.Options{SegmentSize: smallSegment}
		if buffered {
			opts.BufferPath, opts.BufferSize = filepath.Join(testenv.MemDir(t), "buffer"), 64<<10
		}
		log := openLog(t, dir, opts)
		record := func(index uint64, cuts int) []byte { return pattern(fmt.Sprint(index, " ", cuts, ";"), 3000) }
		var mu sync.Mutex
		cuts := []uint64{1} // where each history leaves the one before
		allowed := 0        // cuts, so that they cannot overtake one backup for ever
		ctx, stop := context.WithCancel(t.Context())
		var writer sync.WaitGroup
		writer.Go(func() {
			for step := 1; ctx.Err() == nil; step++ {
				mu.Lock()
				first, next := log.Bounds()
				var err error
				switch {
				case step%170 == 0 && allowed > 0:
					allowed--
					cuts = append(cuts, max(first, next-min(next, uint64(step%31))))
					err = log.TruncateBack(cuts[len(cuts)-1])
				case step%40 == 0 && next-first > 200:
					err = log.TruncateFront(next - 200)
				default:
					_, err = log.Append(record(next, len(cuts)-1))
				}
				mu.Unlock()
				assert.NoError(t, err)
			}
		})
		finish := func() { stop(); writer.Wait() }
		t.Cleanup(finish)
		sources := []*wal.Log{log, openLog(t, dir, wal.Options{ReadOnly: true})}
		for round := range 30 {
			mu.Lock()
			firstBefore, floor := log.Bounds()
			before := len(cuts) - 1
			allowed = 8
			mu.Unlock()
			dst := filepath.Join(testenv.MemDir(t), "copy")
			require.NoError(t, sources[round%2].Backup(ctx, dst, nil))
			mu.Lock()
			firstAfter, _ := log.Bounds()
			known := slices.Clone(cuts)
			mu.Unlock()

			copied := openCopy(t, dst)
			first, next := copied.Bounds()
			require.True(t, firstBefore <= first && first <= firstAfter, "the first index is %d", first)
			require.GreaterOrEqual(t, next, slices.Min(append([]uint64{floor}, known[before+1:]...)))
			matches := func(history int) bool {
				for r, err := range copied.Records(first) {
					require.NoError(t, err)
					written := history
					for r.Index < known[written] {
						written--
					}
					if !slices.Equal(r.Data, record(r.Index, written)) {
						return false
					}
				}
				return true
			}
			history := before
			for history < len(known) && !matches(history) {
				history++
			}
			require.Less(t, history, len(known), "the log never held what the copy holds")
			require.NoError(t, copied.Close())
			require.NoError(t, os.RemoveAll(dst)) // a container's /dev/shm is small
		}
		finish()
	}
}

func TestBackupGivesUpARaceThatItCannotWin(t *testing.T) {
	log, _ := filledLog(t, 20)
	parent := t.TempDir()
	err := log.Backup(t.Context(), filepath.Join(parent, "copy"), &wal.BackupOptions{Progress: func(_, _ int64) {
		assert.NoError(t, log.TruncateBack(20))
		appendAll(t, log, sampleRecords(1))
	}})
	require.ErrorContains(t, err, "overtook the copy")
	require.NotErrorIs(t, err, wal.ErrCorrupt)
	requireNothingIn(t, parent)
}

func TestBackupOfAMovedLogIsNotOfItsSuccessor(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows does not move a directory that is open")
	}
	dir := filepath.Join(t.TempDir(), "log")
	log := openLog(t, dir, wal.Options{})
	require.NoError(t, os.Rename(dir, dir+".old"))
	openLog(t, dir, wal.Options{})
	require.ErrorContains(t, log.Backup(t.Context(), dir+".copy", nil), "moved")
}

func TestPinsYieldToAFullDisk(t *testing.T) {
	dir := testenv.MemDir(t)
	var full atomic.Bool
	spyfs.Intercept(t, dir, func(call spyfs.Call) error {
		if call.Op == "fallocate" && full.Load() {
			return syscall.ENOSPC
		}
		return nil
	})
	log := openLog(t, dir, wal.Options{SegmentSize: smallSegment})
	appendAll(t, log, sampleRecords(300))
	oldest, err := vfs.Open(log.Segments()[5].Path, os.O_RDONLY, 0) // on Windows, os.Open would prevent its removal
	require.NoError(t, err)
	defer oldest.Close()
	copied, _ := disturbed(t, log, 0.05, func() {
		full.Store(true)
		for err == nil {
			_, err = log.Append(pattern("filler", 9000))
		}
		assert.ErrorIs(t, err, wal.ErrFull)
		assert.NoError(t, log.TruncateFront(300))
		if info, err := oldest.Stat(); assert.NoError(t, err) {
			assert.Zero(t, info.Size(), "the segment has kept its blocks")
		}
	})
	requireSame(t, log, copied)
}

// An append and the meta that counts it arrive before each of the backup's first reads in turn.
func TestBackupsMetaIsNeverAheadOfItsRecords(t *testing.T) {
	t.Parallel()
	dir := testenv.MemDir(t)
	var countdown atomic.Int32
	var log *wal.Log
	spyfs.Intercept(t, dir, func(call spyfs.Call) error {
		if call.Op == "read" && call.Flag&os.O_RDWR == 0 && countdown.Add(-1) == 0 {
			last, err := log.Append([]byte("counted"))
			assert.NoError(t, errors.Join(err, log.SetMeta("last", fmt.Append(nil, last))))
		}
		return nil
	})
	log = openLog(t, dir, wal.Options{BufferPath: filepath.Join(testenv.MemDir(t), "buffer"), BufferSize: 1 << 20})
	checked := 0
	for read := range int32(24) {
		countdown.Store(read + 1)
		copied := backUp(t, log, nil)
		if last, ok := copied.Meta("last"); ok {
			_, next := copied.Bounds()
			require.Equal(t, fmt.Sprint(next-1), string(last))
			checked++
		}
	}
	require.Positive(t, checked, "no backup had the meta")
}
