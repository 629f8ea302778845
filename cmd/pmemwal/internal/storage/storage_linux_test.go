package storage

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
)

const mountTable = `20 21 0:20 / /proc rw - proc proc rw
21 1 259:2 / / rw,relatime shared:1 master:2 - ext4 /dev/nvme0n1p2 rw,nobarrier
22 21 253:1 / /data rw - xfs /dev/mapper/vg-data rw
23 21 0:40 / /data/my\040-\040logs\134040 rw - overlay overlay rw,upperdir=/a\054b
24 21 0:41 /sub /btrfs rw - btrfs /dev/sda1 rw
25 21 0:42 / /crypt rw - btrfs /dev/mapper/vg-data rw
26 21 259:8 / /adr rw - ext4 /dev/pmem0 rw,dax=always
27 21 259:9 / /eadr rw - xfs /dev/pmem1 rw,dax=always
28 21 259:10 / /virtio-pmem rw - ext4 /dev/pmem2 rw
29 21 254:0 / /vm rw - ext4 /dev/vda rw
30 21 8:32 / /scsi-vm rw - ext4 /dev/sdc rw
31 21 252:0 / /zram rw - ext4 /dev/zram0 rw
32 21 9:0 / /mixed rw - ext4 /dev/md0 rw
33 21 253:2 / /striped rw - ext4 /dev/dm-2 rw
34 21 8:64 / /gone rw - ext4 /dev/sde rw
35 34 0:43 / /gone rw - tmpfs  rw
`

func fakeMounts(t *testing.T) []*mountinfo.Info {
	t.Helper()
	mounts, err := mountinfo.GetMountsFromReader(strings.NewReader(mountTable), nil)
	require.NoError(t, err)
	return mounts
}

// fakeSysfs lays out the devices of mountTable as the kernel does.
func fakeSysfs(t *testing.T) sysfs {
	t.Helper()
	root, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	link := func(path, target string) {
		path = filepath.Join(root, path)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		relative, err := filepath.Rel(filepath.Dir(path), filepath.Join(root, "devices", target))
		require.NoError(t, err)
		require.NoError(t, os.Symlink(relative, path))
	}
	write := func(dir string, attributes ...string) {
		require.NoError(t, os.MkdirAll(filepath.Join(root, "devices", dir), 0o700))
		for _, attribute := range attributes {
			name, value, _ := strings.Cut(attribute, "=")
			path := filepath.Join(root, "devices", dir, name)
			require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
			require.NoError(t, os.WriteFile(path, []byte(value+"\n"), 0o600))
		}
	}
	block := func(number, dir string, attributes ...string) string {
		write(dir, attributes...)
		link("dev/block/"+number, dir)
		link("class/block/"+filepath.Base(dir), dir)
		return dir
	}
	stack := func(upper string, lower ...string) string {
		for _, dir := range lower {
			link("devices/"+upper+"/slaves/"+filepath.Base(dir), dir)
		}
		return upper
	}
	region := func(dir, domain string) string {
		write(dir, "persistence_domain="+domain)
		link("bus/nd/devices/"+filepath.Base(dir), dir)
		return dir
	}
	const back, through, spins, solid = "queue/write_cache=write back", "queue/write_cache=write through", "queue/rotational=1", "queue/rotational=0"

	nvme := block("259:0", "pci0/nvme/nvme0/nvme0n1", back, solid, "queue/fua=1")
	nvmePart := block("259:2", nvme+"/nvme0n1p2", "partition=2")
	sda := block("8:0", "pci0/ata1/block/sda", through, spins, "queue/fua=0", "device/vendor=ATA")
	sda1, sda2 := block("8:1", sda+"/sda1", "partition=1"), block("8:2", sda+"/sda2", "partition=2")
	sdb := block("8:16", "pci0/ata2/block/sdb", back, spins)
	crypt := stack(block("253:0", "virtual/block/dm-0", "dm/name=crypt"), sda1, sda2)
	stack(block("253:1", "virtual/block/dm-1", back, "dm/name=vg-data"), crypt, sdb)
	stack(block("9:0", "virtual/block/md0", spins), nvmePart, sdb)
	adr := block("259:8", region("acpi/ndbus0/region0", "memory_controller")+"/pfn0.1/block/pmem0", solid)
	eadr := block("259:9", region("acpi/ndbus0/region1", "cpu_cache")+"/namespace1.0/block/pmem1", solid)
	stack(block("253:2", "virtual/block/dm-2"), adr, eadr)
	block("259:10", region("pci0/virtio3/ndbus1/region2", "")+"/namespace2.0/block/pmem2")
	block("254:0", "pci0/virtio1/block/vda", spins)
	block("8:32", "pci0/host2/block/sdc", "device/vendor=QEMU    ", "queue/write_cache=odd")
	block("252:0", "virtual/block/zram0")
	return sysfs(root)
}

func TestDevices(t *testing.T) {
	sys, yes, no := fakeSysfs(t), known(true), known(false)
	back, through := WriteBack, WriteThrough
	mapper := &Device{Name: "dm-1", Disks: []string{"sda", "sdb"}, WriteCache: &back, Rotational: yes}
	for path, want := range map[string]*Device{
		"/f":                    {Name: "nvme0n1p2", Disks: []string{"nvme0n1"}, WriteCache: &back, FUA: yes, Rotational: no},
		"/data/f":               mapper,
		"/crypt/f":              mapper,
		"/btrfs/f":              {Name: "sda1", Disks: []string{"sda"}, WriteCache: &through, FUA: no, Rotational: yes},
		"/mixed/f":              {Name: "md0", Disks: []string{"sdb", "nvme0n1"}, Rotational: no},
		"/adr/f":                {Name: "pmem0", Disks: []string{"pmem0"}, Rotational: no, Pmem: true},
		"/striped/f":            {Name: "dm-2", Disks: []string{"pmem0", "pmem1"}, Rotational: no, Pmem: true},
		"/virtio-pmem/f":        {Name: "pmem2", Disks: []string{"pmem2"}, Virtual: true},
		"/vm/f":                 {Name: "vda", Disks: []string{"vda"}, Rotational: yes, Virtual: true},
		"/scsi-vm/f":            {Name: "sdc", Disks: []string{"sdc"}, Virtual: true},
		"/zram/f":               {Name: "zram0", Disks: []string{"zram0"}},
		`/data/my - logs\040/f`: nil,
		"/gone/f":               nil,
	} {
		facts := sys.describe(findMount(fakeMounts(t), noMountID, path))
		assert.Equal(t, want, facts.Device, path)
		assert.Equal(t, path == "/zram/f", facts.InMemory, path)
	}
}

func TestEADR(t *testing.T) {
	sys := fakeSysfs(t)
	eADR := func(path string) *bool { return sys.describe(findMount(fakeMounts(t), noMountID, path)).EADR }
	assert.Equal(t, known(true), eADR("/eadr/f"))
	assert.Equal(t, known(false), eADR("/adr/f"))
	assert.Equal(t, known(false), eADR("/striped/f"))
	assert.Nil(t, eADR("/virtio-pmem/f"))

	assert.Equal(t, known(false), eADR("/f"), "a disk is given the machine's answer")
	for _, name := range []string{"region0", "region2"} {
		require.NoError(t, os.Remove(filepath.Join(string(sys), "bus/nd/devices", name)))
	}
	assert.Equal(t, known(true), eADR("/f"))
}

func TestFindMount(t *testing.T) {
	mounts, sys := fakeMounts(t), sysfs(t.TempDir())
	root := sys.describe(findMount(mounts, noMountID, "/database/f"))
	assert.Equal(t, []string{"ext4", "/"}, []string{*root.FileSystem, *root.MountPoint})
	assert.Equal(t, []string{"rw", "relatime", "nobarrier"}, root.MountOptions)
	escaped := sys.describe(findMount(mounts, 23, ""))
	assert.Equal(t, `/data/my - logs\040`, *escaped.MountPoint)
	assert.Equal(t, []string{"rw", "upperdir=/a,b"}, escaped.MountOptions)

	assert.Equal(t, "tmpfs", findMount(mounts, noMountID, "/gone/f").FSType, "the later mount hides the earlier")
	assert.Equal(t, "ext4", findMount(mounts, 34, "/gone/f").FSType, "the id decides")
	assert.Nil(t, findMount(mounts, 36, "/f"))
	assert.Nil(t, findMount(mounts, noMountID, ""))
}

func TestWithoutProcOrSysfs(t *testing.T) {
	empty := sysfs(t.TempDir())
	assert.Equal(t, Facts{}, empty.describe(findMount(nil, 21, "/f")))
	facts := empty.describe(findMount(fakeMounts(t), 22, ""))
	assert.Equal(t, "xfs", *facts.FileSystem)
	assert.Nil(t, facts.Device)
}

func TestInspect(t *testing.T) {
	path := filepath.Join(testenv.MemDir(t), "file")
	_, err := Inspect(path)
	require.ErrorIs(t, err, fs.ErrNotExist)

	require.NoError(t, os.WriteFile(path, []byte("data"), 0o600))
	facts, err := Inspect(path)
	require.NoError(t, err)
	require.NotNil(t, facts.FileSystem)
	assert.NotEmpty(t, facts.FlushInstruction)
	if strings.HasPrefix(path, "/dev/shm/") {
		assert.Equal(t, "tmpfs", *facts.FileSystem)
		assert.True(t, facts.InMemory)
		assert.Nil(t, facts.Device)
		assert.NotEqual(t, known(true), facts.MapSync)
	}
}
