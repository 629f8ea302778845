//go:build !libpmem

package libpmem_test

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pmemkit/pmem/libpmem"
)

func TestWithoutTheTag(t *testing.T) {
	assert.False(t, libpmem.Available)
	path := filepath.Join(t.TempDir(), "data")
	_, _, mapErr := libpmem.MapFile(path, 4096, libpmem.FileCreate, 0o600)
	assert.ErrorContains(t, mapErr, path)
	assert.NoFileExists(t, path)

	b := make([]byte, 8)
	for _, err := range []error{mapErr, libpmem.Unmap(b), libpmem.Msync(b), libpmem.DeepPersist(b), libpmem.CheckVersion(1, 0)} {
		assert.ErrorIs(t, err, errors.ErrUnsupported)
		assert.ErrorContains(t, err, "-tags libpmem")
	}
	assert.False(t, libpmem.IsPmem(b))
	assert.Panics(t, func() { libpmem.MemcpyPersist(b, b) })
	assert.Panics(t, func() { libpmem.GatherPersist(b, nil) })
	assert.Panics(t, libpmem.Drain)
}
