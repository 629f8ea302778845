//go:build unix

package dax

import (
	"errors"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem/internal/sys/cacheline"
)

// syncNeedsFile is set where msync stops at the drive's cache, and only
// F_FULLFSYNC on the file goes further.
const syncNeedsFile = runtime.GOOS == "darwin" || runtime.GOOS == "ios"

// mapSync is Linux's MAP_SHARED_VALIDATE|MAP_SYNC. Without VALIDATE, a file
// system that cannot keep the promise ignores the flag.
const mapSync = 0x3 | 0x80000

const (
	hugePage     = 2 << 20
	giganticPage = 1 << 30
)

func (m *mapping) mmap(fd uintptr, size int) error {
	prot := unix.PROT_READ
	if m.writable {
		prot |= unix.PROT_WRITE
	}
	length := m.mappedLength(size)
	align := m.alignment(size)

	var addr unsafe.Pointer
	var err error
	trySync := m.device == nil && runtime.GOOS == "linux" && cacheline.Supported()
	if trySync {
		addr, err = mmapAligned(int(fd), length, align, prot, mapSync)
	}
	m.isPmem = m.device != nil || (trySync && err == nil)
	if !trySync || errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EINVAL) {
		addr, err = mmapAligned(int(fd), length, align, prot, unix.MAP_SHARED)
	}
	if err != nil {
		return err
	}
	m.data = unsafe.Slice((*byte)(addr), size)

	if syncNeedsFile && m.writable {
		dup, err := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return errors.Join(err, m.munmap())
		}
		m.file = os.NewFile(uintptr(dup), m.path)
	}
	return nil
}

// mappedLength rounds size up for a device, which maps only whole units.
func (m *mapping) mappedLength(size int) uintptr {
	if m.device == nil {
		return uintptr(size)
	}
	mask := uintptr(m.device.align - 1)
	return (uintptr(size) + mask) &^ mask
}

// alignment is the largest page that a mapping of this size can use.
func (m *mapping) alignment(size int) uintptr {
	align := uintptr(1)
	switch {
	case size >= giganticPage && unsafe.Sizeof(align) == 8:
		align = giganticPage
	case size >= hugePage:
		align = hugePage
	}
	if m.device != nil {
		align = max(align, uintptr(m.device.align))
	}
	return align
}

// mmapAligned maps at a multiple of align if it can find room.
//
// It hints, where MAP_FIXED over a reservation would insist: a refused MAP_SYNC
// can unmap the reservation, and the next MAP_FIXED would then destroy whatever
// another thread had mapped there. Losing the race for a hint costs only a retry.
func mmapAligned(fd int, length, align uintptr, prot, flags int) (unsafe.Pointer, error) {
	const attempts = 8
	for attempt := 1; ; attempt++ {
		addr, err := unix.MmapPtr(fd, 0, findGap(length, align), length, prot, flags)
		if err != nil || uintptr(addr)%align == 0 || attempt == attempts {
			return addr, err
		}
		if err := unix.MunmapPtr(addr, length); err != nil {
			return nil, err
		}
	}
}

// findGap returns an aligned address with length bytes free behind it, or nil.
func findGap(length, align uintptr) unsafe.Pointer {
	if align == 1 {
		return nil
	}
	// Linux takes a hint only if a further huge page fits behind the mapping.
	span := length + align + hugePage
	addr, err := unix.MmapPtr(-1, 0, nil, span, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil || unix.MunmapPtr(addr, span) != nil {
		return nil
	}
	return unsafe.Add(addr, -uintptr(addr)&(align-1))
}

func (m *mapping) munmap() error {
	return unix.MunmapPtr(unsafe.Pointer(&m.data[0]), m.mappedLength(len(m.data)))
}

// msync widens b to the start of its page, as the system call demands.
func msync(b []byte) error {
	before := int(address(b) % uintptr(os.Getpagesize()))
	return unix.Msync(widen(b, before), unix.MS_SYNC)
}

//go:nocheckptr
func widen(b []byte, before int) []byte {
	return unsafe.Slice((*byte)(unsafe.Add(unsafe.Pointer(&b[0]), -before)), before+len(b))
}
