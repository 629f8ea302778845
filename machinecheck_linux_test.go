//go:build amd64

package pmem_test

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
)

// This is the exception to promise 6 in docs/durability.md.
func TestActionOptionalMachineCheckIsACrash(t *testing.T) {
	const pathVar, busMceerrAO = "PMEMKIT_TEST_REGION", 5
	if path := os.Getenv(pathVar); path != "" {
		r := mustMap(t, path, &pmem.Options{Size: 4096})
		_, err := r.WriteAt([]byte("kept"), 0)
		require.NoError(t, err)
		// A thread may send itself a signal with one of the kernel's codes.
		runtime.LockOSThread()
		info := unix.Siginfo{Signo: int32(unix.SIGBUS), Code: busMceerrAO}
		_, _, errno := unix.Syscall6(unix.SYS_RT_TGSIGQUEUEINFO,
			uintptr(unix.Getpid()), uintptr(unix.Gettid()), uintptr(unix.SIGBUS), uintptr(unsafe.Pointer(&info)), 0, 0)
		require.Zero(t, errno)
		return
	}
	path := filepath.Join(testenv.MemDir(t), "region")
	output, err := testenv.Command(t, t.Name(), pathVar+"="+path).CombinedOutput()
	require.Error(t, err)
	assert.Regexp(t, `SIGBUS(?s:.*)code=(0x)?5\b`, string(output))
	assert.Equal(t, "kept", string(mustMap(t, path, nil).Bytes()[:4]))
}
