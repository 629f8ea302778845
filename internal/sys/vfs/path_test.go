package vfs_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/spyfs"
)

func TestMkdirAllSyncsEachParent(t *testing.T) {
	dir := t.TempDir()
	spy := spyfs.Mount(t, dir)
	require.NoError(t, vfs.MkdirAll(filepath.Join(dir, "a", "b")+"/", 0o700))
	assert.Equal(t, []spyfs.Call{{Op: "syncdir", Path: dir}, {Op: "syncdir", Path: filepath.Join(dir, "a")}}, spy.Take("syncdir"))
	assert.DirExists(t, filepath.Join(dir, "a", "b"))
	assert.ErrorIs(t, vfs.MkdirAll(create(t, dir).Name(), 0o700), syscall.ENOTDIR)
	assert.Error(t, vfs.MkdirAll("", 0o700))
}

func TestMountRoutesWholeElements(t *testing.T) {
	dir := t.TempDir()
	inside, sibling := filepath.Join(dir, "log"), filepath.Join(dir, "log2")
	require.NoError(t, os.Mkdir(inside, 0o700))
	require.NoError(t, os.Mkdir(sibling, 0o700))
	var seen []spyfs.Call
	unmount := spyfs.Intercept(t, inside, func(c spyfs.Call) error { seen = append(seen, c); return nil })
	require.NoError(t, vfs.SyncDir(inside))
	require.NoError(t, vfs.SyncDir(sibling))
	assert.ErrorIs(t, vfs.Rename(sibling, filepath.Join(inside, "x")), syscall.EXDEV)
	unmount()
	require.NoError(t, vfs.SyncDir(inside))
	assert.Equal(t, []spyfs.Call{{Op: "syncdir", Path: inside}}, seen)
}

func TestRenames(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, name := range []string{"b", "a"} {
		require.NoError(t, os.WriteFile(name, []byte(name), 0o600))
	}
	require.NoError(t, os.Mkdir("d", 0o700))
	require.NoError(t, os.Mkdir("e", 0o700))
	assert.ErrorIs(t, vfs.RenameNoReplace("a", "b"), fs.ErrExist)
	assert.ErrorIs(t, vfs.RenameNoReplace("d", "e"), fs.ErrExist)
	require.NoError(t, vfs.RenameNoReplace("a", "c"))
	require.NoError(t, vfs.Rename("c", "b"))
	require.NoError(t, vfs.Remove("d"))

	names, err := vfs.ReadDir(".")
	require.NoError(t, err)
	assert.Equal(t, []string{"b", "e"}, names)
	data, err := os.ReadFile("b")
	require.NoError(t, err)
	assert.Equal(t, "a", string(data))
}

func TestParent(t *testing.T) {
	for path, want := range map[string]string{"a": ".", "a/b/": "a", "/a": "/", "/": "/", "link/../b": "link/.."} {
		assert.Equal(t, want, vfs.Parent(path), path)
	}
}
