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
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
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
	poison(t, path, last)
	poison(t, path, first)
	requireDevice(t, path, pmem.Extent{Off: first, Len: page}, pmem.Extent{Off: last, Len: page})
	requireDevice(t, other)
	requireDevice(t, dir)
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

// checkMedium tries a region and a log on the guest's fsdax, or a region and a buffer on its devdax.
func checkMedium(t *testing.T, want pmem.Medium, cause string) {
	path, opts := setting(t, "PMEM_DEVICE"), logOptions(walfile.Auto)
	root := os.Getenv("PMEM_DIR")
	if root == "" {
		root, opts.BufferPath, opts.BufferSize = setting(t, "DISK_DIR"), path, bufferSize
	} else {
		path = filepath.Join(newDir(t, root), "region")
	}
	r, err := pmem.Map(path, &pmem.Options{Size: bufferSize})
	require.NoError(t, err)
	require.Equal(t, want, r.Medium())
	_, err = r.WriteAt(make([]byte, bufferSize), 0)
	require.NoError(t, err)
	require.NoError(t, r.Close())
	device, err := pmem.Inspect(path)
	require.NoError(t, err)
	require.Equal(t, want, device.Medium)

	dir := newDir(t, root)
	l, err := wal.Open(dir, opts)
	require.NoError(t, err)
	require.Equal(t, want == pmem.MediumPmem, l.Stats().PowerSafe)
	require.NoError(t, l.Close())

	r, mapErr := pmem.Map(path, &pmem.Options{RequirePmem: true})
	opts.RequirePmem = true
	l, openErr := wal.Open(dir, opts)
	if want == pmem.MediumPmem {
		require.NoError(t, mapErr)
		require.NoError(t, openErr)
		require.NoError(t, r.Close())
		require.NoError(t, l.Close())
		return
	}
	for _, err := range []error{mapErr, openErr} {
		require.ErrorIs(t, err, pmem.ErrNotPmem)
		require.ErrorContains(t, err, cause)
	}
}

func TestVolatileRegion(t *testing.T) {
	require.Equal(t, "nd_pmem", attribute(t, ndDevices+"region0/devtype"))
	overlay(t, ndDevices+"region0/devtype", "nd_volatile\n")
	checkMedium(t, pmem.MediumForced, "volatile")
}

// withNoFlush reports whether this process has PMEM_NO_FLUSH=1. If not, it runs the test in one that has.
func withNoFlush(t *testing.T) bool {
	if os.Getenv("PMEM_NO_FLUSH") == "1" {
		return true
	}
	cmd := testenv.Command(t, t.Name(), "PMEM_NO_FLUSH=1")
	cmd.Args = append(cmd.Args, "-test.v")
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "--- PASS: "+t.Name())
	return false
}

func TestNoFlush(t *testing.T) {
	if withNoFlush(t) {
		checkMedium(t, map[string]pmem.Medium{"go": pmem.MediumPmem, "libpmem": pmem.MediumForced}[pmem.Backend], "PMEM_NO_FLUSH")
	}
}

func TestNoFlushWithEADR(t *testing.T) {
	if withNoFlush(t) {
		checkMedium(t, pmem.MediumPmem, "")
	}
}
