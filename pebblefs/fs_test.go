package pebblefs_test

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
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

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/internal/testkit/enginetest"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/pebblefs"
)

func TestOnlyAWALOnPmemIsMapped(t *testing.T) {
	for _, force := range []string{"0", "1"} {
		t.Run(force, func(t *testing.T) {
			if !testenv.WithForce(t, force) {
				return
			}
			dir, fs := testenv.MemDir(t), pebblefs.Wrap(vfs.Default)
			for _, c := range []struct {
				name     string
				category vfs.DiskWriteCategory
				mapped   bool
			}{
				{"000001.log", "pebble-wal", force == "1"},
				{"000001-001.log", "pebble-wal", false},
				{"probe-file", "pebble-wal", false},
				{"000002.log", vfs.WriteCategoryUnspecified, false},
			} {
				f, err := fs.Create(filepath.Join(dir, c.name), c.category)
				require.NoError(t, err)
				info, err := f.Stat()
				require.NoError(t, err)
				assert.Equal(t, c.mapped, f.Fd() == vfs.InvalidFd, c.name)
				assert.Equal(t, c.mapped, info.Size() > 0, c.name)
				require.NoError(t, f.Close())
			}
			assert.Len(t, enginetest.ReadFiles(t, dir), 4, "no spare is left")
		})
	}
}

func TestRequirePmem(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	dir, walDir := newDirs(t)
	_, err := pebblefs.Open(dir, options(walDir), &pebblefs.Options{RequirePmem: true})
	require.ErrorIs(t, err, pmem.ErrNotPmem)
}

// inverting stands for a file system that encrypts.
type inverting struct{ vfs.FS }

type invertedFile struct{ vfs.File }

func invert(p []byte) []byte {
	for i := range p {
		p[i] = ^p[i]
	}
	return p
}

func (f invertedFile) Write(p []byte) (int, error) { return f.File.Write(invert(bytes.Clone(p))) }

func (fs inverting) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := fs.FS.Create(name, category)
	return invertedFile{f}, err
}

func TestAFileSystemThatChangesBytesKeepsItsWAL(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	for _, inner := range []vfs.FS{inverting{vfs.Default}, vfs.NewMem()} {
		dir := testenv.MemDir(t)
		require.NoError(t, inner.MkdirAll(dir, 0o700))
		f, err := pebblefs.Wrap(inner).Create(filepath.Join(dir, "000001.log"), "pebble-wal")
		require.NoError(t, err)
		info, err := f.Stat()
		require.NoError(t, err)
		assert.Zero(t, info.Size())
		require.NoError(t, f.Close())
	}
}

func TestRotationTakesTheSpareAndThenRecycles(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	dir, walDir := newDirs(t)
	var recycled atomic.Int32
	o := options(walDir)
	o.EventListener = &pebble.EventListener{WALCreated: func(info pebble.WALCreateInfo) {
		if info.RecycledFileNum != 0 {
			recycled.Add(1)
		}
	}}
	s := open(t, dir, o)
	var spare os.FileInfo
	require.Eventually(t, func() bool {
		spare, _ = os.Stat(filepath.Join(walDir, ".pebblefs-spare"))
		return spare != nil
	}, time.Minute, time.Millisecond)
	write(t, s, 1, 1)
	require.NoError(t, s.Flush())
	live, err := os.Stat(filepath.Join(walDir, slices.Max(logs(t, walDir))))
	require.NoError(t, err)
	assert.True(t, os.SameFile(spare, live))

	write(t, s, 2, 2000)
	assert.Positive(t, recycled.Load())
	require.NoError(t, s.Close())
	assert.Len(t, enginetest.ReadFiles(t, walDir), len(logs(t, walDir))+1, "only the mark is left beside the WALs")
	if maps, err := os.ReadFile("/proc/self/maps"); err == nil {
		assert.NotContains(t, string(maps), walDir)
	}
	assert.Equal(t, 2000, countAndClose(t, open(t, dir, options(walDir))))
}

// pausing lets the writer go on while a checkpoint is halfway through a WAL.
type pausing struct {
	vfs.FS
	meanwhile func()
}

type pausingFile struct {
	vfs.File
	meanwhile func()
}

func (f pausingFile) Read(p []byte) (int, error) {
	defer f.meanwhile()
	return f.File.Read(p)
}

func (f pausingFile) ReadAt(p []byte, off int64) (int, error) {
	defer f.meanwhile()
	return f.File.ReadAt(p, off)
}

func (fs pausing) Open(name string, opts ...vfs.OpenOption) (vfs.File, error) {
	f, err := fs.FS.Open(name, opts...)
	if err == nil && filepath.Ext(name) == ".log" {
		f = pausingFile{f, fs.meanwhile}
	}
	return f, err
}

func TestCheckpointOfALiveWAL(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	var s store
	dir, _ := newDirs(t)
	o := options("")
	o.FS = pausing{vfs.Default, sync.OnceFunc(func() { write(t, s, 4, 60) })}
	s = open(t, dir, o)
	write(t, s, 1, 1)
	require.NoError(t, s.Flush()) // a database's first WAL has an older format, in which Pebble sees no damage
	write(t, s, 2, 3)
	require.NoError(t, s.Checkpoint(dir+".checkpoint"))
	require.Equal(t, 60, countAndClose(t, s))
	db, err := pebble.Open(dir+".checkpoint", options(""))
	require.NoError(t, err)
	assert.Equal(t, 3, countAndClose(t, store{db}))
}

func TestFailover(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	dir, walDir := newDirs(t)
	secondary := walDir + " secondary"
	withFailover := func() *pebble.Options {
		o := options(walDir)
		o.WALFailover = &pebble.WALFailoverOptions{Secondary: wal.Dir{FS: vfs.Default, Dirname: secondary}}
		o.WALFailover.UnhealthySamplingInterval = time.Millisecond
		o.WALFailover.UnhealthyOperationLatencyThreshold = func() (time.Duration, bool) { return 20 * time.Millisecond, true }
		return o
	}
	var stall sync.RWMutex
	o := withFailover()
	o.FS = errorfs.Wrap(vfs.Default, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpRename && filepath.Dir(op.Path) == walDir {
			stall.RLock()
			defer stall.RUnlock()
		}
		return nil
	}))
	s := open(t, dir, o)
	write(t, s, 1, 100)
	stall.Lock()
	write(t, s, 101, 1000)
	assert.NotEmpty(t, logs(t, secondary))
	stall.Unlock()
	write(t, s, 1001, 1100)
	require.NoError(t, s.Close())

	require.NoError(t, os.Rename(secondary, secondary+".away"))
	requireRefused(t, dir, withFailover(), "secondary")
	require.NoError(t, os.Rename(secondary+".away", secondary))
	db, err := pebble.Open(dir, withFailover())
	require.NoError(t, err)
	assert.Equal(t, 1100, countAndClose(t, store{db}))
}

func TestRandomWorkloadMatchesPlainPebble(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	contents := func(plain bool) (rows []string) {
		dir, walDir := newDirs(t)
		reopen := func() store {
			s, err := openStore(enginetest.Config{Dir: dir, WALDir: walDir, Plain: plain})
			require.NoError(t, err)
			return s.(store)
		}
		s, source := reopen(), rand.NewChaCha8([32]byte{})
		random, steps := rand.New(source), 20_000
		if testing.Short() {
			steps /= 10
		}
		key := func(n int) []byte { return []byte{0, 0, byte(n >> 8), byte(n)} }
		for step := range steps {
			n, value := random.IntN(2000), make([]byte, random.IntN(2000))
			if step%1500 == 700 { // it outgrows the WAL
				value = make([]byte, 3*memTableSize)
			}
			_, err := io.ReadFull(source, value)
			require.NoError(t, err)
			switch how, op := []*pebble.WriteOptions{pebble.Sync, pebble.NoSync}[n%2], random.IntN(1000); {
			case op == 0:
				err = s.Close()
				s = reopen()
			case op == 1:
				err = s.Flush()
			case op < 10:
				err = s.DeleteRange(key(n), key(n+20), how)
			case op < 100:
				err = s.Delete(key(n), how)
			case op < 200:
				err = s.Merge(key(n), value, how)
			default:
				err = s.Set(key(n), value, how)
			}
			require.NoError(t, err)
		}
		require.NoError(t, s.Close())
		s = reopen()
		defer s.Close()
		require.NoError(t, s.Scan(func(key int, value []byte) { rows = append(rows, fmt.Sprint(key, " ", string(value))) }))
		return rows
	}
	want := contents(true)
	require.Greater(t, len(want), 500)
	assert.True(t, slices.Equal(want, contents(false)))
}
