package nvdimm

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/sys/dax"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// Directories below /sys/devices, as the kernel's drivers lay them out.
const (
	nfit    = "LNXSYSTM:00/LNXSYBUS:00/ACPI0012:00/ndbus0/"
	papr    = "platform/ibm,persistent-memory:ibm,pmemory@44100001/ndbus1/"
	cxl     = "platform/ACPI0017:00/root0/nvdimm-bridge0/ndbus2/"
	virtio  = "pci0000:00/0000:00:04.0/virtio1/ndbus3/"
	legacy  = "platform/e820_pmem/ndbus4/"
	cxlRAM  = "platform/ACPI0017:00/root0/decoder0.0/region9/dax_region9/dax9.0"
	hmem    = "platform/hmem.0/dax10.0"
	ssd     = "pci0000:00/0000:00:05.0/nvme/nvme0/nvme0n1"
	stacked = "virtual/block/"

	fsdax     = nfit + "region0/pfn0.1/block/pmem0"
	partition = fsdax + "/pmem0p1"
	devdax    = nfit + "region0/dax0.2/dax0.1"
	oldDevdax = nfit + "region0/dax0.3/dax/dax0.2"
	sector    = nfit + "region0/btt0.1/block/pmem0.3s"
	farFsdax  = nfit + "region1/namespace1.0/block/pmem1"
	ramFsdax  = nfit + "region2/pfn2.1/block/pmem2"
	ramDevdax = nfit + "region2/dax2.1/dax2.0"
	paprFsdax = papr + "region3/pfn3.1/block/pmem3"
	cxlDevdax = cxl + "region4/dax4.1/dax4.0"
	virtioFS  = virtio + "region5/namespace5.0/block/pmem5"
	virtioDAX = virtio + "region5/dax5.1/dax5.0"
	e820      = legacy + "region6/namespace6.0/block/pmem6"
)

// tree has the lines of each file in sysfs. A value of "-> path" is a link, and "-" leaves the file out.
type tree map[string]string

var machine = tree{
	nfit + "nmem0/nfit/id": "8089-a2-1837-00000bb3", nfit + "nmem0/nfit/dirty_shutdown": "2",
	nfit + "nmem1/nfit/id": "8089-a2-1837-00000aa1", nfit + "nmem1/nfit/dirty_shutdown": "3",
	nfit + "nmem2/nfit/id": "8089-a2-1837-00000cc7", nfit + "nmem2/nfit/dirty_shutdown": "10",

	nfit + "region0/devtype": "nd_pmem", nfit + "region0/numa_node": "0", nfit + "region0/mappings": "2",
	nfit + "region0/mapping0": "nmem0,268435456,135291469824,0", nfit + "region0/mapping1": "nmem1,268435456,135291469824,1",
	nfit + "region0/set_cookie": "0x2d3c7f48f4e22ccc", nfit + "region0/resource": "0x240000000", nfit + "region0/badblocks": "",
	fsdax + "/badblocks": "", partition + "/partition": "1", partition + "/start": "2048", sector + "/size": "8192",
	nfit + "region0/dax0.2/resource": "0x240200000", devdax + "/subsystem": "-> ../bus/dax", devdax + "/size": "2097152",
	nfit + "region0/dax0.3/resource": "0x240600000", oldDevdax + "/subsystem": "-> ../class/dax", oldDevdax + "/size": "2097152",

	nfit + "region1/devtype": "nd_pmem", nfit + "region1/numa_node": "1", nfit + "region1/mappings": "1",
	nfit + "region1/mapping0": "nmem2,0,135291469824,0", farFsdax + "/badblocks": "",

	nfit + "region2/devtype": "nd_volatile", nfit + "region2/numa_node": "0", nfit + "region2/mappings": "0",
	ramFsdax + "/badblocks": "", ramDevdax + "/subsystem": "-> ../bus/dax",

	papr + "nmem3/papr/dirty_shutdown": "7", papr + "region3/devtype": "nd_pmem", papr + "region3/numa_node": "2",
	papr + "region3/mappings": "1", papr + "region3/mapping0": "nmem3,0,17179869184,0",
	papr + "region3/set_cookie": "0x8f1e6b0c55a1", paprFsdax + "/badblocks": "",

	cxl + "nmem4/cxl/id": "4660", cxl + "nmem4/cxl/dirty_shutdown": "0", cxl + "region4/devtype": "nd_pmem",
	cxl + "region4/numa_node": "1", cxl + "region4/mappings": "1", cxl + "region4/mapping0": "nmem4,0,268435456,0",
	cxlDevdax + "/subsystem": "-> ../bus/dax",

	virtio + "region5/devtype": "nd_pmem", virtio + "region5/numa_node": "-1", virtio + "region5/mappings": "0",
	virtioFS + "/badblocks": "", virtioDAX + "/subsystem": "-> ../bus/dax",
	legacy + "region6/devtype": "nd_pmem", legacy + "region6/numa_node": "0", legacy + "region6/mappings": "0", e820 + "/badblocks": "",

	cxlRAM + "/subsystem": "-> ../bus/dax", cxlRAM + "/numa_node": "1",
	hmem + "/subsystem": "-> ../bus/dax", hmem + "/numa_node": "3",
	ssd + "/badblocks": "0 8",

	stacked + "dm-0/slaves/pmem0p1": "-> " + partition, stacked + "dm-0/slaves/pmem1": "-> " + farFsdax,
	stacked + "dm-1/slaves/pmem0p1": "-> " + partition, stacked + "dm-1/slaves/pmem0.3s": "-> " + sector,
	stacked + "dm-2/slaves/pmem1": "-> " + farFsdax, stacked + "dm-2/slaves/nvme0n1": "-> " + ssd,
	stacked + "dm-3/slaves/dm-0": "-> " + stacked + "dm-0", stacked + "dm-3/slaves/pmem2": "-> " + ramFsdax,
	"../bus/dax/uevent": "", "../class/dax/uevent": "",
}

// layOut writes machine with some changes, and returns a function that finds a device in it.
func layOut(t *testing.T, changes tree) func(device string) dax.Node {
	root := filepath.Join(t.TempDir(), "devices")
	for name, value := range machine {
		if changed, ok := changes[name]; ok {
			value = changed
		}
		path := filepath.Join(root, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		if target, isLink := strings.CutPrefix(value, "-> "); isLink {
			require.NoError(t, os.Symlink(filepath.Join(root, target), path))
		} else if value != "-" {
			require.NoError(t, os.WriteFile(path, []byte(strings.TrimPrefix(value+"\n", "\n")), 0o600))
		}
	}
	return func(device string) dax.Node {
		node := dax.NodeAt(filepath.Join(root, device))
		require.NotEmpty(t, node, device)
		return node
	}
}

const interleaved = "8089-a2-1837-00000aa1,8089-a2-1837-00000bb3"

func TestHealthAndVolatility(t *testing.T) {
	find := layOut(t, nil)
	for device, want := range map[string]struct {
		health   Health
		volatile bool
	}{
		fsdax:     {Health{interleaved, 5, 0}, false},
		partition: {Health{interleaved, 5, 0}, false},
		sector:    {Health{interleaved, 5, 0}, false},
		devdax:    {Health{interleaved, 5, 0}, false},
		oldDevdax: {Health{interleaved, 5, 0}, false},
		farFsdax:  {Health{"8089-a2-1837-00000cc7", 10, 1}, false},
		paprFsdax: {Health{"0x8f1e6b0c55a1", 7, 2}, false},
		cxlDevdax: {Health{"4660", 0, 1}, false},
		e820:      {Health{"", -1, 0}, false},
		ssd:       {Unknown, false},
		virtioFS:  {Unknown, false},
		virtioDAX: {Unknown, true},
		ramFsdax:  {Health{"", -1, 0}, true},
		ramDevdax: {Health{"", -1, 0}, true},
		cxlRAM:    {Health{"", -1, 1}, true},
		hmem:      {Health{"", -1, 3}, true},

		stacked + "dm-0": {Health{interleaved + ",8089-a2-1837-00000cc7", 15, -1}, false},
		stacked + "dm-1": {Health{interleaved, 5, 0}, false},
		stacked + "dm-2": {Unknown, false},
		stacked + "dm-3": {Unknown, true},
	} {
		assert.Equal(t, want.health, healthOf(find(device)), device)
		assert.Equal(t, want.volatile, find(device).Volatile(), device)
	}
	assert.Equal(t, Unknown, healthOf(""))
	assert.False(t, dax.Node("").Volatile())
}

func TestOneSilentDIMMMakesTheCountUnknown(t *testing.T) {
	for _, count := range []string{"-", "-1", "18446744073709551615"} {
		find := layOut(t, tree{nfit + "nmem1/nfit/dirty_shutdown": count})
		assert.Equal(t, Health{interleaved, -1, 0}, healthOf(find(fsdax)), count)
	}
}

func spans(bounds ...int64) (list []vfs.Span) {
	for i := 0; i < len(bounds); i += 2 {
		list = append(list, vfs.Span{Start: bounds[i], End: bounds[i+1]})
	}
	return list
}

func TestBadBlocksOfAFile(t *testing.T) {
	const page, mib = 4096, 1 << 20
	// The file's first page lies after its second, and its third is a hole.
	extents := func() ([]extent, error) {
		return []extent{{0, 2 * mib, page}, {page, mib, page}, {3 * page, 4 * mib, 2 * page}}, nil
	}
	const size = 4*page + 100
	for _, c := range []struct {
		name, device, list string
		want               []vfs.Span
	}{
		{"one sector", fsdax, "2049 1", spans(page+512, page+1024)},
		{"beside the extents", fsdax, "2047 1\n2056 8", nil},
		{"wider than an extent", fsdax, "2000 100", spans(page, 2*page)},
		{"neighbours in the file", fsdax, "2048 1\n4103 1", spans(page-512, page+512)},
		{"past the end", fsdax, "8192 16", spans(3*page, size)},
		{"in a partition", partition, "2048 8\n4097 1", spans(page+512, page+1024)},
	} {
		got, err := badInFile(layOut(t, tree{fsdax + "/badblocks": c.list})(c.device), size, extents)
		require.NoError(t, err, c.name)
		assert.Equal(t, c.want, got, c.name)
	}

	unasked := errors.New("the extents were asked for")
	refuse := func() ([]extent, error) { return nil, unasked }
	find := layOut(t, tree{fsdax + "/badblocks": "8 8", paprFsdax + "/badblocks": "eight"})
	for device, want := range map[string]error{
		farFsdax: nil, sector: nil, ssd: nil, stacked + "dm-2": nil, fsdax: unasked, stacked + "dm-0": errors.ErrUnsupported,
	} {
		got, err := badInFile(find(device), size, refuse)
		assert.ErrorIs(t, err, want, device)
		assert.Empty(t, got, device)
	}
	_, err := badInFile(find(paprFsdax), size, extents)
	assert.ErrorContains(t, err, "pmem3/badblocks")
}

func TestBadBlocksOfADevice(t *testing.T) {
	const list = "8 8\n4095 2\n8191 4\n12296 8"
	find := layOut(t, tree{nfit + "region0/badblocks": list})
	for device, want := range map[string][]vfs.Span{
		devdax: spans(0, 512, 2<<20-512, 2<<20), oldDevdax: spans(4096, 8192), cxlDevdax: nil, hmem: nil,
	} {
		got, err := badInDevice(find(device))
		require.NoError(t, err, device)
		assert.Equal(t, want, got, device)
	}

	_, err := badInDevice(layOut(t, tree{nfit + "region0/resource": "-"})(devdax))
	assert.NoError(t, err, "without bad blocks, anyone may ask")
	_, err = badInDevice(layOut(t, tree{nfit + "region0/resource": "-", nfit + "region0/badblocks": list})(devdax))
	assert.ErrorIs(t, err, fs.ErrPermission)
}

func TestBadBlocksOfDisks(t *testing.T) {
	find := layOut(t, tree{fsdax + "/badblocks": "8 8", farFsdax + "/badblocks": "1 1", paprFsdax + "/badblocks": "eight"})
	near, far := DiskSpan{"pmem0", spans(4096, 8192)[0]}, DiskSpan{"pmem1", spans(512, 1024)[0]}
	for device, want := range map[string][]DiskSpan{
		fsdax: {near}, partition: {near}, stacked + "dm-0": {near, far}, stacked + "dm-2": {far}, e820: nil, ssd: nil,
	} {
		got, err := badInDisks(find(device))
		require.NoError(t, err, device)
		assert.Equal(t, want, got, device)
	}
	_, err := badInDisks(find(paprFsdax))
	assert.ErrorContains(t, err, "pmem3/badblocks")
}

func TestALineThatSysfsCutOffIsLeftOut(t *testing.T) {
	node := dax.Node(t.TempDir())
	require.NoError(t, os.WriteFile(node.Path("badblocks"), []byte("1 1\n20"), 0o600))
	got, err := readBadBlocks(node)
	require.NoError(t, err)
	assert.Equal(t, spans(512, 1024), got)
}
