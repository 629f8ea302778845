package storage

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// sysfs is the directory where that file system is mounted.
type sysfs string

// maxStack bounds the layers of devices that are followed.
const maxStack = 16

var (
	// These match a disk's directory below /sys/devices.
	virtualDisk = regexp.MustCompile(`/(virtio\d+|vbd-\d+|VMBUS:\w+|MSFT1000:\w+)/|/(loop|nbd|rbd|drbd|ublkb|zd)\d+$`)
	ramDisk     = regexp.MustCompile(`/z?ram\d+$`)
	pmemRegion  = regexp.MustCompile(`^.*/ndbus\d+/region\d+`)
	// virtualModel matches the vendor and model of an emulated SCSI, ATA or NVMe disk.
	virtualModel = regexp.MustCompile(`(?i)qemu|vmware|vbox|virtual|msft|google|nvme_card|elastic block store`)
)

// describe returns what m, which may be nil, and its device tell.
func (s sysfs) describe(m *mountinfo.Info) Facts {
	var facts Facts
	var disks []string
	if m != nil {
		facts = Facts{FileSystem: &m.FSType, MountPoint: &m.Mountpoint, MountOptions: mountOptions(m)}
		if dir := s.findDevice(m); dir != "" {
			disks = disksUnder(dir, maxStack)
			facts.Device = s.describeDevice(dir, disks)
			facts.InMemory = slices.ContainsFunc(disks, ramDisk.MatchString)
		}
	}
	facts.EADR = s.eADR(disks)
	return facts
}

func (s sysfs) glob(pattern string) []string {
	paths, _ := filepath.Glob(filepath.Join(string(s), pattern)) // the patterns are well formed
	return paths
}

// findDevice returns the directory of a mount's block device, or "".
func (s sysfs) findDevice(m *mountinfo.Info) string {
	if dir := resolve(string(s), "dev/block", fmt.Sprintf("%d:%d", m.Major, m.Minor)); dir != "" {
		return dir
	}
	// Btrfs has a number of its own, and only its source names a device.
	if name, ok := strings.CutPrefix(m.Source, "/dev/mapper/"); ok {
		for _, dir := range s.glob("class/block/dm-*") {
			if attribute(dir, "dm/name") == name {
				return resolve(dir)
			}
		}
	}
	if filepath.Dir(m.Source) == "/dev" && m.Source != "/dev/" {
		return resolve(string(s), "class/block", filepath.Base(m.Source))
	}
	return ""
}

func (s sysfs) describeDevice(dir string, disks []string) *Device {
	// A stacked device's queue sums up the caches of those below it.
	queue := filepath.Join(wholeDisk(dir), "queue")
	d := &Device{Name: filepath.Base(dir), FUA: allSay([]string{queue}, "fua", "1", "0"), Pmem: true}
	if mode := strings.ReplaceAll(attribute(queue, "write_cache"), " ", "_"); mode == WriteBack || mode == WriteThrough {
		d.WriteCache = &mode
	}
	d.Rotational = allSay(disks, "queue/rotational", "1", "0")
	for _, disk := range disks {
		model := attribute(disk, "device/vendor") + " " + attribute(disk, "device/model")
		virtual := virtualDisk.MatchString(strings.TrimPrefix(disk, string(s))) || virtualModel.MatchString(model)
		d.Disks = append(d.Disks, filepath.Base(disk))
		d.Virtual = d.Virtual || virtual
		// Virtio-pmem has a region too, but is a file in the host's page cache.
		d.Pmem = d.Pmem && !virtual && pmemRegion.MatchString(disk)
	}
	return d
}

func (s sysfs) eADR(disks []string) *bool {
	var regions []string
	for _, disk := range disks {
		if region := pmemRegion.FindString(disk); region != "" {
			regions = append(regions, region)
		}
	}
	if regions == nil {
		regions = s.glob("bus/nd/devices/region*")
	}
	return allSay(regions, "persistence_domain", "cpu_cache", "memory_controller")
}

// wholeDisk returns the disk of a partition, and any other device itself.
func wholeDisk(dir string) string {
	if attribute(dir, "partition") != "" {
		return filepath.Dir(dir)
	}
	return dir
}

// disksUnder returns the directories of the disks at the bottom of a device: at least one.
func disksUnder(dir string, depth int) []string {
	dir = wholeDisk(dir)
	entries, _ := os.ReadDir(filepath.Join(dir, "slaves")) // a plain disk may have none
	var disks []string
	for _, entry := range entries {
		if lower := resolve(dir, "slaves", entry.Name()); lower != "" && depth > 0 {
			disks = append(disks, disksUnder(lower, depth-1)...)
		}
	}
	if disks == nil {
		return []string{dir}
	}
	slices.Sort(disks)
	return slices.Compact(disks)
}

// allSay is true if the attribute is yes in all of dirs, false if it is no in any, and else unknown.
func allSay(dirs []string, name, yes, no string) *bool {
	all := len(dirs) > 0
	for _, dir := range dirs {
		value := attribute(dir, name)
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

// attribute returns "" for one that cannot be read.
func attribute(dir, name string) string {
	text, _ := os.ReadFile(filepath.Join(dir, name))
	return strings.TrimSpace(string(text))
}

// resolve follows the links in a path, and returns "" if it leads nowhere.
func resolve(elements ...string) string {
	path, _ := filepath.EvalSymlinks(filepath.Join(elements...))
	return path
}
