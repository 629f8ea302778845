package vfs_test

import (
	"context"
	"errors"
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

func newFile(t *testing.T) (*vfs.File, *spyfs.FS) {
	dir := t.TempDir()
	spy := spyfs.Mount(t, dir)
	f, err := vfs.Open(filepath.Join(dir, "new"), os.O_RDWR|os.O_CREATE, 0o600)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, f.Close()) })
	spy.Take()
	return f, spy
}

func TestReserve(t *testing.T) {
	const size = 2*vfs.MaxFolio + 17
	zeroing := []string{"fallocate", "write", "write", "drop", "write", "drop", "drop"}
	for name, c := range map[string]struct {
		zero    bool
		failure error
		want    []string
	}{
		"allocate":          {want: []string{"fallocate"}},
		"zero":              {zero: true, want: zeroing},
		"fallocate refused": {failure: errors.ErrUnsupported, want: zeroing},
	} {
		t.Run(name, func(t *testing.T) {
			f, spy := newFile(t)
			if errors.Is(f.Allocate(0, 1), errors.ErrUnsupported) {
				c.want = zeroing
			}
			spy.Take()
			spy.Fail(c.failure, "fallocate")
			require.NoError(t, f.Reserve(t.Context(), size, c.zero))
			assert.Equal(t, c.want, spy.TakeOps("fallocate", "write", "drop", "fsync", "fdatasync", "read"))
			got, err := os.ReadFile(f.Name())
			require.NoError(t, err)
			assert.Equal(t, make([]byte, size), got)
		})
	}
}

func TestFullDiskFailsBeforeAnyWrite(t *testing.T) {
	f, spy := newFile(t)
	spy.Fail(syscall.ENOSPC, "fallocate")
	assert.ErrorIs(t, f.Reserve(t.Context(), vfs.MaxFolio, true), syscall.ENOSPC)
	assert.Empty(t, spy.Take("write"))
}

func TestCancelStopsBetweenPieces(t *testing.T) {
	f, spy := newFile(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	spy.Before(func(c spyfs.Call) error {
		if c.Op == "write" {
			cancel()
		}
		return nil
	})
	assert.ErrorIs(t, f.Reserve(ctx, 4*vfs.MaxFolio, true), context.Canceled)
	assert.Len(t, spy.Take("write"), 1)
}

func TestBadSize(t *testing.T) {
	f, _ := newFile(t)
	for _, size := range []int64{0, -1} {
		assert.ErrorIs(t, f.Reserve(t.Context(), size, true), fs.ErrInvalid)
	}
}

func TestExtendKeepsWhatIsThere(t *testing.T) {
	const size = vfs.MaxFolio + 9
	for _, failure := range []error{nil, errors.ErrUnsupported} {
		f, spy := newFile(t)
		_, err := f.WriteAt([]byte("kept"), 0)
		require.NoError(t, err)
		spy.Fail(failure, "fallocate")
		require.NoError(t, f.Extend(4, 2))
		require.NoError(t, f.Extend(4, size))
		got, err := os.ReadFile(f.Name())
		require.NoError(t, err)
		assert.Equal(t, append([]byte("kept"), make([]byte, size-4)...), got)
	}
}
