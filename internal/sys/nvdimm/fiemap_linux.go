package nvdimm

import (
	"math"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	fiemapIoctl = 0xc020660b // FS_IOC_FIEMAP
	// unplaced marks an extent with no plain address: FIEMAP_EXTENT_UNKNOWN and FIEMAP_EXTENT_ENCODED.
	unplaced = 0x2 | 0x8
)

// fiemap is the kernel's struct fiemap, with room for some extents.
type fiemap struct {
	start, length      uint64
	_, mapped, room, _ uint32
	extents            [64]struct {
		logical, physical, length int64
		_                         [2]uint64
		flags                     uint32
		_                         [3]uint32
	}
}

// fileExtents says where a file's blocks are, including those that are only reserved.
func fileExtents(f *os.File) (extents []extent, err error) {
	for next := int64(0); ; {
		query := fiemap{start: uint64(next), length: math.MaxUint64}
		query.room = uint32(len(query.extents))
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), fiemapIoctl, uintptr(unsafe.Pointer(&query))); errno != 0 {
			return nil, os.NewSyscallError("FIEMAP", errno)
		}
		for _, e := range query.extents[:query.mapped] {
			if e.flags&unplaced == 0 {
				extents = append(extents, extent{e.logical, e.physical, e.length})
			}
			next = e.logical + e.length
		}
		if query.mapped < query.room {
			return extents, nil
		}
	}
}
