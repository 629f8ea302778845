//go:build inguest && linux

package inside

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/libpmem"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// checkMedium tries a region, a file and a log on the guest's fsdax, or a region and a buffer on its devdax.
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

	required := func(opened io.Closer, err error) {
		t.Helper()
		if want == pmem.MediumPmem {
			require.NoError(t, err)
			require.NoError(t, opened.Close())
		} else {
			require.ErrorIs(t, err, pmem.ErrNotPmem)
			require.ErrorContains(t, err, cause)
		}
	}
	required(pmem.Map(path, &pmem.Options{RequirePmem: true}))
	if opts.BufferPath == "" {
		required(walfile.Open(path, &walfile.Options{RequirePmem: true}))
		required(walfile.Create(path+".new", page, &walfile.Options{RequirePmem: true}))
	}
	opts.RequirePmem = true
	required(wal.Open(dir, opts))
	required(wal.Open(dir, &wal.Options{ReadOnly: true, RequirePmem: true, BufferPath: opts.BufferPath}))
}

// relocate has sysfs show the guest's device at a path below /sys/devices, until the test ends.
// It returns the directory that stands for /sys/devices.
func relocate(t *testing.T, path string) (devices string) {
	var stat unix.Stat_t
	require.NoError(t, unix.Stat(setting(t, "PMEM_DEVICE"), &stat))
	links, number := "/sys/dev/block", fmt.Sprintf("%d:%d", unix.Major(stat.Rdev), unix.Minor(stat.Rdev))
	if stat.Mode&unix.S_IFMT == unix.S_IFCHR {
		links = "/sys/dev/char"
	}
	devices, standIns := newDir(t, "/tmp"), newDir(t, "/tmp")
	node := filepath.Join(devices, path)
	require.NoError(t, os.MkdirAll(node, 0o700))
	attributes, err := filepath.Glob(filepath.Join(links, number, "*"))
	require.NoError(t, err)
	for _, attribute := range attributes {
		target, err := filepath.EvalSymlinks(attribute)
		require.NoError(t, err)
		require.NoError(t, os.Symlink(target, filepath.Join(node, filepath.Base(attribute))))
	}
	require.NoError(t, os.Symlink(node, filepath.Join(standIns, number)))
	// libndctl finds a device through the link of its bus. Without that it finds none, as for real CXL RAM.
	if strings.Contains(path, "ndbus") {
		bus := attribute(t, "/sys/class/nd/ndctl0/dev")
		target, err := filepath.EvalSymlinks("/sys/dev/char/" + bus)
		require.NoError(t, err)
		require.NoError(t, os.Symlink(target, filepath.Join(standIns, bus)))
	}
	require.NoError(t, unix.Mount(standIns, links, "", unix.MS_BIND, ""))
	t.Cleanup(func() { require.NoError(t, unix.Unmount(links, 0)) })
	return devices
}

// TestOtherDrivers puts the guest's device where drivers that QEMU lacks would have it.
func TestOtherDrivers(t *testing.T) {
	const daxDevice, fileSystem = "/dax0.1/dax0.0", "/pfn0.1/block/pmem0"
	both := []string{daxDevice, fileSystem}
	for name, c := range map[string]struct {
		region  string
		devices []string
		want    pmem.Medium
	}{
		"PAPR": {"platform/ibm,persistent-memory:ibm,pmemory@44100001/ndbus0/region0", both, pmem.MediumPmem},
		"CXL":  {"platform/ACPI0017:00/root0/nvdimm-bridge0/ndbus0/region0", both, pmem.MediumPmem},
		// On virtio-pmem the kernel itself refuses MAP_SYNC for a file.
		"virtio":  {"pci0000:00/0000:00:04.0/virtio1/ndbus0/region0", []string{daxDevice}, pmem.MediumForced},
		"CXL RAM": {"platform/ACPI0017:00/root0/decoder0.0/region0", []string{"/dax_region0/dax0.0"}, pmem.MediumForced},
		"HBM":     {"platform/hmem.0", []string{"/dax0.0"}, pmem.MediumForced},
	} {
		for _, device := range c.devices {
			if filepath.Base(device) != filepath.Base(setting(t, "PMEM_DEVICE")) {
				continue
			}
			t.Run(name, func(t *testing.T) {
				devices := relocate(t, c.region+device)
				if strings.Contains(c.region, "ndbus") {
					require.NoError(t, os.WriteFile(filepath.Join(devices, c.region, "devtype"), []byte("nd_pmem\n"), 0o600))
				} else if libpmem.Available {
					_, _, err := libpmem.MapFile(setting(t, "PMEM_DEVICE"), 0, 0, 0)
					require.ErrorIs(t, err, unix.EINVAL)
					require.ErrorContains(t, err, "outside an NVDIMM region")
				}
				checkMedium(t, c.want, "volatile")
			})
		}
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
