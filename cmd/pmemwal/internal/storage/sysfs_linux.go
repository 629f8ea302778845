package storage

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/pmemkit/pmem/internal/sys/dax"
)

// sysfs is the directory where that file system is mounted.
type sysfs string

var (
	// These match a disk's directory below /sys/devices.
	virtualDisk = regexp.MustCompile(`/(virtio\d+|vbd-\d+|VMBUS:\w+|MSFT1000:\w+)/|/(loop|nbd|rbd|drbd|ublkb|zd)\d+$`)
	ramDisk     = regexp.MustCompile(`^z?ram\d+$`)
	// virtualModel matches the vendor and model of an emulated SCSI, ATA or NVMe disk.
	virtualModel = regexp.MustCompile(`(?i)qemu|vmware|vbox|virtual|msft|google|nvme_card|elastic block store`)
)

// describe returns what m, which may be nil, and its device tell.
func (s sysfs) describe(m *mountinfo.Info) Facts {
	var facts Facts
	var disks []dax.Node
	if m != nil {
		facts = Facts{FileSystem: &m.FSType, MountPoint: &m.Mountpoint, MountOptions: mountOptions(m)}
		if dir := s.findDevice(m); dir != "" {
			disks = dir.Leaves()
			facts.Device = s.describeDevice(dir, disks)
			facts.InMemory = slices.ContainsFunc(disks, isRAM)
		}
	}
	facts.EADR = s.eADR(disks)
	return facts
}

func isRAM(disk dax.Node) bool { return ramDisk.MatchString(disk.Name()) }

func (s sysfs) node(path string) dax.Node { return dax.NodeAt(filepath.Join(string(s), path)) }

func (s sysfs) glob(pattern string) (nodes []dax.Node) {
	paths, _ := filepath.Glob(filepath.Join(string(s), pattern)) // the patterns are well formed
	for _, path := range paths {
		nodes = append(nodes, dax.NodeAt(path))
	}
	return nodes
}

// findDevice returns the directory of a mount's block device, or "".
func (s sysfs) findDevice(m *mountinfo.Info) dax.Node {
	if dir := s.node(fmt.Sprintf("dev/block/%d:%d", m.Major, m.Minor)); dir != "" {
		return dir
	}
	// Btrfs has a number of its own, and only its source names a device.
	if name, ok := strings.CutPrefix(m.Source, "/dev/mapper/"); ok {
		for _, dir := range s.glob("class/block/dm-*") {
			if dir.Attribute("dm/name") == name {
				return dir
			}
		}
	}
	if filepath.Dir(m.Source) == "/dev" && m.Source != "/dev/" {
		return s.node("class/block/" + filepath.Base(m.Source))
	}
	return ""
}

func (s sysfs) describeDevice(dir dax.Node, disks []dax.Node) *Device {
	// A stacked device's queue sums up the caches of those below it.
	queue := dax.Node(dir.Disk().Path("queue"))
	d := &Device{Name: dir.Name(), FUA: allSay([]dax.Node{queue}, "fua", "1", "0"), Pmem: true}
	if mode := strings.ReplaceAll(queue.Attribute("write_cache"), " ", "_"); mode == WriteBack || mode == WriteThrough {
		d.WriteCache = &mode
	}
	d.Rotational = allSay(disks, "queue/rotational", "1", "0")
	for _, disk := range disks {
		model := disk.Attribute("device/vendor") + " " + disk.Attribute("device/model")
		virtual := virtualDisk.MatchString(strings.TrimPrefix(string(disk), string(s))) || virtualModel.MatchString(model)
		d.Disks = append(d.Disks, disk.Name())
		d.Virtual = d.Virtual || virtual
		// Virtio-pmem has a region too, but is a file in the host's page cache.
		d.Pmem = d.Pmem && !virtual && disk.Region() != ""
	}
	return d
}

func (s sysfs) eADR(disks []dax.Node) *bool {
	var regions []dax.Node
	for _, disk := range disks {
		if region := disk.Region(); region != "" {
			regions = append(regions, region)
		}
	}
	if regions == nil {
		regions = s.glob("bus/nd/devices/region*")
	}
	return allSay(regions, "persistence_domain", "cpu_cache", "memory_controller")
}

// allSay is true if the attribute is yes in all of dirs, false if it is no in any, and else unknown.
func allSay(dirs []dax.Node, name, yes, no string) *bool {
	all := len(dirs) > 0
	for _, dir := range dirs {
		value := dir.Attribute(name)
		if value == no {
			return known(false)
		}
		all = all && value == yes
	}
	if !all {
		return nil
	}
	return known(true)
}
