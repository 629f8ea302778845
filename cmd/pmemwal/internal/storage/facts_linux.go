package storage

import (
	"fmt"
	"os"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem/internal/sys/cacheline"
	"github.com/pmemkit/pmem/internal/sys/dax"
)

func systemFacts(file *os.File) Facts {
	var stat unix.Statx_t
	if unix.Statx(int(file.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_DIOALIGN|unix.STATX_MNT_ID, &stat) != nil {
		stat = unix.Statx_t{}
	}
	mountID := noMountID
	if stat.Mask&unix.STATX_MNT_ID != 0 {
		mountID = int(stat.Mnt_id)
	}
	// Without /proc there is neither a path nor a table of mounts, and so no mount is found.
	path, _ := os.Readlink(fmt.Sprintf("/proc/self/fd/%d", file.Fd()))
	mounts, _ := mountinfo.GetMounts(nil)
	facts := sysfs("/sys").describe(findMount(mounts, mountID, path))

	if stat.Mask&unix.STATX_DIOALIGN != 0 {
		facts.DirectAlign = known(int(max(stat.Dio_mem_align, stat.Dio_offset_align)))
	}
	if stat.Attributes_mask&unix.STATX_ATTR_DAX != 0 {
		facts.DAX = known(stat.Attributes&unix.STATX_ATTR_DAX != 0)
	}
	if facts.MapSync = takesMapSync(file); facts.MapSync != nil && *facts.MapSync {
		facts.DAX = known(true)
	}
	return facts
}

func takesMapSync(file *os.File) *bool {
	if !cacheline.Supported() {
		return nil // dax.Map would not ask
	}
	data, isPmem, err := dax.Map(file, 1, true)
	if err != nil || dax.Unmap(data) != nil {
		return nil
	}
	return &isPmem
}

func known[T bool | int](fact T) *T { return &fact }
