package dax

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
)

// Node is the directory of a device in sysfs, with its links followed. It is empty if there is none.
type Node string

var (
	// CXL has directories named region too, but those of its RAM are on no ndbus.
	regionPath = regexp.MustCompile(`^.*/ndbus\d+/region\d+`)
	virtioPath = regexp.MustCompile(`/virtio\d+/ndbus\d+/`)
)

// NodeAt follows a link in sysfs.
func NodeAt(link string) Node {
	dir, _ := filepath.EvalSymlinks(link)
	return Node(dir)
}

// Path returns the path of one of the node's files.
func (n Node) Path(name string) string { return filepath.Join(string(n), name) }

// Attribute returns "" for one that cannot be read.
func (n Node) Attribute(name string) string {
	if n == "" {
		return ""
	}
	value, _ := readAttribute(n.Path(name))
	return value
}

// Name returns the kernel's name for the device, such as pmem0.
func (n Node) Name() string { return filepath.Base(string(n)) }

// Parent returns the directory above.
func (n Node) Parent() Node { return Node(filepath.Dir(string(n))) }

// Region returns the NVDIMM region that the node is part of, if any.
func (n Node) Region() Node { return Node(regionPath.FindString(string(n))) }

// IsDAX reports whether the node is a DAX device's.
func (n Node) IsDAX() bool {
	return n != "" && NodeAt(n.Path("subsystem")).Name() == "dax"
}

// Disk returns the disk of a partition, and any other node itself.
func (n Node) Disk() Node {
	if n.Attribute("partition") != "" {
		return n.Parent()
	}
	return n
}

// maxStack bounds the layers of devices that are followed.
const maxStack = 16

// Leaves returns the devices at the bottom of any partitions, device mapper and RAID: at least one, unless n is empty.
func (n Node) Leaves() []Node { return n.leaves(maxStack) }

func (n Node) leaves(depth int) []Node {
	if n == "" {
		return nil
	}
	disk := n.Disk()
	lower, _ := os.ReadDir(disk.Path("slaves")) // a plain device may have no such directory
	var leaves []Node
	for _, entry := range lower {
		if depth > 0 {
			leaves = append(leaves, NodeAt(disk.Path("slaves/"+entry.Name())).leaves(depth-1)...)
		}
	}
	if leaves == nil {
		return []Node{disk}
	}
	slices.Sort(leaves)
	return slices.Compact(leaves)
}

// Volatile reports whether the device looks like persistent memory, but loses what is flushed to it.
func (n Node) Volatile() bool {
	if n.IsDAX() && (n.Region() == "" || virtioPath.MatchString(string(n))) {
		// Virtio-pmem is durable only after a request to the host, which only a file's sync makes.
		return true
	}
	return slices.ContainsFunc(n.Leaves(), func(leaf Node) bool { return leaf.Region().Attribute("devtype") == "nd_volatile" })
}

// Volatile is [Node.Volatile] for a DAX device, or for the device that holds a file.
func Volatile(fi fs.FileInfo) bool { return NodeOf(fi).Volatile() }
