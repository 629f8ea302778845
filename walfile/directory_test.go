package walfile_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/pmemtest"
	"github.com/pmemkit/pmem/walfile"
)

func TestDirectoryCalls(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "a", "é b")
	require.NoError(t, walfile.MkdirAll(dir+"/sub/", 0o700))
	require.NoError(t, walfile.MkdirAll(dir, 0o700))
	file := filepath.Join(dir, "file")
	create(t, file, nil)

	entries, err := walfile.ReadDir(dir)
	require.NoError(t, err)
	assert.Equal(t, "[- file d sub/]", fmt.Sprint(entries))

	assert.ErrorContains(t, walfile.MkdirAll(file, 0o700), file)
	assert.Error(t, walfile.MkdirAll("", 0o700))
	assert.ErrorContains(t, walfile.Remove(dir), dir, "it is not empty")
	_, err = walfile.ReadDir(file)
	assert.ErrorContains(t, err, file)

	for _, path := range []string{file, dir + "/sub/", dir} {
		require.NoError(t, walfile.Remove(path))
	}
	assert.ErrorIs(t, walfile.Remove(file), fs.ErrNotExist)
	_, err = walfile.ReadDir(dir)
	assert.ErrorIs(t, err, fs.ErrNotExist)
}

func TestReadDirListsALinkThatLeadsNowhere(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("links need a privilege")
	}
	dir := t.TempDir()
	require.NoError(t, os.Symlink("unmounted", filepath.Join(dir, "link")))
	entries, err := walfile.ReadDir(dir)
	require.NoError(t, err)
	assert.Equal(t, "[L link]", fmt.Sprint(entries))
}

func TestDirectoryCallsReportAFailedSync(t *testing.T) {
	path, spy := watchedPath(t)
	spy.Fail(syscall.EIO, "syncdir")
	for range 2 { // the second time, there is nothing to change
		assert.ErrorIs(t, walfile.MkdirAll(path, 0o700), syscall.EIO)
	}
	_, err := walfile.ReadDir(path)
	assert.ErrorIs(t, err, syscall.EIO)
	for range 2 {
		assert.ErrorIs(t, walfile.Remove(path), syscall.EIO)
	}
}

func TestReadDirWorksOnAReadOnlyFileSystem(t *testing.T) {
	path, spy := watchedPath(t)
	create(t, path, nil)
	spy.Fail(syscall.EROFS, "syncdir")
	entries, err := walfile.ReadDir(filepath.Dir(path))
	require.NoError(t, err)
	assert.Equal(t, "[- file]", fmt.Sprint(entries))
}

// Each case starts with the directories a/b. Its first step is what a killed call leaves: a change with no sync.
func TestDirectoryCallsAreDurable(t *testing.T) {
	type step func(a string) error
	nothing := func(string) error { return nil }
	mkdir := func(a string) error { return vfs.At(a).Mkdir(a+"/c", 0o700) }
	unlink := func(a string) error { return vfs.Remove(a + "/b") }
	mkdirAll := func(a string) error { return walfile.MkdirAll(a+"/c/d", 0o700) }
	list := func(a string) error {
		_, err := walfile.ReadDir(a)
		return err
	}
	name := func(a string) error {
		f, err := walfile.Create(a+"/old", 4096, nil)
		if err != nil {
			return err
		}
		return errors.Join(f.Close(), vfs.RenameNoReplace(a+"/old", a+"/new"))
	}
	open := func(a string) error {
		f, err := walfile.Open(a+"/new", nil)
		if err != nil {
			return err
		}
		return f.Close()
	}
	remove := func(name string, want error) step {
		return func(a string) error {
			if err := walfile.Remove(a + name); !errors.Is(err, want) {
				return errors.Join(errors.New("the wrong result"), err)
			}
			return nil
		}
	}
	for name, c := range map[string]struct {
		killed, call step
		path         string
		exists       bool
	}{
		"MkdirAll":               {nothing, mkdirAll, "a/c/d", true},
		"MkdirAll again":         {mkdir, mkdirAll, "a/c/d", true},
		"Remove":                 {nothing, remove("/b", nil), "a/b", false},
		"Remove again":           {unlink, remove("/b", fs.ErrNotExist), "a/b", false},
		"Remove below a removal": {unlink, remove("/b/file", fs.ErrNotExist), "a/b", false},
		"ReadDir of a new name":  {mkdir, list, "a/c", true},
		"Open of a new name":     {name, open, "a/new", true},
		"ReadDir of a removal":   {unlink, list, "a/b", false},
	} {
		t.Run(name, func(t *testing.T) {
			test := func(call step) pmemtest.Test {
				return pmemtest.Test{
					Work: func(m *pmemtest.Machine) error {
						a := m.Disk("a")
						err := errors.Join(walfile.MkdirAll(a+"/b", 0o700), c.killed(a), call(a))
						m.Ack(1)
						return err
					},
					Check: func(m *pmemtest.Machine, acked int) error {
						_, err := vfs.Stat(filepath.Join(m.Disk("."), c.path))
						if exists := err == nil; acked > 0 && exists != c.exists {
							return fmt.Errorf("%s exists: %t", c.path, exists)
						}
						return nil
					},
				}
			}
			pmemtest.Run(t, test(c.call))
			_, err := pmemtest.Explore(test(nothing))
			assert.ErrorAs(t, err, new(*pmemtest.Violation), "the check must need the call")
		})
	}
}

func TestGlobRefusesASimulatedPath(t *testing.T) {
	_, err := pmemtest.Explore(pmemtest.Test{
		Work: func(m *pmemtest.Machine) error {
			_, err := filepath.Glob(filepath.Join(m.Disk("log"), "[0-9]*.wal"))
			return err
		},
		Check: func(*pmemtest.Machine, int) error { return nil },
	})
	assert.ErrorIs(t, err, filepath.ErrBadPattern)
}
