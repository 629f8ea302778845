package walfile_test

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/walfile"
)

func watchedPath(t *testing.T) (string, *spyfs.FS) {
	dir := t.TempDir()
	return filepath.Join(dir, "file"), spyfs.Mount(t, dir)
}

func create(t *testing.T, path string, opts *walfile.Options) walfile.Method {
	t.Helper()
	f, err := walfile.Create(path, size, opts)
	require.NoError(t, err)
	require.NoError(t, f.Close())
	return f.Method()
}

func requireCreateFails(t *testing.T, path string, size int64, opts *walfile.Options, want error) error {
	t.Helper()
	_, err := walfile.Create(path, size, opts)
	require.ErrorIs(t, err, want)
	require.ErrorContains(t, err, path)
	require.NotContains(t, err.Error(), ".tmp")
	left, _ := os.ReadDir(filepath.Dir(path))
	require.Empty(t, left)
	return err
}

func TestCreateSyncsBeforeNaming(t *testing.T) {
	path, spy := watchedPath(t)
	create(t, path, nil)
	assert.Equal(t, []string{"fallocate", "write", "fsync", "rename", "syncdir"},
		spy.TakeOps("fallocate", "write", "fsync", "fdatasync", "rename", "syncdir"))
}

func TestFailedCreateLeavesNothing(t *testing.T) {
	for _, op := range []string{"open", "fallocate", "write", "fsync", "rename", "syncdir"} {
		path, spy := watchedPath(t)
		spy.Fail(syscall.ENOSPC, op)
		_ = requireCreateFails(t, path, size, nil, syscall.ENOSPC)
	}
}

func TestCreateIsExclusive(t *testing.T) {
	path, _ := watchedPath(t)
	var winners atomic.Int32
	var wg sync.WaitGroup
	for range 6 {
		wg.Go(func() {
			f, err := walfile.Create(path, size, nil)
			if err != nil {
				assert.ErrorIs(t, err, fs.ErrExist)
				return
			}
			winners.Add(1)
			assert.NoError(t, f.Close())
		})
	}
	wg.Wait()
	assert.EqualValues(t, 1, winners.Load())
	files, err := os.ReadDir(filepath.Dir(path))
	require.NoError(t, err)
	assert.Len(t, files, 1)

	require.NoError(t, os.WriteFile(path, []byte("precious"), 0o600))
	_, err = walfile.Create(path, size, nil)
	assert.ErrorIs(t, err, fs.ErrExist)
	requireContent(t, path, []byte("precious"))
}

func TestMode(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no permission bits")
	}
	for given, want := range map[fs.FileMode]fs.FileMode{0: 0o600, 0o700: 0o700} {
		path, _ := watchedPath(t)
		create(t, path, &walfile.Options{Mode: given})
		info, err := os.Stat(path)
		require.NoError(t, err)
		assert.Equal(t, want, info.Mode())
	}
}

func TestBadCreate(t *testing.T) {
	path, spy := watchedPath(t)
	for _, size := range []int64{0, -1, walfile.MaxSize + 1, math.MaxInt64} {
		_ = requireCreateFails(t, path, size, nil, fs.ErrInvalid)
	}
	_ = requireCreateFails(t, path, size, &walfile.Options{ReadOnly: true}, fs.ErrInvalid)
	_ = requireCreateFails(t, path, size, &walfile.Options{Method: 99}, fs.ErrInvalid)
	_ = requireCreateFails(t, path, size, &walfile.Options{RequirePmem: true}, pmem.ErrNotPmem)
	_ = requireCreateFails(t, filepath.Join(path, "below"), size, nil, fs.ErrNotExist)
	_, err := walfile.Create("", size, nil)
	assert.ErrorIs(t, err, fs.ErrNotExist)
	assert.Empty(t, spy.Take("fallocate", "write"), "each is refused before allocating")
}

func TestBadOpen(t *testing.T) {
	dir := t.TempDir()
	empty := filepath.Join(dir, "empty")
	require.NoError(t, os.WriteFile(empty, nil, 0o600))
	for path, want := range map[string]error{empty: fs.ErrInvalid, filepath.Join(dir, "absent"): fs.ErrNotExist, dir: syscall.EISDIR} {
		_, err := walfile.Open(path, nil)
		assert.ErrorIs(t, err, want)
		assert.ErrorContains(t, err, path)
	}
}

func TestAuto(t *testing.T) {
	onFile := walfile.Fdatasync
	if takesDirect(t) {
		onFile = walfile.OpenDirect
	}
	for force, want := range map[string]walfile.Method{"": onFile, "0": onFile, "1": walfile.PmemDrain} {
		t.Run("force="+force, func(t *testing.T) {
			if !testenv.WithForce(t, force) {
				return
			}
			path, _ := watchedPath(t)
			assert.Equal(t, want, create(t, path, nil))
			_, err := walfile.Open(path, &walfile.Options{RequirePmem: true})
			assert.ErrorIs(t, err, pmem.ErrNotPmem)
		})
	}
}

func TestRefusedDirectIO(t *testing.T) {
	if !testenv.WithForce(t, "") {
		return
	}
	for _, op := range []string{"open", "read"} {
		path, spy := watchedPath(t)
		spy.Before(func(c spyfs.Call) error {
			if c.Flag&vfs.Direct != 0 && (c.Op == op || runtime.GOOS != "linux") {
				return syscall.EINVAL
			}
			return nil
		})
		for _, m := range []walfile.Method{walfile.FsyncDirect, walfile.OpenDirect} {
			err := requireCreateFails(t, path, size, &walfile.Options{Method: m}, syscall.EINVAL)
			assert.ErrorContains(t, err, "O_DIRECT")
		}
		assert.Equal(t, walfile.Fdatasync, create(t, path, nil))
	}
}

func TestRefusedMapping(t *testing.T) {
	if !testenv.WithForce(t, "") {
		return
	}
	path, spy := watchedPath(t)
	err := requireCreateFails(t, path, size, &walfile.Options{Method: walfile.PmemDrain}, pmem.ErrNotPmem)
	assert.ErrorContains(t, err, "MAP_SYNC")
	spy.Fail(syscall.ENODEV, "mmap")
	_ = requireCreateFails(t, path, size, &walfile.Options{Method: walfile.Msync}, syscall.ENODEV)
	create(t, path, nil)
}

func TestRefusedFallocate(t *testing.T) {
	path, spy := watchedPath(t)
	spy.Fail(errors.ErrUnsupported, "fallocate")
	create(t, path, nil)
	requireContent(t, path, make([]byte, size))
	f, err := walfile.Open(path, &walfile.Options{Method: walfile.Msync})
	require.NoError(t, err)
	assert.NoError(t, f.Close())
}

func TestSparseFileOnAFullDiskFailsAtOpen(t *testing.T) {
	path, spy := watchedPath(t)
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	require.NoError(t, os.Truncate(path, size))
	spy.Fail(syscall.ENOSPC, "fallocate")
	_, err := walfile.Open(path, &walfile.Options{Method: walfile.Msync})
	assert.ErrorIs(t, err, syscall.ENOSPC)
	f, err := walfile.Open(path, &walfile.Options{Method: walfile.Msync, ReadOnly: true})
	require.NoError(t, err)
	assert.NoError(t, f.Close())
}

func TestRenameSyncsEachDirectoryOnce(t *testing.T) {
	path, spy := watchedPath(t)
	dir := filepath.Dir(path)
	below := filepath.Join(dir, "below")
	require.NoError(t, os.Mkdir(below, 0o700))
	create(t, path, nil)
	spy.Take()

	require.NoError(t, walfile.Rename(path, path+"2"))
	assert.Equal(t, []spyfs.Call{{Op: "syncdir", Path: dir}}, spy.Take("syncdir"))
	require.NoError(t, walfile.Rename(path+"2", filepath.Join(below, "file")))
	assert.Equal(t, []spyfs.Call{{Op: "syncdir", Path: below}, {Op: "syncdir", Path: dir}}, spy.Take("syncdir"))
	requireContent(t, filepath.Join(below, "file"), make([]byte, size))
	assert.ErrorIs(t, walfile.Rename(path, path+"2"), fs.ErrNotExist)
}
