package store

import (
	"fmt"

	"github.com/pmemkit/pmem/internal/sys/mapping"
	"github.com/pmemkit/pmem/internal/sys/nvdimm"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
)

// OnPmem reports whether a file can have known bad blocks. One that is on persistent memory can, even without DAX.
func OnPmem(medium mapping.Medium, device nvdimm.Health) bool {
	return medium != mapping.File || device.ID != ""
}

// Shutdowns returns the count of a device. Without an identity it could be any device's, and so is unknown.
func Shutdowns(device nvdimm.Health) format.Shutdowns {
	if device.ID == "" || device.UnsafeShutdowns < 0 {
		return format.Shutdowns{}
	}
	return format.Shutdowns{Device: format.DeviceOf(device.ID), Count: uint64(device.UnsafeShutdowns)}
}

// CheckShutdowns returns damage if the device of f has counted an unsafe shutdown since atOpen, which is stored at
// offset in f.
func CheckShutdowns(f *vfs.File, offset int64, atOpen format.Shutdowns) error {
	if !atOpen.Known() {
		return nil
	}
	now := Shutdowns(nvdimm.Inspect(f))
	if !atOpen.RoseTo(now) {
		return nil
	}
	return &format.Damage{Path: f.Name(), Offset: offset, Shutdown: true,
		Reason: fmt.Sprintf("the device's count of unsafe shutdowns rose from %d to %d before the log was closed",
			atOpen.Count, now.Count)}
}

// BadPages is the parts of a file that have known bad blocks, in whole pages, as the kernel refuses no less.
type BadPages []vfs.Span

// FindBadPages returns those of f. Where the list cannot be read, none is known.
func FindBadPages(f *vfs.File) (pages BadPages) {
	blocks, _ := nvdimm.BadBlocks(f)
	for _, b := range blocks {
		pages = append(pages, vfs.Span{Start: b.Start &^ (vfs.ReadPage - 1),
			End: (b.End + vfs.ReadPage - 1) &^ (vfs.ReadPage - 1)})
	}
	return pages
}

// Touch reports whether any of the bytes from one offset up to another is on a bad page.
func (pages BadPages) Touch(from, to int64) bool {
	for _, p := range pages {
		if max(p.Start, from) < min(p.End, to) {
			return true
		}
	}
	return false
}

// Clear writes zeros over the bad pages of a range that holds nothing yet, and reports whether the
// range is then free of them. The driver has the device mend a block that a system call overwrites
// whole, where a store into a mapping would fault.
func Clear(f *vfs.File, from, to int64) bool {
	pages := FindBadPages(f)
	if !pages.Touch(from, to) {
		return true
	}
	zeros := make([]byte, vfs.ReadPage)
	for _, p := range pages {
		for at, end := max(p.Start, from), min(p.End, to); at < end; at += vfs.ReadPage {
			if _, err := f.WriteAt(zeros[:min(vfs.ReadPage, end-at)], at); err != nil {
				return false
			}
		}
	}
	return !FindBadPages(f).Touch(from, to)
}
