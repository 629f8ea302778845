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
)

type syncRecorder struct {
	vfs.FS
	synced []string
}

func (r *syncRecorder) SyncDir(path string) error {
	r.synced = append(r.synced, path)
	return r.FS.SyncDir(path)
}

func TestMkdirAllSyncsEachParent(t *testing.T) {
	dir := t.TempDir()
	recorder := &syncRecorder{FS: vfs.OS}
	defer vfs.Mount(dir, recorder)()
	require.NoError(t, vfs.MkdirAll(filepath.Join(dir, "a", "b")+"/", 0o700))
	assert.Equal(t, []string{dir, filepath.Join(dir, "a")}, recorder.synced)
	assert.DirExists(t, filepath.Join(dir, "a", "b"))
	assert.ErrorIs(t, vfs.MkdirAll(create(t, dir).Name(), 0o700), syscall.ENOTDIR)
	assert.Error(t, vfs.MkdirAll("", 0o700))
}

func TestMountRoutesWholeElements(t *testing.T) {
	dir := t.TempDir()
	inside, sibling := filepath.Join(dir, "log"), filepath.Join(dir, "log2")
	require.NoError(t, os.Mkdir(inside, 0o700))
	require.NoError(t, os.Mkdir(sibling, 0o700))
	recorder := &syncRecorder{FS: vfs.OS}
	unmount := vfs.Mount(inside, recorder)
	require.NoError(t, vfs.SyncDir(inside))
	require.NoError(t, vfs.SyncDir(sibling))
	assert.ErrorIs(t, vfs.Rename(sibling, filepath.Join(inside, "x")), syscall.EXDEV)
	unmount()
	require.NoError(t, vfs.SyncDir(inside))
	assert.Equal(t, []string{inside}, recorder.synced)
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
