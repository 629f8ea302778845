//go:build libpmem

package libpmem_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/libpmem"
)

// What libpmem shares with fallback is tested in internal/testkit/backendtest.

func TestErrorCarriesErrnoAndMessage(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	path := filepath.Join(t.TempDir(), "missing")
	_, _, err := libpmem.MapFile(path, 0, 0, 0)
	var got *libpmem.Error
	require.ErrorAs(t, err, &got)
	assert.Equal(t, &libpmem.Error{Op: "pmem_map_file", Path: path, Errno: syscall.ENOENT, Message: libpmem.ErrorMsg()}, got)
	assert.Contains(t, got.Message, path)
}

func TestTagWithoutCgoSaysWhy(t *testing.T) {
	if _, err := os.Stat("needs_cgo.go"); err != nil {
		t.Skip("the test binary is away from its source")
	}
	cmd := exec.CommandContext(t.Context(), "go", "build", "-tags", "libpmem", ".")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	out, err := cmd.CombinedOutput()
	assert.Error(t, err)
	assert.Contains(t, string(out), "-tags libpmem needs cgo")
}
