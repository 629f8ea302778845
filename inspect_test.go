package pmem_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/internal/testkit/spyfs"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
)

func TestInspectOrdinaryStorage(t *testing.T) {
	dir := testenv.MemDir(t)
	path := filepath.Join(dir, "file")
	want := pmem.Device{Medium: mustMap(t, path, &pmem.Options{Size: 100}).Medium(), UnsafeShutdowns: -1, NUMANode: -1}
	empty := filepath.Join(dir, "empty")
	require.NoError(t, os.WriteFile(empty, nil, 0o600))
	check := func(path string) {
		got, err := pmem.Inspect(path)
		require.NoError(t, err)
		assert.Equal(t, want, got, path)
		left, err := os.ReadDir(dir)
		require.NoError(t, err)
		assert.Len(t, left, 2)
	}
	check(path)
	check(empty)
	check(dir)

	_, err := pmem.Inspect(filepath.Join(dir, "missing"))
	assert.ErrorIs(t, err, fs.ErrNotExist)
	_, err = pmem.Inspect(os.DevNull)
	assert.ErrorContains(t, err, os.DevNull)

	writable := true
	spyfs.Mount(t, dir).Before(func(c spyfs.Call) error {
		if c.Op == "open" && (c.Path == dir || !writable) {
			return syscall.EROFS
		}
		return nil
	})
	check(dir) // with no unnamed files
	writable = false
	_, err = pmem.Inspect(dir)
	assert.ErrorIs(t, err, syscall.EROFS)
	assert.ErrorContains(t, err, "name one instead")
}
