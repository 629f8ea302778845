package wal_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
)

var asHistory = wal.BackupOptions{History: true}

func kindOf(t *testing.T, dir string) wal.BackupKind {
	log := openLog(t, dir, wal.Options{ReadOnly: true})
	defer log.Close()
	return log.Stats().Backup
}

func cutsIn(t *testing.T, dir string) []string {
	cuts, err := filepath.Glob(filepath.Join(dir, "cut-*"))
	require.NoError(t, err)
	return cuts
}

func TestHistoryStaysOne(t *testing.T) {
	b := newBackedUp(t)
	require.Equal(t, wal.BackupMirror, kindOf(t, b.dst))
	require.NoError(t, b.update(t, asHistory))
	require.NoError(t, b.TruncateFront(191))
	require.NoError(t, b.update(t, wal.BackupOptions{}))
	require.Len(t, heldIn(t, b.dst).records, 200)

	for _, first := range []uint64{100, 195, 203} {
		trimmed := openLog(t, b.dst, wal.Options{})
		require.NoError(t, trimmed.TruncateFront(first))
		require.ErrorIs(t, b.update(t, wal.BackupOptions{}), wal.ErrLocked)
		require.NoError(t, trimmed.Close())
		appendAll(t, b.Log, kilos(1))
		require.NoError(t, b.update(t, wal.BackupOptions{}))
		got := heldIn(t, b.dst)
		require.Equal(t, [2]uint64{first, boundsOf(b.Log)[1]}, [2]uint64{got.first, got.next})
		require.Equal(t, wal.BackupHistory, kindOf(t, b.dst))
	}
	require.Empty(t, cutsIn(t, b.dst))
}

func TestHistoryThatIsWrittenIsNoBackup(t *testing.T) {
	for name, write := range map[string]func(*wal.Log) error{
		"Append":       func(l *wal.Log) error { _, err := l.Append(nil); return err },
		"SetMeta":      func(l *wal.Log) error { return l.SetMeta("key", []byte{}) },
		"TruncateBack": func(l *wal.Log) error { return l.TruncateBack(5) },
	} {
		b := newBackedUp(t)
		require.NoError(t, b.update(t, asHistory))
		require.NoError(t, write(openLog(t, b.dst, wal.Options{})))
		require.Empty(t, kindOf(t, copyOfLog(t, b.dst)), name)
	}
}

func TestHistoryLosesOnlyWhatItsLogCutItself(t *testing.T) {
	for name, c := range map[string]struct {
		cuts bool
		do   func(t *testing.T, b *backedUp, snapshot string)
	}{
		"TruncateBack": {true, func(t *testing.T, b *backedUp, _ string) { require.NoError(t, b.TruncateBack(250)) }},
		"more cuts than the log remembers": {true, func(t *testing.T, b *backedUp, _ string) {
			for range 100 {
				require.NoError(t, b.TruncateBack(250))
				appendAll(t, b.Log, kilos(1))
			}
		}},
		"a restore by cp": {false, func(t *testing.T, b *backedUp, snapshot string) { b.restore(t, snapshot) }},
		"a restore by cp, and a cut": {false, func(t *testing.T, b *backedUp, snapshot string) {
			b.restore(t, snapshot)
			require.NoError(t, b.TruncateBack(150))
		}},
		"a restore from the history": {false, func(t *testing.T, b *backedUp, _ string) {
			history := openLog(t, b.dst, wal.Options{ReadOnly: true})
			require.NoError(t, history.Backup(t.Context(), b.dir+".earlier", &wal.BackupOptions{Next: 201}))
			require.NoError(t, wal.AcceptRollback(b.dir+".earlier", nil))
			b.restore(t, b.dir+".earlier")
		}},
		"a Repair, and a cut": {false, func(t *testing.T, b *backedUp, _ string) {
			require.NoError(t, b.Close())
			spoil(t, b.dir, 150)
			_, err := wal.Repair(t.Context(), b.dir, nil)
			require.NoError(t, errors.Join(err, wal.AcceptRollback(b.dir, nil)))
			b.Log = openLog(t, b.dir, wal.Options{})
			require.NoError(t, b.TruncateBack(140))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBackedUp(t)
			snapshot := copyOfLog(t, b.dir)
			appendAll(t, b.Log, sampleRecords(100))
			require.NoError(t, b.update(t, asHistory))
			before := filesOf(t, b.dst)
			c.do(t, b, snapshot)
			appendAll(t, b.Log, kilos(200))
			err := b.update(t, wal.BackupOptions{})
			if c.cuts {
				require.NoError(t, err)
				require.Equal(t, heldBy(t, b.Log), heldIn(t, b.dst))
				return
			}
			require.ErrorIs(t, err, fs.ErrInvalid)
			require.Equal(t, before, filesOf(t, b.dst))
		})
	}
}

func TestUpdateAfterARestoreByCopyMatchesTheLog(t *testing.T) {
	b := newBackedUp(t)
	b.restore(t, copyOfLog(t, b.dir))
	require.NoError(t, b.Close())
	snapshot := copyOfLog(t, b.dir)
	for _, payment := range []string{"pay-one", "pay-two"} {
		require.NoError(t, errors.Join(os.RemoveAll(b.dir), os.CopyFS(b.dir, os.DirFS(snapshot))))
		b.Log = openLog(t, b.dir, wal.Options{})
		appendAll(t, b.Log, append([][]byte{[]byte(payment)}, kilos(30)...))
		require.NoError(t, b.update(t, wal.BackupOptions{}))
		require.Equal(t, heldBy(t, b.Log), heldIn(t, b.dst))
		require.NoError(t, b.Close())
	}
}

func TestBackupKeepsWhatItsLogHasLost(t *testing.T) {
	for _, options := range []wal.BackupOptions{{}, asHistory} {
		for _, lost := range [][]int{{1}, {50}, {200}, {199, 200, 201}, {201, 202, 203}} {
			t.Run(fmt.Sprint(options.History, lost), func(t *testing.T) {
				b := newBackedUp(t)
				require.NoError(t, b.update(t, options))
				if lost[len(lost)-1] > 200 {
					appendAll(t, b.Log, kilos(203)[200:])
				}
				require.NoError(t, b.Close())
				for _, index := range lost {
					spoil(t, b.dir, index)
				}
				salvaged(t, b.dir, nil, wal.SalvageOptions{})
				b.Log = openLog(t, b.dir, wal.Options{SegmentSize: smallSegment})
				for _, more := range []int{0, 2, 100} {
					appendAll(t, b.Log, sampleRecords(more))
					require.NoError(t, b.update(t, wal.BackupOptions{}))
					want := heldBy(t, b.Log).records
					for i, record := range kilos(200) {
						want[uint64(i+1)] = labelOf(record)
					}
					require.Equal(t, want, heldIn(t, b.dst).records)
				}
			})
		}
	}
}

func TestBackupKeepsALastSegmentThatItsLogHasLost(t *testing.T) {
	b := newBackedUp(t)
	segments := b.Segments()
	require.NoError(t, errors.Join(b.Close(), os.Remove(segments[len(segments)-1].Path)))
	salvaged(t, b.dir, nil, wal.SalvageOptions{})
	b.Log = openLog(t, b.dir, wal.Options{})
	appendAll(t, b.Log, sampleRecords(1))
	require.NoError(t, b.update(t, wal.BackupOptions{}))
	require.Len(t, heldIn(t, b.dst).records, 201)
}

func TestUpdateThatWouldPutAGapOverRecordsIsRefused(t *testing.T) {
	b := newBackedUp(t)
	require.NoError(t, b.Close())
	spoil(t, b.dir, 190)
	_, err := wal.Repair(t.Context(), b.dir, nil)
	require.NoError(t, err)
	b.Log = openLog(t, b.dir, wal.Options{})
	require.NoError(t, b.Skip(201))
	appendAll(t, b.Log, sampleRecords(1))
	require.ErrorContains(t, b.update(t, wal.BackupOptions{}), "which the log has lost")
	require.Len(t, heldIn(t, b.dst).records, 200)
}

func TestOlderBackupKeepsItsFrontAsideOnce(t *testing.T) {
	b := newBackedUp(t)
	downgrade(t, b.dst, true)
	require.NoError(t, b.update(t, wal.BackupOptions{}))
	require.Equal(t, wal.BackupUnknown, kindOf(t, b.dst))
	for _, first := range []uint64{130, 195} {
		require.NoError(t, b.TruncateFront(first))
		require.NoError(t, b.update(t, wal.BackupOptions{}))
		require.Equal(t, heldBy(t, b.Log), heldIn(t, b.dst))
		require.Len(t, cutsIn(t, b.dst), 1)
	}
	require.Equal(t, wal.BackupMirror, kindOf(t, b.dst))
	for _, index := range []int{1, 129} {
		require.True(t, inSegments(t, cutsIn(t, b.dst)[0], kilo(index)))
	}
}

func TestCopyMadeOfHardLinksIsUntouched(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("a file's links are not counted there")
	}
	linked := func(dir string) (string, map[string][]byte) {
		to := testenv.MemDir(t)
		entries, err := os.ReadDir(dir)
		require.NoError(t, err)
		for _, entry := range entries {
			require.NoError(t, os.Link(filepath.Join(dir, entry.Name()), filepath.Join(to, entry.Name())))
		}
		return to, filesOf(t, to)
	}
	b := newBackedUp(t)
	require.NoError(t, b.Close())
	ofLog, logFiles := linked(b.dir)
	ofBackup, backupFiles := linked(b.dst)

	spy := spyfs.Mount(t, filepath.Dir(b.dir))
	b.Log = openLog(t, b.dir, wal.Options{SegmentSize: smallSegment})
	steps := spy.TakeOps("rename", "syncdir")
	require.Equal(t, []string{"rename", "syncdir", "rename", "syncdir"}, steps[:4], "the tail, and then the control file")
	for _, next := range []uint64{201, 20} {
		require.NoError(t, b.TruncateBack(next))
		appendAll(t, b.Log, sampleRecords(100))
		require.NoError(t, b.update(t, wal.BackupOptions{}))
		require.Equal(t, heldBy(t, b.Log), heldIn(t, b.dst))
	}
	require.Equal(t, logFiles, filesOf(t, ofLog))
	require.Equal(t, backupFiles, filesOf(t, ofBackup))
}

func TestBackupFillsAnEmptyDirectory(t *testing.T) {
	log, _ := filledLog(t, 300)
	volume := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(volume, "lost+found"), 0o700))
	require.ErrorIs(t, log.Backup(t.Context(), volume, &wal.BackupOptions{Update: true, MustExist: true}), fs.ErrNotExist)

	var killed string
	require.NoError(t, log.Backup(t.Context(), volume, halfway(func() {
		require.ErrorIs(t, log.Backup(t.Context(), volume, nil), wal.ErrLocked)
		killed = copyOfLog(t, volume)
	})))
	requireSame(t, log, openCopy(t, volume))

	_, salvageErr := wal.Salvage(t.Context(), killed, nil, nil)
	for _, err := range []error{openError(t, killed, wal.Options{}), salvageErr} {
		require.ErrorIs(t, err, fs.ErrNotExist)
		require.ErrorContains(t, err, "not finished")
	}
	require.NoError(t, log.Backup(t.Context(), killed, nil))
	requireSame(t, log, openCopy(t, killed))
}

func TestBackupEndsOnlyBetweenBatches(t *testing.T) {
	log := openLog(t, testenv.MemDir(t), wal.Options{})
	for _, n := range []int{1, 3, 4} {
		_, err := log.AppendAsync(kilos(n)...)
		require.NoError(t, err)
	}
	require.NoError(t, log.TruncateBack(8))
	_, err := log.Append(kilos(2)...)
	require.NoError(t, errors.Join(err, log.Skip(20)))
	for next, ends := range map[uint64]string{
		1: "", 2: "", 3: "2 or 5", 4: "2 or 5", 5: "", 7: "5 or 8", 8: "", 9: "8 or 10", 10: "", 15: "", 20: "",
	} {
		dst := filepath.Join(testenv.MemDir(t), "copy")
		err := log.Backup(t.Context(), dst, &wal.BackupOptions{Next: next})
		if ends == "" {
			require.NoError(t, err, next)
			require.Equal(t, next, heldIn(t, dst).next)
			continue
		}
		require.ErrorIs(t, err, fs.ErrInvalid)
		require.ErrorContains(t, err, ends)
	}
	require.ErrorIs(t, log.Backup(t.Context(), t.TempDir(), &wal.BackupOptions{Next: 21}), wal.ErrNotFound)
}

// A seal and a gap have the same size, so what an earlier history left behind the backup's seal matches the log again.
func TestAnUpdateDoesNotTakeRecordsBehindTheBackupsSealForShared(t *testing.T) {
	t.Parallel()
	root := testenv.MemDir(t)
	dir, fork, dst := filepath.Join(root, "log"), filepath.Join(root, "fork"), filepath.Join(root, "backup")
	add := func(log *wal.Log, label string) error {
		_, err := log.Append(pattern(label, 96))
		return err
	}
	update := func(log *wal.Log) error {
		return errors.Join(log.Backup(t.Context(), dst, &wal.BackupOptions{Update: true, History: true}), log.Close())
	}
	log := openLog(t, dir, wal.Options{})
	require.NoError(t, errors.Join(add(log, "00000000001;"), log.Skip(3), add(log, "00000000002;"), update(log)))
	require.NoError(t, os.CopyFS(fork, os.DirFS(dir)))
	log = openLog(t, fork, wal.Options{})
	require.NoError(t, errors.Join(log.TruncateBack(2), log.StartSegment(0), log.TruncateFront(2), log.Skip(3)))
	require.NoError(t, errors.Join(add(log, "00000000003;"), update(log)))
	want := heldIn(t, dst)

	for range 4 { // which takes the log to a later epoch than its fork's
		require.NoError(t, openLog(t, dir, wal.Options{}).Close())
	}
	require.ErrorIs(t, update(openLog(t, dir, wal.Options{})), fs.ErrInvalid)
	assert.Equal(t, want, heldIn(t, dst))
}
