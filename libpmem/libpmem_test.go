//go:build libpmem

package libpmem_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem/libpmem"
)

// What libpmem shares with fallback is tested in internal/testkit/backendtest.

func mapNew(t *testing.T) []byte {
	data, _, err := libpmem.MapFile(t.TempDir(), 4096, libpmem.FileCreate|libpmem.FileTmpfile, 0o600)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, libpmem.Unmap(data)) })
	return data
}

func TestCopiesWithFlags(t *testing.T) {
	data := mapNew(t)
	src := bytes.Repeat([]byte("abcdefg"), 100)
	for _, flags := range []libpmem.MemFlags{
		0, libpmem.MemNodrain, libpmem.MemNontemporal, libpmem.MemTemporal, libpmem.MemWC, libpmem.MemWB, libpmem.MemNoflush,
	} {
		want := bytes.Repeat([]byte{'-'}, len(data))
		copy(want[3:], src)
		copy(want[10:], want[:900])
		libpmem.Memset(data, '-', flags)
		libpmem.Memcpy(data[3:], src, flags)
		libpmem.Memmove(data[10:], data[:900], flags)
		libpmem.Drain()
		assert.Equal(t, want, data, "flags %#x", flags)
	}
	assert.Panics(t, func() { libpmem.Memcpy(data[:1], src, 0) })
	assert.Panics(t, func() { libpmem.Memmove(data[:1], src, 0) })
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		var buf [100]byte
		libpmem.Memset(buf[:], 1, 0)
		libpmem.Memcpy(data, buf[:], 0)
		libpmem.Memmove(data, buf[:], 0)
		libpmem.DeepFlush(buf[:])
	}))
}

func TestDeepCalls(t *testing.T) {
	data := mapNew(t)
	libpmem.DeepFlush(data[1:100])
	assert.NoError(t, libpmem.DeepDrain(data[1:100]))
	assert.NoError(t, libpmem.DeepPersist(data[1:100]))
	assert.NoError(t, libpmem.DeepPersist(nil))
}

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

func TestSyncOfUnmappedMemoryFails(t *testing.T) {
	// The range is far larger than anything that could be mapped into the gap.
	gone, err := unix.Mmap(-1, 0, 1<<30, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	require.NoError(t, err)
	require.NoError(t, unix.Munmap(gone))
	assert.ErrorIs(t, libpmem.Msync(gone), syscall.ENOMEM)
	assert.ErrorIs(t, libpmem.DeepDrain(gone), syscall.ENOMEM)
}

func TestPlatformQuestions(t *testing.T) {
	assert.False(t, libpmem.HasHWDrain())
	_, err := libpmem.HasAutoFlush()
	assert.NoError(t, err)
}

func TestCheckVersion(t *testing.T) {
	assert.NoError(t, libpmem.CheckVersion(libpmem.MajorVersion, libpmem.MinorVersion))
	assert.ErrorContains(t, libpmem.CheckVersion(libpmem.MajorVersion+1, 0), "major version mismatch")
	assert.ErrorContains(t, libpmem.CheckVersion(libpmem.MajorVersion, 1000), "minor version mismatch")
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
