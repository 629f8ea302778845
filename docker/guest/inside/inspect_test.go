//go:build inguest && linux

package inside

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/internal/sys/nvdimm"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

const ndDevices = "/sys/bus/nd/devices/"

func attribute(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return strings.TrimSpace(string(text))
}

func numericAttribute(t *testing.T, path string) int64 {
	n, err := strconv.ParseInt(attribute(t, path), 0, 64)
	require.NoError(t, err)
	return n
}

// overlay has a file in sysfs say what QEMU cannot make the kernel say, until the test ends.
func overlay(t *testing.T, path, text string) {
	standIn := filepath.Join(newDir(t, "/tmp"), "attribute")
	require.NoError(t, os.WriteFile(standIn, []byte(text), 0o600))
	require.NoError(t, unix.Mount(standIn, path, "", unix.MS_BIND, ""))
	t.Cleanup(func() { require.NoError(t, unix.Unmount(path, 0)) })
}

func requireDevice(t *testing.T, path string, bad ...pmem.Extent) {
	t.Helper()
	got, err := pmem.Inspect(path)
	require.NoError(t, err)
	require.NotEmpty(t, got.ID)
	require.Equal(t, pmem.Device{
		Medium: pmem.MediumPmem, ID: attribute(t, ndDevices+"nmem0/nfit/id"), UnsafeShutdowns: -1, // QEMU has no count
		NUMANode: int(numericAttribute(t, ndDevices+"region0/numa_node")), BadBlocks: bad,
	}, got)
}

func TestInspectFsdax(t *testing.T) {
	dir := newDir(t, setting(t, "PMEM_DIR"))
	requireDevice(t, dir)
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, left)

	// The holes make more extents than one FIEMAP call returns.
	const extents = 150
	path, other := filepath.Join(dir, "sparse"), filepath.Join(dir, "other")
	f, err := os.Create(path)
	require.NoError(t, err)
	for i := range int64(extents) {
		_, err = f.WriteAt(make([]byte, page), 2*i*page)
		require.NoError(t, err)
	}
	require.NoError(t, f.Close())
	writeOnes(t, other)
	requireDevice(t, path)

	const first, last = 2 * page, 2 * (extents - 1) * page
	before := badBytesOfDisk(t, other)
	poison(t, path, last)
	poison(t, path, first)
	requireDevice(t, path, pmem.Extent{Off: first, Len: page}, pmem.Extent{Off: last, Len: page})
	requireDevice(t, other)
	requireDevice(t, dir)
	require.Equal(t, before+2*page, badBytesOfDisk(t, other))
}

func badBytesOfDisk(t *testing.T, path string) (sum int64) {
	f, err := vfs.Open(path, os.O_RDONLY, 0)
	require.NoError(t, err)
	defer f.Close()
	bad, err := nvdimm.BadBlocksOfDisks(f)
	require.NoError(t, err)
	for _, span := range bad {
		require.Equal(t, setting(t, "PMEM_DEVICE"), "/dev/"+span.Disk)
		sum += span.End - span.Start
	}
	return sum
}

func TestInspectDevdax(t *testing.T) {
	device := setting(t, "PMEM_DEVICE")
	requireDevice(t, device)

	// Only firmware can add to a region's list. The device is the end of its region, after the kernel's header.
	header := numericAttribute(t, ndDevices+"region0/size") - numericAttribute(t, "/sys/bus/dax/devices/dax0.0/size")
	require.Positive(t, header)
	overlay(t, ndDevices+"region0/badblocks", fmt.Sprintf("0 8\n%d 8\n", (header+5*page)/512))
	requireDevice(t, device, pmem.Extent{Off: 5 * page, Len: page})
}
