package backup

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pmemkit/pmem/internal/testkit/spyfs"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/medium"
	"github.com/pmemkit/pmem/wal/internal/reader"
	"github.com/pmemkit/pmem/wal/internal/recovery"
	"github.com/pmemkit/pmem/wal/internal/store"
	"github.com/pmemkit/pmem/wal/internal/testlog"
)

var plain = Config{Workers: 2, BlockSize: 4096, Mode: 0o600}

func follow(t *testing.T, path string) *reader.Follower {
	dir, err := store.OpenDir(path, true)
	require.NoError(t, err)
	files := recovery.Files{Dir: dir, Source: &medium.Source{Dir: path}}
	t.Cleanup(func() { assert.NoError(t, files.Close()) })
	f, err := reader.Follow(files)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, f.Close()) })
	return f
}

// backUp closes the log where it ends now, and copies it.
func backUp(t *testing.T, l *testlog.Log, dst string, config Config) error {
	dir, err := store.OpenDir(l.Dir, true)
	require.NoError(t, err)
	defer dir.Close()
	l.State.Clean, l.State.Checkpoint = true, l.End()
	require.NoError(t, store.Overwrite(dir, l.State, 0o600))
	destination, err := Locate(dst, config)
	if err != nil {
		return err
	}
	return destination.Write(t.Context(), follow(t, l.Dir))
}

func assertHolds(t *testing.T, dst string, next uint64) {
	catalog := follow(t, dst).Catalog
	v := catalog.View()
	require.Equal(t, next, v.End().Index)
	assert.Equal(t, format.Mirror, v.State.Backup)
	for index := uint64(1); index < next; index++ {
		data, err := catalog.Read(v, index, nil)
		require.NoError(t, err)
		require.Equal(t, testlog.Data(index), data)
	}
}

func TestCopyAndUpdateHoldTheRecords(t *testing.T) {
	for name, dst := range map[string]string{"new": filepath.Join(t.TempDir(), "copy"), "vacant": t.TempDir()} {
		t.Run(name, func(t *testing.T) {
			l := testlog.New(t, format.MinSegmentSize)
			l.Commit(3)
			require.NoError(t, backUp(t, l, dst, plain))
			assertHolds(t, dst, 4)

			l.Commit(2)
			l.Rotate()
			l.Commit(1)
			assert.ErrorIs(t, backUp(t, l, dst, plain), fs.ErrExist)
			update := plain
			update.Update = true
			require.NoError(t, backUp(t, l, dst, update))
			assertHolds(t, dst, 7)
		})
	}
}

func TestDamageLeavesNoCopy(t *testing.T) {
	l, parent := testlog.New(t, format.MinSegmentSize), t.TempDir()
	l.Commit(3)
	l.DamageData(2)
	assert.ErrorIs(t, backUp(t, l, filepath.Join(parent, "copy"), plain), format.ErrCorrupt)
	left, err := os.ReadDir(parent)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestOnlyAnEmptyOrUnfinishedDirectoryIsVacant(t *testing.T) {
	segment := format.LogID{1}.SegmentName(1)
	for _, names := range [][]string{{}, {"lost+found"}, {format.PartialName, segment}} {
		assert.True(t, vacant(names), names)
	}
	for _, names := range [][]string{{segment}, {format.PartialName, "notes"}, {format.PartialName, format.ControlName}} {
		assert.False(t, vacant(names), names)
	}
}

func TestMeterKeepsToItsRateAndAStallEarnsLittle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := meter{rate: 1000}
		assert.Equal(t, time.Second, m.book(1000))
		assert.Equal(t, 1500*time.Millisecond, m.book(500))
		time.Sleep(time.Hour)
		assert.Equal(t, 900*time.Millisecond, m.book(1000))
	})
}

func TestSegmentsOfAFailedCopyOutlastItsControlFile(t *testing.T) {
	l := testlog.New(t, format.MinSegmentSize)
	require.NoError(t, os.WriteFile(filepath.Join(l.Dir, format.ControlName), nil, 0o600))
	spy := spyfs.Mount(t, l.Dir)
	dir, err := store.OpenDir(l.Dir, true)
	require.NoError(t, err)
	defer dir.Close()
	require.NoError(t, empty(dir, func(string) bool { return false }))
	var steps []string
	for _, call := range spy.Take("remove", "syncdir") {
		steps = append(steps, call.Op+" "+call.Path)
	}
	assert.Equal(t, []string{"remove " + dir.Join(format.ControlName), "syncdir " + l.Dir, "remove " + l.Path(1)}, steps)
}
