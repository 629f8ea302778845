package nvdimm

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/pmemkit/pmem/internal/sys/dax"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// sectorSize is the unit of sysfs, whatever the device's own.
const sectorSize = 512

// An extent says that length bytes at offset logical of a file are at offset physical of what holds it.
type extent struct{ logical, physical, length int64 }

// badInDevice returns the bad parts of a DAX device. The kernel lists them only for its region.
func badInDevice(device dax.Node) ([]vfs.Span, error) {
	region := device.Region()
	bad, err := readBadBlocks(region)
	if len(bad) == 0 {
		return nil, err
	}
	// The region's child has the address at which the device's data starts, past its page tables.
	child := device
	for child.Parent() != region {
		child = child.Parent()
	}
	base, start := number(region.Attribute("resource")), number(child.Attribute("resource"))
	if base < 0 || start < 0 {
		return nil, fmt.Errorf("its region has bad blocks, and only root can see where they are: %w", fs.ErrPermission)
	}
	size := number(device.Attribute("size"))
	return locate(bad, []extent{{physical: start - base, length: size}}, size), nil
}

// badInFile returns the bad parts of a file on a block device. It asks for the extents only if that device has some.
func badInFile(device dax.Node, size int64, extents func() ([]extent, error)) ([]vfs.Span, error) {
	for _, leaf := range device.Leaves() {
		if leaf.Region() == "" {
			continue
		}
		bad, err := readBadBlocks(leaf)
		switch {
		case err != nil:
			return nil, err
		case len(bad) == 0:
			continue
		case leaf != device.Disk():
			return nil, fmt.Errorf("%s lists bad blocks, which cannot be traced through device mapper or RAID: %w",
				leaf.Path("badblocks"), errors.ErrUnsupported)
		}
		list, err := extents()
		if err != nil {
			return nil, err
		}
		partitionStart := max(0, number(device.Attribute("start"))) * sectorSize
		for i := range list {
			list[i].physical += partitionStart
		}
		return locate(bad, list, size), nil
	}
	return nil, nil
}

// readBadBlocks reads a node's list, whose lines are "sector count".
func readBadBlocks(node dax.Node) (bad []vfs.Span, err error) {
	if node == "" {
		return nil, nil
	}
	path := node.Path("badblocks")
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for line := range strings.Lines(string(text)) {
		if !strings.HasSuffix(line, "\n") {
			break // sysfs cuts a long list off at one page
		}
		var sector, count int64
		if _, err := fmt.Sscanf(line, "%d %d\n", &sector, &count); err != nil {
			return nil, fmt.Errorf("%s: line %q: %w", path, line, err)
		}
		bad = append(bad, vfs.Span{Start: sector * sectorSize, End: (sector + count) * sectorSize})
	}
	return bad, err
}

// locate turns physical spans into logical ones below size, in order and with neighbours joined.
func locate(bad []vfs.Span, extents []extent, size int64) []vfs.Span {
	var found, joined []vfs.Span
	for _, e := range extents {
		shift := e.logical - e.physical
		for _, b := range bad {
			if start, end := max(b.Start+shift, e.logical), min(b.End+shift, e.logical+e.length, size); start < end {
				found = append(found, vfs.Span{Start: start, End: end})
			}
		}
	}
	slices.SortFunc(found, func(a, b vfs.Span) int { return cmp.Compare(a.Start, b.Start) })
	for _, span := range found {
		if last := len(joined) - 1; last >= 0 && span.Start <= joined[last].End {
			joined[last].End = max(joined[last].End, span.End)
		} else {
			joined = append(joined, span)
		}
	}
	return joined
}
