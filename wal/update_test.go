package wal_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// backedUp is a log with a backup that has its first 200 records.
type backedUp struct {
	*wal.Log
	dir, dst string
}

func newBackedUp(t *testing.T) *backedUp {
	root := testenv.MemDir(t)
	b := &backedUp{dir: filepath.Join(root, "log"), dst: filepath.Join(root, "copy")}
	b.reopen(t)
	appendAll(t, b.Log, kilos(200))
	require.NoError(t, b.update(t, wal.BackupOptions{}))
	return b
}

func (b *backedUp) reopen(t *testing.T) {
	if b.Log != nil {
		require.NoError(t, b.Close())
	}
	b.Log = openLog(t, b.dir, wal.Options{SegmentSize: smallSegment})
}

func (b *backedUp) update(t *testing.T, options wal.BackupOptions) error {
	options.Update = true
	return b.Backup(t.Context(), b.dst, &options)
}

// restore puts a backup in the log's place.
func (b *backedUp) restore(t *testing.T, from string) {
	require.NoError(t, b.Close())
	require.NoError(t, os.RemoveAll(b.dir))
	require.NoError(t, os.Rename(from, b.dir))
	b.Log = nil
	b.reopen(t)
}

func TestARefusedUpdateChangesNothing(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		prepare func(*testing.T, *backedUp)
		options wal.BackupOptions
		want    error
		text    string
	}{
		"another log": {want: fs.ErrInvalid, text: "another log", prepare: func(t *testing.T, b *backedUp) {
			b.Log, _ = filledLog(t, 300)
		}},
		"an earlier epoch": {want: fs.ErrInvalid, text: "epoch", prepare: func(t *testing.T, b *backedUp) {
			require.NoError(t, b.Backup(t.Context(), b.dir+".old", nil))
			for next := uint64(199); next > 195; next-- {
				require.NoError(t, b.TruncateBack(next))
			}
			require.NoError(t, b.update(t, wal.BackupOptions{}))
			b.restore(t, b.dir+".old")
		}},
		"a copy that had a writer": {want: fs.ErrInvalid, text: "opened for writing", prepare: func(t *testing.T, b *backedUp) {
			require.NoError(t, openLog(t, b.dst, wal.Options{}).Close())
		}},
		"a copy that has a writer": {want: fs.ErrInvalid, text: "opened for writing", prepare: func(t *testing.T, b *backedUp) {
			openLog(t, b.dst, wal.Options{})
		}},
		"the log itself": {want: fs.ErrInvalid, prepare: func(_ *testing.T, b *backedUp) { b.dst = b.dir }},
		"no log": {want: fs.ErrExist, text: "holds no log", prepare: func(t *testing.T, b *backedUp) {
			require.NoError(t, os.Remove(filepath.Join(b.dst, "control")))
		}},
		"a Next below its end": {options: wal.BackupOptions{Next: 200}, want: fs.ErrInvalid, text: "record 200", prepare: func(*testing.T, *backedUp) {}},
		"history after a Reset": {options: wal.BackupOptions{History: true}, want: wal.ErrNotFound, text: "reset", prepare: func(t *testing.T, b *backedUp) {
			require.NoError(t, b.Reset(201))
		}},
		"history that lacks a record": {options: wal.BackupOptions{History: true}, want: wal.ErrNotFound, text: "starts at 202", prepare: func(t *testing.T, b *backedUp) {
			appendAll(t, b.Log, kilos(5))
			require.NoError(t, b.TruncateFront(202))
		}},
		"history of records that were replaced": {options: wal.BackupOptions{History: true}, want: wal.ErrNotFound, prepare: func(t *testing.T, b *backedUp) {
			require.NoError(t, b.TruncateBack(195))
			appendAll(t, b.Log, kilos(10))
			require.NoError(t, b.TruncateFront(198))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBackedUp(t)
			c.prepare(t, b)
			before := filesOf(t, b.dst)
			err := b.update(t, c.options)
			require.ErrorIs(t, err, c.want)
			require.ErrorContains(t, err, c.text)
			require.Equal(t, before, filesOf(t, b.dst))
		})
	}
}

func TestHistoryNeedsUpdate(t *testing.T) {
	b := newBackedUp(t)
	require.ErrorIs(t, b.Backup(t.Context(), b.dst+"2", &wal.BackupOptions{History: true}), fs.ErrInvalid)
	require.ErrorIs(t, b.Backup(t.Context(), b.dst, nil), fs.ErrExist)
}

func TestAnUpdateWithNothingNewWritesNothing(t *testing.T) {
	b := newBackedUp(t)
	require.NoError(t, b.update(t, wal.BackupOptions{}))
	before := filesOf(t, b.dst)
	require.NoError(t, b.update(t, wal.BackupOptions{}))
	require.Equal(t, before, filesOf(t, b.dst))
}

func TestAnUpdateFromARestoredLogKeepsWhatItCuts(t *testing.T) {
	for name, later := range map[string]int{"shorter": 3, "as long": 100, "longer": 300} {
		t.Run(name, func(t *testing.T) {
			b := newBackedUp(t)
			require.NoError(t, b.Backup(t.Context(), b.dir+".old", nil))
			b.reopen(t)
			lost := pattern("only the first history has this;", kiloSize)
			appendAll(t, b.Log, append(kilos(99), lost))
			require.NoError(t, b.update(t, wal.BackupOptions{}))

			b.restore(t, b.dir+".old")
			appendAll(t, b.Log, kilos(later))
			require.NoError(t, b.update(t, wal.BackupOptions{}))
			require.Equal(t, heldBy(t, b.Log), heldIn(t, b.dst))
			kept, err := filepath.Glob(filepath.Join(b.dst, "cut-*"))
			require.NoError(t, err)
			require.Len(t, kept, 1)
			require.True(t, inSegments(t, kept[0], lost))
		})
	}
}

// Both histories have the same epoch, offsets and last bytes.
func TestAnUpdateFindsTheOneRecordThatAReplayChanged(t *testing.T) {
	root := testenv.MemDir(t)
	dst, options := filepath.Join(root, "copy"), wal.Options{SegmentSize: 8 << 20}
	live := openLog(t, filepath.Join(root, "log"), options)
	appendAll(t, live, kilos(1500))
	for _, version := range []string{"bad", "fix"} {
		dir := filepath.Join(root, version)
		require.NoError(t, live.Backup(t.Context(), dir, nil))
		restored := openLog(t, dir, options)
		appendAll(t, restored, append([][]byte{[]byte(version)}, kilos(300)...))
		require.NoError(t, restored.Backup(t.Context(), dst, &wal.BackupOptions{Update: true}))
		got, err := openLog(t, dst, wal.Options{ReadOnly: true}).Read(1501)
		require.NoError(t, err)
		require.Equal(t, version, string(got))
	}
}

func TestAnUpdateThatFillsTheDiskGivesTheSpaceBack(t *testing.T) {
	b := newBackedUp(t)
	segments := func() []string {
		names, err := filepath.Glob(filepath.Join(b.dst, "*.wal"))
		require.NoError(t, err)
		return names
	}
	before, held := segments(), heldIn(t, b.dst)
	appendAll(t, b.Log, kilos(2000))
	stop := spyfs.Intercept(t, b.dst, func(c spyfs.Call) error {
		if names, _ := os.ReadDir(b.dst); c.Op == "write" && len(names) > len(before)+4 {
			return syscall.ENOSPC
		}
		return nil
	})
	require.ErrorIs(t, b.update(t, wal.BackupOptions{}), syscall.ENOSPC)
	stop()
	require.Equal(t, before, segments())
	require.Equal(t, held, heldIn(t, b.dst))
	require.NoError(t, b.update(t, wal.BackupOptions{}))
	require.Equal(t, heldBy(t, b.Log), heldIn(t, b.dst))
}

func TestABackupToABrokenLinkCopiesNothing(t *testing.T) {
	b := newBackedUp(t)
	link := b.dst + ".link"
	if err := os.Symlink(filepath.Join(b.dst, "not", "mounted"), link); err != nil {
		t.Skip(err) // Windows asks for a privilege
	}
	err := b.Backup(t.Context(), link, &wal.BackupOptions{Update: true})
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.ErrorContains(t, err, "link to")
}

func TestHistoryGoesOnPastSegmentsThatTheLogGaveUp(t *testing.T) {
	b := newBackedUp(t)
	history := wal.BackupOptions{History: true}
	for round := range uint64(3) {
		appendAll(t, b.Log, kilos(800))
		require.NoError(t, b.update(t, history))
		require.NoError(t, b.TruncateFront(1001+800*round))
		b.reopen(t) // an empty log closes without its segments
	}
	appendAll(t, b.Log, kilos(1))
	require.NoError(t, b.update(t, history))
	require.Len(t, heldIn(t, b.dst).records, 2601)
}

func TestGoingBackToAnIndex(t *testing.T) {
	b := newBackedUp(t)
	require.NoError(t, b.TruncateFront(150))
	require.NoError(t, b.update(t, wal.BackupOptions{History: true}))
	require.ErrorIs(t, b.Backup(t.Context(), b.dir+".past", &wal.BackupOptions{Next: 100}), wal.ErrNotFound)

	history := openLog(t, b.dst, wal.Options{ReadOnly: true})
	past := backUp(t, history, &wal.BackupOptions{Next: 97})
	appendAll(t, past, [][]byte{[]byte("another future")})
	requireRecords(t, past, append(kilos(96), []byte("another future")))
}

func TestAnUpdateCostsWhatIsNew(t *testing.T) {
	check := func(t *testing.T, root string, options wal.Options, direct bool) {
		var moved atomic.Int64
		spyfs.Intercept(t, root, func(c spyfs.Call) error {
			if c.Op == "read" || c.Op == "write" {
				moved.Add(c.N)
			}
			return nil
		})
		dir, dst, batch := filepath.Join(root, "log"), filepath.Join(root, "copy"), kilos(1000)
		options.SegmentSize = 16 << 20
		var costs []int64
		for _, batches := range []int{24, 1} {
			log := openLog(t, dir, options)
			for range batches {
				_, err := log.Append(batch...)
				require.NoError(t, err)
			}
			require.NoError(t, log.Close())
			moved.Store(0)
			require.NoError(t, openLog(t, dir, wal.Options{ReadOnly: true}).Backup(t.Context(), dst, &wal.BackupOptions{Update: true, Direct: direct}))
			costs = append(costs, moved.Load())
		}
		assert.Greater(t, costs[0], int64(2*24*1000*kiloSize))
		assert.Less(t, costs[1], int64(4<<20))
		requireSame(t, openLog(t, dir, options), openCopy(t, dst))
	}
	t.Run("buffered writes", func(t *testing.T) { check(t, testenv.MemDir(t), wal.Options{}, false) })
	t.Run("direct writes", func(t *testing.T) {
		needMethod(t, walfile.OpenDirect)
		check(t, t.TempDir(), wal.Options{}, true)
	})
}

func TestACopyIsReadWhileItIsUpdated(t *testing.T) {
	t.Parallel()
	b := newBackedUp(t)
	require.NoError(t, b.Close())
	b.Log = openLog(t, b.dir, wal.Options{SegmentSize: smallSegment, BufferPath: b.dir + ".buffer", BufferSize: 1 << 20})
	const last = 1500
	var readers sync.WaitGroup
	defer readers.Wait()
	ctx, done := context.WithCancel(t.Context())
	defer done()
	follower, followed := openLog(t, b.dst, wal.Options{ReadOnly: true}), make(chan error)
	go func() {
		for record, err := range follower.Follow(ctx, 1) {
			if err == nil && string(record.Data) != string(kilo(int(record.Index))) {
				err = errors.New("a wrong record")
			}
			if err != nil || record.Index == last {
				followed <- err
				return
			}
		}
	}()
	readers.Go(func() {
		for ctx.Err() == nil {
			report, err := wal.Verify(t.Context(), b.dst, nil)
			assert.NoError(t, err)
			assert.Empty(t, report.Damage)
		}
	})
	for index := 201; index <= last; index++ {
		appendAll(t, b.Log, [][]byte{kilo(index)})
		if index%25 == 0 {
			require.NoError(t, b.update(t, wal.BackupOptions{History: true}))
			require.NoError(t, b.TruncateFront(uint64(index-index%100)))
		}
	}
	require.NoError(t, <-followed)
}

func TestASecondUpdateIsRefusedMeanwhile(t *testing.T) {
	b := newBackedUp(t)
	appendAll(t, b.Log, kilos(300))
	var second error
	require.NoError(t, b.update(t, *halfway(func() { second = b.update(t, wal.BackupOptions{}) })))
	require.ErrorIs(t, second, wal.ErrLocked)
	requireSame(t, b.Log, openCopy(t, b.dst))
}
