package raw_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/fallback"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/libpmem"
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

func TestEmptySliceIsNotPmemEvenWhenForced(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	b := make([]byte, 1)
	for _, isPmem := range []func([]byte) bool{raw.IsPmem, fallback.IsPmem} {
		assert.True(t, isPmem(b))
		assert.False(t, isPmem(b[:0]))
		assert.False(t, isPmem(nil))
	}
}

func TestDocsGiveEachNameOfTheBackend(t *testing.T) {
	want := []string{"fallback", "go"}
	if libpmem.Available {
		want = []string{"libpmem", "libpmem"}
	}
	require.Equal(t, want, []string{raw.Backend, pmem.Backend})
	page, err := os.ReadFile("../docs/bindings.md")
	if os.IsNotExist(err) {
		t.Skip("the test binary is away from its source")
	}
	require.NoError(t, err)
	for _, name := range want {
		assert.Contains(t, string(page), fmt.Sprintf("`%q`", name))
	}
}
