//go:build inguest && linux

package inside

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/fallback"
	"github.com/pmemkit/pmem/libpmem"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

const (
	page     = 4 << 10
	hugePage = 2 << 20
)

// setting returns a variable of the guest's, having checked that nothing overrides the medium and
// that this is the back end that the host meant.
func setting(t *testing.T, name string) string {
	t.Helper()
	_, forced := os.LookupEnv("PMEM_IS_PMEM_FORCE")
	require.False(t, forced, "PMEM_IS_PMEM_FORCE is set")
	require.Equal(t, pmem.Backend, os.Getenv("WANT_BACKEND"))
	require.Equal(t, pmem.Backend == "libpmem", libpmem.Available)
	value := os.Getenv(name)
	require.NotEmpty(t, value, "%s is not set", name)
	return value
}

// newDir is never removed, so that no later file gets a poisoned block.
func newDir(t *testing.T, root string) string {
	t.Helper()
	dir, err := os.MkdirTemp(root, "")
	require.NoError(t, err)
	return dir
}

func payload(n uint64) []byte {
	return bytes.Repeat(fmt.Appendf(nil, "<%d>", n), int(1+n*37%900))
}

func logOptions(method walfile.Method) *wal.Options {
	return &wal.Options{Method: method, SegmentSize: 64 << 10, Logger: slog.New(slog.DiscardHandler)}
}

func requireAligned(t *testing.T, data []byte) {
	t.Helper()
	require.Zero(t, uintptr(unsafe.Pointer(&data[0]))%hugePage, "the mapping is not aligned to 2 MiB")
}

// checkLibraries maps an existing file or device with fallback, and with libpmem if it is built in.
func checkLibraries(t *testing.T, path string, wantPmem bool) {
	check := func(data []byte, isPmem bool, ask func([]byte) bool) {
		require.Equal(t, wantPmem, isPmem)
		require.Equal(t, wantPmem, ask(data))
		require.Equal(t, wantPmem, ask(data[page+1:2*page]))
		requireAligned(t, data)
	}
	want := payload(20)
	data, isPmem, err := fallback.MapFile(path, 0, 0, 0)
	require.NoError(t, err)
	check(data, isPmem, fallback.IsPmem)
	fallback.MemcpyPersist(data[3:3+len(want)], want)
	require.NoError(t, fallback.Msync(data[3:3+len(want)]))
	require.NoError(t, fallback.Unmap(data))
	if !libpmem.Available {
		return
	}
	data, isPmem, err = libpmem.MapFile(path, 0, 0, 0)
	require.NoError(t, err)
	check(data, isPmem, libpmem.IsPmem)
	require.Equal(t, want, data[3:3+len(want)])
	libpmem.MemsetPersist(data[:page], 7)
	require.NoError(t, libpmem.DeepPersist(data[:page]))
	require.NoError(t, libpmem.Unmap(data))
}
