package pmem_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
)

func TestMapFillsTheHolesOfASparseFile(t *testing.T) {
	path := filepath.Join(testenv.MemDir(t), "region")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	require.NoError(t, os.Truncate(path, regionSize/2))
	mustMap(t, path, &pmem.Options{Size: regionSize})
	var stat syscall.Stat_t
	require.NoError(t, syscall.Stat(path, &stat))
	assert.GreaterOrEqual(t, stat.Blocks*512, int64(regionSize))
}
