package recovery

import (
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/medium"
	"github.com/pmemkit/pmem/wal/internal/store"
	"github.com/pmemkit/pmem/wal/internal/testlog"
)

// open gives the segments a control file, and opens the log as a writer does.
func open(t *testing.T, files *testlog.Log) (Recovery, *store.Lock) {
	dir, err := vfs.OpenDir(files.Dir)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dir.Close()) })
	require.NoError(t, store.Create(dir, files.State, 0o600))
	lock, err := store.Acquire(dir, 0o600)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, lock.Close()) })
	file, err := store.Open(dir, true)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, file.Close()) })
	return Recovery{Files: Files{Dir: dir, Source: &medium.Source{Dir: files.Dir}}, Control: file, Lock: lock}, lock
}

// sixRecords has records 1 and 2 in a commit each, and then one commit of the batches 3-4 and 5-6.
func sixRecords(t *testing.T) *testlog.Log {
	l := testlog.New(t, format.MinSegmentSize)
	l.Commit(1)
	l.Commit(1)
	l.Commit(2, 2)
	return l
}

func TestScanEndsTheLogWithItsLastWholeBatch(t *testing.T) {
	for _, c := range []struct {
		name      string
		change    func(*testlog.Log)
		next      uint64
		discarded int64 // records
	}{
		{"whole", func(*testlog.Log) {}, 7, 0},
		{"closed", func(l *testlog.Log) { l.State.Clean, l.State.Checkpoint = true, l.End() }, 7, 0},
		{"torn data", func(l *testlog.Log) { l.DamageData(6) }, 5, 2},
		{"torn header", func(l *testlog.Log) { l.DamageHeader(6) }, 5, 1},
		{"hole in the last commit", func(l *testlog.Log) { l.DamageHeader(3) }, 3, 3},
		{"torn record vouches for nothing", func(l *testlog.Log) { l.Commit(1); l.DamageData(6); l.DamageData(7) }, 5, 2},
		{"earlier epoch", func(l *testlog.Log) { l.State.Epoch, l.State.Checkpoint = 2, l.Start(2) }, 2, 0},
		{"batch after a seal", func(l *testlog.Log) { l.Rotate(); l.Commit(2) }, 9, 0},
		{"torn batch after a seal", func(l *testlog.Log) { l.Rotate(); l.Commit(2); l.DamageHeader(8) }, 7, 1},
		{"damage before the checkpoint", func(l *testlog.Log) { l.State.Checkpoint = l.Start(3); l.DamageData(1) }, 7, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			files := sixRecords(t)
			c.change(files)
			l, _ := open(t, files)
			plan, err := l.scan(files.State)
			require.NoError(t, err)
			// A batch ends before the seal that follows it.
			assert.Equal(t, files.Start(c.next-1).After(format.Header{Length: testlog.RecordSize - format.HeaderSize}), plan.End)
			assert.Equal(t, c.discarded*testlog.RecordSize, plan.Discarded)
		})
	}
}

func TestDamagedLogIsRefusedAndLeftAlone(t *testing.T) {
	for _, c := range []struct {
		name           string
		change         func(*testlog.Log)
		reason         string
		segment, index uint64
	}{
		{"data before a later commit", func(l *testlog.Log) { l.DamageData(2) }, "checksum mismatch", 1, 2},
		{"header before a later commit", func(l *testlog.Log) { l.DamageHeader(2) }, "bad record header", 1, 2},
		{"record before a later segment", func(l *testlog.Log) { l.Rotate(); l.Commit(1); l.DamageData(6) }, "checksum mismatch", 1, 6},
		{"seal before a later segment", func(l *testlog.Log) {
			seal := l.End()
			l.Rotate()
			l.Commit(1)
			l.Damage(1, seal.Offset+8)
		}, "bad record header", 1, 7},
		{"last segment missing", func(l *testlog.Log) { l.State.LastSegment++ }, "missing segment", 2, 0},
		{"closed, with an old segment missing", func(l *testlog.Log) {
			l.Rotate()
			l.State.Clean, l.State.Checkpoint = true, l.Commit(1)
			assert.NoError(t, os.Remove(l.Path(1)))
		}, "missing segment", 1, 0},
		{"segment cut short", func(l *testlog.Log) { assert.NoError(t, os.Truncate(l.Path(1), 32<<10)) }, "segment ends early", 1, 0},
		{"segment header", func(l *testlog.Log) { l.Damage(1, 40) }, "bad segment header", 1, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			files := sixRecords(t)
			c.change(files)
			spy := spyfs.Mount(t, files.Dir)
			l, _ := open(t, files)
			spy.Take()
			_, _, err := l.Run(*l.Control.State())
			var damage *format.Damage
			require.ErrorAs(t, err, &damage)
			assert.Equal(t, format.Damage{Path: files.Path(c.segment), Offset: damage.Offset, Index: c.index, Reason: c.reason}, *damage)
			assert.Empty(t, spy.Take("write", "truncate", "remove", "rename"))
		})
	}
}

func TestFailedReadIsNeitherDamageNorATornTail(t *testing.T) {
	files := sixRecords(t)
	spy := spyfs.Mount(t, files.Dir)
	l, _ := open(t, files)
	spy.Take()
	_, err := l.scan(files.State)
	require.NoError(t, err)
	counts := func(c spyfs.Call) bool {
		return (c.Op == "read" || c.Op == "readdir") && filepath.Base(c.Path) != format.LockName // which only adds evidence
	}
	reads := slices.DeleteFunc(spy.Take(), func(c spyfs.Call) bool { return !counts(c) })
	require.NotEmpty(t, reads)
	for failing := range reads {
		seen := 0
		spy.Before(func(c spyfs.Call) error {
			if counts(c) {
				if seen++; seen == failing+1 {
					return syscall.ENOMEM
				}
			}
			return nil
		})
		_, err := l.scan(files.State)
		assert.ErrorIs(t, err, syscall.ENOMEM, "%+v", reads[failing])
		assert.NotErrorIs(t, err, format.ErrCorrupt)
	}
}

func TestRecoverMakesTheLastCommitDurableBeforeItBeginsAnEpoch(t *testing.T) {
	files := sixRecords(t)
	files.Rotate()
	files.DamageData(6)
	files.Damage(1, files.Start(6).Offset+testlog.RecordSize+8) // the seal would vouch for record 6
	free, foreign := filepath.Join(files.Dir, files.State.Log.FreeName(1)), filepath.Join(files.Dir, format.LogID{2}.SegmentName(9))
	require.NoError(t, os.WriteFile(free, nil, 0o600))
	require.NoError(t, os.WriteFile(foreign, nil, 0o600))
	spy := spyfs.Mount(t, files.Dir)
	l, lock := open(t, files)
	spy.Take()

	next := *l.Control.State()
	next.Method = 3
	catalog, _, err := l.Run(next)
	require.NoError(t, err)
	defer catalog.Close()

	var steps []string
	names := map[string]string{files.Path(1): "tail", filepath.Join(files.Dir, format.ControlName): "control", files.Dir: "directory", free: "free", files.Path(2): "spare"}
	for _, c := range spy.Take("write", "fdatasync", "syncdir", "remove") {
		if c.Path != lock.Path() {
			steps = append(steps, c.Op+" "+names[c.Path])
		}
		if c.Op == "write" && c.Path == files.Path(1) {
			assert.Equal(t, []int64{files.Start(3).Offset, 2 * testlog.RecordSize}, []int64{c.Off, c.N})
		}
	}
	assert.Equal(t, []string{
		"write control", "write control", "fdatasync control", "write tail", "fdatasync tail", "syncdir directory",
		"write control", "fdatasync control", "write control", "fdatasync control", "remove free", "remove spare",
	}, steps)
	assert.FileExists(t, foreign)

	want := *files.State
	assert.True(t, format.Earlier(want.Epoch, l.Control.State().Epoch))
	want.BeginEpoch(l.Control.State().Epoch, 5, 5)
	want.Generation, want.Checkpoint, want.LastSegment, want.Method = 2, files.Start(5), 1, 3
	assert.Equal(t, &want, l.Control.State())
	data, err := catalog.Read(catalog.View(), 4, nil)
	require.NoError(t, err)
	assert.Equal(t, testlog.Data(4), data)
}
