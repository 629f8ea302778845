//go:build inguest && linux

package inside

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// TestUnsafeShutdown gives the guest's DIMM the count that QEMU's lacks, and raises it.
func TestUnsafeShutdown(t *testing.T) {
	const nfit = ndDevices + "nmem0/nfit"
	root, standIn := setting(t, "PMEM_DIR"), newDir(t, "/tmp")
	set := func(name, value string) {
		require.NoError(t, os.WriteFile(filepath.Join(standIn, name), []byte(value+"\n"), 0o600))
	}
	set("id", attribute(t, nfit+"/id"))
	set("dirty_shutdown", "3")
	require.NoError(t, unix.Mount(standIn, nfit, "", unix.MS_BIND, ""))
	t.Cleanup(func() { require.NoError(t, unix.Unmount(nfit, 0)) })

	closed, crashed := writeLog(t, root, false), writeLog(t, root, true)
	set("dirty_shutdown", "4")
	device, err := pmem.Inspect(root)
	require.NoError(t, err)
	require.EqualValues(t, 4, device.UnsafeShutdowns)

	opts := logOptions(walfile.Auto)
	require.NoError(t, readAll(t, closed, opts))
	err = readAll(t, crashed, opts)
	require.ErrorIs(t, err, wal.ErrCorrupt)
	require.ErrorContains(t, err, "rose from 3 to 4")
	_, err = wal.Salvage(t.Context(), crashed, opts, nil)
	require.NoError(t, err)
	require.NoError(t, readAll(t, crashed, opts))
}
