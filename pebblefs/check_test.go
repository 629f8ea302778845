package pebblefs_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/cockroachdb/pebble/v2/wal"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/enginetest"
	"github.com/pmemkit/pmem/pebblefs"
)

func TestWhatPlainPebbleOpensWithoutItsWALIsRefused(t *testing.T) {
	for _, inner := range []vfs.FS{nil, vfs.Default, errorfs.Wrap(vfs.Default, errorfs.Any())} {
		dir, walDir := written(t, false)
		require.NoError(t, os.RemoveAll(walDir))
		o := options(walDir)
		o.FS = inner
		requireRefused(t, dir, o, "none of the directories")
		assert.Zero(t, countAndClose(t, openAs(t, true, dir, options(walDir))))
		assert.Zero(t, countAndClose(t, open(t, dir, options(walDir))), "plain Pebble has given the writes up")
	}
}

func TestAWALThatPlainPebbleMoved(t *testing.T) {
	for _, suffix := range []string{"2", "home"} {
		dir, walDir := written(t, false)
		next := walDir + suffix
		if suffix == "home" {
			next = ""
		}
		o := options(next)
		o.WALRecoveryDirs = []wal.Dir{{FS: vfs.Default, Dirname: walDir}}
		s := openAs(t, true, dir, o)
		write(t, s, 11, 20)
		require.NoError(t, s.Close())
		if next != "" {
			require.NoError(t, os.Rename(next, next+".away"))
			requireRefused(t, dir, options(next), next)
			require.NoError(t, os.Rename(next+".away", next))
		}
		assert.Equal(t, 20, countAndClose(t, open(t, dir, options(next))))

		o.WALDir = walDir
		o.WALRecoveryDirs[0].Dirname = next
		if next == "" {
			o.WALRecoveryDirs[0].Dirname = dir
		}
		assert.Equal(t, 20, countAndClose(t, open(t, dir, o)), "moved back")
	}
}

func TestADatabaseThatPlainPebbleFailedOver(t *testing.T) {
	for _, flush := range []bool{false, true} {
		dir, walDir := newDirs(t)
		secondary := walDir + " secondary"
		o := options(walDir)
		o.WALFailover = &pebble.WALFailoverOptions{Secondary: wal.Dir{FS: vfs.Default, Dirname: secondary}}
		stalling := o.Clone()
		var stalled atomic.Bool
		resume := make(chan struct{})
		stalling.WALFailover.UnhealthySamplingInterval = time.Millisecond
		stalling.WALFailover.UnhealthyOperationLatencyThreshold = func() (time.Duration, bool) {
			return time.Millisecond, stalled.Load()
		}
		stalling.FS = errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
			if stalled.Load() && op.Kind == errorfs.OpFileSyncData && filepath.Dir(op.Path) == walDir {
				<-resume
			}
			return nil
		}))
		s := openAs(t, true, dir, stalling)
		write(t, s, 1, 5)
		stalled.Store(true)
		write(t, s, 6, 10)
		close(resume)
		if flush {
			require.NoError(t, s.Flush())
			write(t, s, 11, 11)
		}
		want := countAndClose(t, s)
		if flush { // Pebble keeps these to reuse, unless they are still stalled
			for _, name := range logs(t, walDir) {
				require.NoError(t, os.Remove(filepath.Join(walDir, name)))
			}
		}

		for _, away := range []string{walDir, secondary} {
			require.NoError(t, os.Rename(away, away+".away"))
			requireRefused(t, dir, o, away)
			if !flush {
				require.NoError(t, os.Mkdir(away, 0o700))
				requireRefused(t, dir, o, away)
				require.NoError(t, os.Remove(away))
			}
			require.NoError(t, os.Rename(away+".away", away))
		}
		assert.Equal(t, want, countAndClose(t, open(t, dir, o)))
	}
}

func TestACopyCannotTakeTheOriginalsWALDir(t *testing.T) {
	dir, walDir := written(t, false)
	enginetest.ReadFiles(t, dir).Write(t, dir+".copy")
	requireRefused(t, dir+".copy", options(walDir), "still needs")

	enginetest.ReadFiles(t, walDir).Write(t, walDir+".copy")
	o := options(walDir + ".copy")
	o.ErrorIfExists = true
	_, err := pebblefs.Open(dir+".copy", o, nil)
	require.ErrorIs(t, err, pebble.ErrDBAlreadyExists, "an Open that ends after the marks are renewed")
	assert.Equal(t, 10, countAndClose(t, open(t, dir+".copy", options(walDir+".copy"))))

	require.NoError(t, os.Rename(dir, dir+".moved"))
	assert.Equal(t, 10, countAndClose(t, open(t, dir+".moved", options(walDir))))
}

func TestCopiesFromOneRunAreToldApart(t *testing.T) {
	for _, plain := range []bool{false, true} {
		dir, walDir := newDirs(t)
		o := options(walDir)
		o.DisableAutomaticCompactions = true
		s := openAs(t, plain, dir, o)
		write(t, s, 1, 10)
		oldData, oldWAL := enginetest.ReadFiles(t, dir), enginetest.ReadFiles(t, walDir)
		for n := 11; n <= 13; n++ {
			require.NoError(t, s.Flush())
			s.TestOnlyWaitForCleaning()
			write(t, s, n, n)
		}
		require.NoError(t, s.Close())
		newData := enginetest.ReadFiles(t, dir)

		oldData.Write(t, dir)
		requireRefused(t, dir, options(walDir), "earlier or later time")
		o.Unsafe.AllowMissingWALDirs = true
		requireRefused(t, dir, o, "earlier or later time")
		s = openAs(t, true, dir, options(walDir))
		_, err := enginetest.Check(s)
		require.ErrorContains(t, err, "lost or wrong", "plain Pebble opens with a hole")
		require.NoError(t, s.Close())

		newData.Write(t, dir)
		oldWAL.Write(t, walDir)
		requireRefused(t, dir, options(walDir), "earlier or later time")
	}
}

// Pebble keeps the first few WALs of one flush to reuse, and removes the rest.
func TestAnOldCopyWhoseFirstWALIsStillThere(t *testing.T) {
	dir, walDir := newDirs(t)
	o := options(walDir)
	o.MemTableSize = 32 << 20
	s := open(t, dir, o)
	write(t, s, 1, 10)
	old, first := enginetest.ReadFiles(t, dir), logs(t, walDir)[0]
	for len(logs(t, walDir)) < 5 {
		require.NoError(t, s.Put(0, make([]byte, 100<<10)))
	}
	require.NoError(t, s.Flush())
	require.NoError(t, s.Put(0, nil))
	require.NoError(t, s.Close())
	require.Contains(t, logs(t, walDir), first)
	current := enginetest.ReadFiles(t, dir)

	old.Write(t, dir)
	requireRefused(t, dir, options(walDir), "earlier or later time")
	current.Write(t, dir)
	require.NoError(t, open(t, dir, options(walDir)).Close())
}

func TestNoCrashLeavesADatabaseThatIsRefused(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"adapter", "plain", "failover", "checkpoint", "checkpoint with no WALDir"} {
		t.Run(way, func(t *testing.T) {
			mem, dir, walDir := vfs.NewCrashableMem(), "data", "wal"
			on := func(fs vfs.FS) *pebble.Options {
				o := options(walDir)
				o.FS = fs
				if way == "failover" {
					o.WALFailover = &pebble.WALFailoverOptions{Secondary: wal.Dir{FS: fs, Dirname: "secondary"}}
				}
				return o
			}
			s := open(t, dir, on(mem))
			write(t, s, 1, 10)
			if strings.HasPrefix(way, "checkpoint") {
				dir, walDir = "copy", map[string]string{"checkpoint": "copy-wal"}[way]
				require.NoError(t, s.Checkpoint(dir))
			}
			require.NoError(t, s.Close())

			var mu sync.Mutex
			var crashes []vfs.FS
			random := rand.New(rand.NewPCG(1, 2))
			crashing := errorfs.Wrap(mem, errorfs.InjectorFunc(func(op errorfs.Op) error {
				mu.Lock()
				defer mu.Unlock()
				if op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
					kept := vfs.CrashCloneCfg{UnsyncedDataPercent: 100 * (len(crashes) % 2), RNG: random}
					crashes = append(crashes, mem.CrashClone(kept))
				}
				return nil
			}))
			s = openAs(t, way == "plain", dir, on(crashing))
			require.NoError(t, s.Flush())
			write(t, s, 10, 10)
			require.NoError(t, s.Flush())
			require.NoError(t, s.Close())

			require.Greater(t, len(crashes), 20)
			for i, crash := range crashes {
				db, err := pebblefs.Open(dir, on(crash), nil)
				require.NoError(t, err, "crash %d:\n%s", i, crash)
				require.Equal(t, 10, countAndClose(t, store{db}), fmt.Sprint("crash ", i))
			}
		})
	}
}

// Each of these gives a memtable a WAL, or the manifest a number, in a way of its own.
func TestUnusualRunsAreNotRefused(t *testing.T) {
	for name, change := range map[string]func(*pebble.Options){
		"usual":         func(*pebble.Options) {},
		"no WAL":        func(o *pebble.Options) { o.DisableWAL = true },
		"new manifests": func(o *pebble.Options) { o.MaxManifestFileSize = 1 },
	} {
		t.Run(name, func(t *testing.T) {
			dir, walDir := newDirs(t)
			o := options(walDir)
			change(o)
			key := []byte("key")
			for _, step := range []func(s store) error{
				func(s store) error { return s.Flush() },
				func(s store) error { return s.Set(key, make([]byte, 2*memTableSize), pebble.NoSync) },
				func(s store) error {
					return s.Excise(t.Context(), pebble.KeyRange{Start: key, End: []byte("z")})
				},
				func(s store) error { return s.Compact(t.Context(), key, []byte("z"), false) },
			} {
				s := open(t, dir, o)
				require.NoError(t, s.Set(key, nil, pebble.NoSync))
				require.NoError(t, step(s))
				require.NoError(t, s.Close())
			}
			require.NoError(t, open(t, dir, o).Close())
		})
	}
}

func TestAMovedWALDirIsKnownByItsMark(t *testing.T) {
	dir, walDir := written(t, false)
	require.NoError(t, os.Rename(walDir, walDir+".moved"))
	assert.Equal(t, 10, countAndClose(t, open(t, dir, options(walDir+".moved"))))
}

func TestACopyOfAWALDirDoesNotStandInForIt(t *testing.T) {
	dir, walDir := newDirs(t)
	s := open(t, dir, options(walDir))
	write(t, s, 1, 10)
	enginetest.ReadFiles(t, walDir).Write(t, walDir+".copy")
	write(t, s, 11, 20)
	require.NoError(t, s.Close())
	requireRefused(t, dir, options(walDir+".copy"), "may have later writes")
	assert.Equal(t, 20, countAndClose(t, open(t, dir, options(walDir))))
}

func TestDeletedWALsUnderFailoverAreRefused(t *testing.T) {
	for _, flush := range []bool{false, true} {
		dir, walDir := newDirs(t)
		o := options(walDir)
		o.WALFailover = &pebble.WALFailoverOptions{Secondary: wal.Dir{FS: vfs.Default, Dirname: walDir + "2"}}
		o.WALFailover.UnhealthyOperationLatencyThreshold = func() (time.Duration, bool) { return time.Hour, true }
		require.NoError(t, open(t, dir, o).Close())
		s := open(t, dir, o)
		write(t, s, 1, 10)
		if flush {
			require.NoError(t, s.Flush())
		}
		write(t, s, 11, 20)
		require.NoError(t, s.Close())
		for _, name := range logs(t, walDir) {
			require.NoError(t, os.Remove(filepath.Join(walDir, name)))
		}
		requireRefused(t, dir, o, "none of the directories")
	}
}
