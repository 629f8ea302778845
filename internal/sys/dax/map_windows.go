package dax

import (
	"errors"
	"os"
	"unsafe"

	"golang.org/x/sys/windows"
)

// syncNeedsFile is set because FlushViewOfFile only starts the writes.
// FlushFileBuffers, on the file, waits for them and for the drive.
const syncNeedsFile = true

func (m *mapping) mmap(fd uintptr, size int) error {
	var protect, access uint32 = windows.PAGE_READONLY, windows.FILE_MAP_READ
	if m.writable {
		protect, access = windows.PAGE_READWRITE, windows.FILE_MAP_WRITE
	}
	section, err := windows.CreateFileMapping(windows.Handle(fd), nil, protect, uint32(uint64(size)>>32), uint32(size), nil)
	if err != nil {
		return err
	}
	defer windows.CloseHandle(section) //nolint:errcheck // The view keeps the section alive.

	addr, err := windows.MapViewOfFile(section, access, 0, 0, uintptr(size))
	if err != nil {
		return err
	}
	// The view is outside the Go heap, so its address is as good as a pointer.
	m.data = unsafe.Slice(*(**byte)(unsafe.Pointer(&addr)), size)

	if m.writable {
		var dup windows.Handle
		self := windows.CurrentProcess()
		if err := windows.DuplicateHandle(self, windows.Handle(fd), self, &dup, 0, false, windows.DUPLICATE_SAME_ACCESS); err != nil {
			return errors.Join(err, m.munmap())
		}
		m.file = os.NewFile(uintptr(dup), m.path)
	}
	return nil
}

func (m *mapping) munmap() error {
	return windows.UnmapViewOfFile(address(m.data))
}

func msync(b []byte) error {
	return windows.FlushViewOfFile(address(b), uintptr(len(b)))
}
