package pebblefs_test

import (
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/cockroachdb/pebble/v2/wal"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/enginetest"
	"github.com/pmemkit/pmem/pebblefs"
)

// written returns a closed database whose ten writes are only in its WAL.
func written(t *testing.T, plain bool) (dir, walDir string) {
	dir, walDir = newDirs(t)
	s, err := openStore(enginetest.Config{Dir: dir, WALDir: walDir, Plain: plain})
	require.NoError(t, err)
	write(t, s.(store), 1, 10)
	require.NoError(t, s.Close())
	return dir, walDir
}

func requireRefused(t *testing.T, dir string, o *pebble.Options, why string) {
	t.Helper()
	for _, o.ReadOnly = range []bool{false, true} {
		_, err := pebblefs.Open(dir, o, nil)
		require.ErrorIs(t, err, pebblefs.ErrWALDir)
		require.ErrorContains(t, err, why)
	}
}

func TestAWALDirThatHasGoneIsRefused(t *testing.T) {
	for _, plain := range []bool{false, true} {
		dir, walDir := written(t, plain)
		require.NoError(t, os.Rename(walDir, walDir+".away"))
		requireRefused(t, dir, options(walDir), "none of the directories")
		require.NoError(t, os.Mkdir(walDir, 0o700)) // a mount point
		requireRefused(t, dir, options(walDir), "none of the directories")
		require.NoError(t, os.Remove(walDir), "a refusal leaves nothing there")

		require.NoError(t, os.Rename(walDir+".away", walDir))
		assert.Equal(t, 10, countAndClose(t, open(t, dir, options(walDir))))
	}
}

func TestALostWALDirCanBeGivenUp(t *testing.T) {
	dir, walDir := written(t, false)
	require.NoError(t, os.RemoveAll(walDir))
	o := options(walDir)
	o.Unsafe.AllowMissingWALDirs = true
	assert.Zero(t, countAndClose(t, open(t, dir, o)))
	assert.Zero(t, countAndClose(t, open(t, dir, options(walDir))))
}

func TestAnotherDatabasesWALDirIsRefused(t *testing.T) {
	for _, plain := range []bool{false, true} {
		dir, walDir := written(t, plain)
		fresh, _ := newDirs(t)
		requireRefused(t, fresh, options(walDir), "another")
		if !plain {
			other, otherWAL := written(t, false)
			o := options(otherWAL)
			o.WALRecoveryDirs = []wal.Dir{{FS: vfs.Default, Dirname: walDir}}
			requireRefused(t, other, o, "another")
			requireRefused(t, other, options(walDir), "another")
		}
		assert.Equal(t, 10, countAndClose(t, open(t, dir, options(walDir))))
	}
}

func TestAnOldCopyOfEitherDirectoryIsRefused(t *testing.T) {
	dir, walDir := written(t, false)
	oldData, oldWAL := enginetest.ReadFiles(t, dir), enginetest.ReadFiles(t, walDir)
	require.Equal(t, 10, countAndClose(t, open(t, dir, options(walDir))))
	oldData.Write(t, dir+".copy")
	requireRefused(t, dir+".copy", options(walDir), "copy")
	oldWAL.Write(t, walDir)
	requireRefused(t, dir, options(walDir), "copy")
	assert.Equal(t, 10, countAndClose(t, open(t, dir+".copy", options(walDir))), "both restored together")
}

func TestMovingTheWAL(t *testing.T) {
	dir, walDir := written(t, false)
	for i, next := range []string{walDir + "2", "", pebble.MakeStoreRelativePath(vfs.Default, "inside"), dir + "/"} {
		o := options(next)
		o.WALRecoveryDirs = []wal.Dir{{FS: vfs.Default, Dirname: walDir}}
		if walDir == "" {
			o.WALRecoveryDirs[0].Dirname = dir
		}
		for range 2 { // the old directory may stay in the options
			s := open(t, dir, o)
			write(t, s, 11+i, 11+i)
			require.Equal(t, 11+i, countAndClose(t, s))
		}
		require.Equal(t, 11+i, countAndClose(t, open(t, dir, options(next))))
		walDir = next
	}
}

func TestAFailureAtAnyStepOfMarkingIsPassing(t *testing.T) {
	dir, walDir := written(t, false)
	var failures int
	for failAt := int32(1); ; failAt++ {
		var renames, marks atomic.Int32
		o := options(walDir)
		o.FS = errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if op.Kind != errorfs.OpRename || filepath.Ext(op.Path) != ".new" {
				return nil
			}
			// The mark is written again when Pebble removes a WAL, which it does in the background.
			if filepath.Base(op.Path) == "PEBBLEFS-MARK.new" && marks.Add(1) > 1 {
				return nil
			}
			if renames.Add(1) == failAt {
				return errorfs.ErrInjected
			}
			return nil
		}))
		db, err := pebblefs.Open(dir, o, nil)
		if err == nil {
			require.Equal(t, 10, countAndClose(t, store{db}))
			break
		}
		require.ErrorIs(t, err, errorfs.ErrInjected)
		failures++
	}
	assert.Equal(t, 3, failures)
}

func TestASecondOpenChangesNothing(t *testing.T) {
	dir, walDir := written(t, false)
	s := open(t, dir, options(walDir))
	before := enginetest.ReadFiles(t, walDir)["PEBBLEFS-MARK"]
	_, err := pebblefs.Open(dir, options(walDir), nil)
	require.ErrorContains(t, err, "lock")
	assert.Equal(t, before, enginetest.ReadFiles(t, walDir)["PEBBLEFS-MARK"])
	assert.Equal(t, 10, countAndClose(t, s))
}

func TestAWALDirThatPebbleRefusedIsNotNeeded(t *testing.T) {
	dir, walDir := newDirs(t)
	s := open(t, dir, options(""))
	write(t, s, 1, 10)
	require.NoError(t, s.Close())
	refused := options(walDir)
	refused.ErrorIfExists = true
	for range 2 {
		_, err := pebblefs.Open(dir, refused, nil)
		require.ErrorIs(t, err, pebble.ErrDBAlreadyExists)
	}
	require.Equal(t, 10, countAndClose(t, open(t, dir, options(""))))

	o := options(walDir)
	o.WALRecoveryDirs = []wal.Dir{{FS: vfs.Default, Dirname: dir}}
	require.Equal(t, 10, countAndClose(t, open(t, dir, o)))
	require.NoError(t, os.RemoveAll(walDir))
	requireRefused(t, dir, o, "none of the directories")
}

func TestAFailedOpenLeavesAPlainWALDirNeeded(t *testing.T) {
	dir, walDir := written(t, true)
	o := options(walDir)
	o.ErrorIfExists = true
	_, err := pebblefs.Open(dir, o, nil)
	require.ErrorIs(t, err, pebble.ErrDBAlreadyExists)
	require.NoError(t, os.RemoveAll(walDir))
	requireRefused(t, dir, options(walDir), "none of the directories")
}

func TestMovingTheWALBack(t *testing.T) {
	dir, walDir := written(t, false)
	for _, next := range []string{walDir + "2", walDir} {
		o := options(next)
		o.WALRecoveryDirs = []wal.Dir{{FS: vfs.Default, Dirname: walDir}}
		require.Equal(t, 10, countAndClose(t, open(t, dir, o)))
		require.Equal(t, 10, countAndClose(t, open(t, dir, options(next))))
		walDir = next
	}
}
