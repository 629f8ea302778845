package walfile_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/walfile"
)

func needDirect(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has direct I/O")
	}
	if !takesDirect(t) {
		testenv.SkipOutsideCI(t, errors.New("the temporary directory has no direct I/O"))
	}
}

func TestSecondWriter(t *testing.T) {
	needDirect(t)
	direct := map[walfile.Method]bool{
		walfile.OpenDirect: true, walfile.FsyncDirect: true, walfile.Fdatasync: false, walfile.Msync: false,
	}
	for first := range direct {
		for second := range direct {
			t.Run(fmt.Sprint(first, " then ", second), func(t *testing.T) {
				path := filepath.Join(t.TempDir(), "wal")
				f, err := walfile.Create(path, 8192, &walfile.Options{Method: first})
				require.NoError(t, err)
				open := func(readOnly bool) error {
					other, err := walfile.Open(path, &walfile.Options{Method: second, ReadOnly: readOnly})
					if err != nil {
						return err
					}
					return other.Close()
				}
				require.NoError(t, open(true), "a reader")
				for range 2 { // a refusal leaves the first writer's lock in place
					if err := open(false); direct[first] || direct[second] {
						require.ErrorIs(t, err, walfile.ErrLocked)
						require.ErrorContains(t, err, path)
					} else {
						require.NoError(t, err)
					}
				}
				require.NoError(t, f.Close())
				require.NoError(t, open(false), "after Close")
			})
		}
	}
}

func TestCreateLeavesTheFileToAWriterThatGotIn(t *testing.T) {
	needDirect(t)
	path, spy := watchedPath(t)
	options := &walfile.Options{Method: walfile.OpenDirect}
	var other *walfile.File
	opening := false // which syncs the directory too
	spy.Before(func(c spyfs.Call) (err error) {
		if c.Op == "syncdir" && !opening {
			opening = true
			other, err = walfile.Open(path, options)
		}
		return err
	})
	_, err := walfile.Create(path, size, options)
	require.ErrorIs(t, err, walfile.ErrLocked)
	require.NoError(t, other.Close())
	require.FileExists(t, path)
}

func TestRefusedLock(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux takes the lock")
	}
	path, spy := watchedPath(t)
	spy.Fail(syscall.EIO, "trylock")
	_ = requireCreateFails(t, path, size, nil, syscall.EIO)
	spy.Fail(syscall.ENOLCK, "trylock")
	create(t, path, nil)
}
