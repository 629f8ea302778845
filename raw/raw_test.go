package raw_test

import (
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/raw"
)

// The calls themselves are tested in internal/testkit/backendtest.

func TestErrorsHaveOneTypeUnderEitherBuild(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	path := filepath.Join(t.TempDir(), "missing")
	_, _, err := raw.MapFile(path, 0, 0, 0)
	var got *raw.Error
	require.ErrorAs(t, err, &got)
	assert.Equal(t, &raw.Error{Op: "pmem_map_file", Path: path, Errno: syscall.ENOENT, Message: raw.ErrorMsg()}, got)
	assert.Contains(t, got.Message, path)

	for op, err := range map[string]error{"pmem_unmap": raw.Unmap(make([]byte, 8)), "pmem_check_version": raw.CheckVersion(0, 0)} {
		require.ErrorAs(t, err, &got)
		assert.Equal(t, op, got.Op)
		assert.Equal(t, syscall.EINVAL, got.Errno)
	}
}
