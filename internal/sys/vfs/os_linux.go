package vfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// osHandle calls the kernel with the bare descriptor, which file owns.
type osHandle struct {
	file *os.File
	fd   int
}

func (o osFS) openHandle(path string, flag int, mode fs.FileMode) (*osHandle, error) {
	native := flag &^ (Direct | Dsync | Sync)
	if flag&Direct != 0 {
		native |= unix.O_DIRECT
	}
	if flag&Dsync != 0 {
		native |= unix.O_DSYNC
	}
	if flag&Sync != 0 {
		native |= unix.O_SYNC
	}
	file, err := o.openFile(path, native, mode)
	if err != nil {
		const newDirect = Direct | os.O_CREATE | os.O_EXCL
		if flag&newDirect == newDirect && errors.Is(err, unix.EINVAL) {
			_ = o.Remove(path) // Linux creates the file before it refuses O_DIRECT
		}
		return nil, err
	}
	return newHandle(file), nil
}

func newHandle(file *os.File) *osHandle { return &osHandle{file: file, fd: int(file.Fd())} }

func (o osFS) RenameNoReplace(oldpath, newpath string) error {
	err := o.at(func(dir int) error {
		return unix.Renameat2(dir, o.name(oldpath), dir, o.name(newpath), unix.RENAME_NOREPLACE)
	})
	if errors.Is(err, unix.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		return o.renameByLink(oldpath, newpath)
	}
	return err
}

func (h *osHandle) Pread(p []byte, off int64) (int, error)  { return unix.Pread(h.fd, p, off) }
func (h *osHandle) Pwrite(p []byte, off int64) (int, error) { return unix.Pwrite(h.fd, p, off) }
func (h *osHandle) Fsync() error                            { return unix.Fsync(h.fd) }
func (h *osHandle) Fdatasync() error                        { return unix.Fdatasync(h.fd) }

// Fallocate asks again for less on a full disk, as xfs wants free blocks even for those that the file has.
func (h *osHandle) Fallocate(off, n int64) error {
	err := unix.Fallocate(h.fd, 0, off, n)
	var stat unix.Stat_t
	if !errors.Is(err, unix.ENOSPC) || unix.Fstat(h.fd, &stat) != nil {
		return err
	}
	hasHoles := stat.Blocks*512 < stat.Size
	switch {
	case hasHoles || off >= stat.Size:
		return err
	case off+n <= stat.Size:
		return nil
	}
	return unix.Fallocate(h.fd, 0, stat.Size, off+n-stat.Size)
}

// Pwritev keeps its vectors on the stack, where unix.Pwritev would allocate them.
func (h *osHandle) Pwritev(bufs [][]byte, off int64) (int, error) {
	var vectors [32]unix.Iovec
	if len(bufs) > len(vectors) {
		return h.pwritevMany(bufs, off)
	}
	for i, buf := range bufs {
		vectors[i] = vector(buf)
	}
	return h.writeVectors(vectors[:len(bufs)], off)
}

// pwritevMany is apart so that only long lists pay for its large frame.
//
//go:noinline
func (h *osHandle) pwritevMany(bufs [][]byte, off int64) (int, error) {
	var vectors [MaxGather]unix.Iovec
	for i, buf := range bufs {
		vectors[i] = vector(buf)
	}
	return h.writeVectors(vectors[:len(bufs)], off)
}

func vector(buf []byte) unix.Iovec {
	v := unix.Iovec{Base: unsafe.SliceData(buf)}
	v.SetLen(len(buf))
	return v
}

func (h *osHandle) writeVectors(vectors []unix.Iovec, off int64) (int, error) {
	// The offset goes in two words; a 64-bit kernel ignores the second.
	n, _, errno := unix.Syscall6(unix.SYS_PWRITEV, uintptr(h.fd),
		uintptr(unsafe.Pointer(unsafe.SliceData(vectors))), uintptr(len(vectors)),
		uintptr(off), uintptr(off>>32), 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

var fadvice = [...]int{DontNeed: unix.FADV_DONTNEED, Random: unix.FADV_RANDOM, WillNeed: unix.FADV_WILLNEED}

func (h *osHandle) Advise(off, n int64, advice Advice) error {
	return optional(unix.Fadvise(h.fd, off, n, fadvice[advice]))
}

func (h *osHandle) Uncached(off, n int64) (spans []Span, err error) {
	// To a stranger, mincore says that every page is cached.
	var stat unix.Stat_t
	if err := unix.Fstat(h.fd, &stat); err != nil {
		return nil, err
	}
	if user := uint32(unix.Geteuid()); user != 0 && user != stat.Uid {
		return nil, unix.EPERM
	}
	data, err := unix.Mmap(h.fd, off, int(n), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	defer unix.Munmap(data) //nolint:errcheck // never touched
	page := int64(os.Getpagesize())
	cached := make([]byte, (n+page-1)/page)
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&data[0])), uintptr(n), uintptr(unsafe.Pointer(&cached[0])))
	if errno != 0 {
		return nil, errno
	}
	for i, state := range cached {
		switch at, last := off+int64(i)*page, len(spans)-1; {
		case state&1 != 0:
		case last >= 0 && spans[last].End == at:
			spans[last].End += page
		default:
			spans = append(spans, Span{at, at + page})
		}
	}
	return spans, nil
}

func (h *osHandle) SyncRange(off, n int64, wait bool) error {
	flags := unix.SYNC_FILE_RANGE_WRITE
	if wait {
		flags |= unix.SYNC_FILE_RANGE_WAIT_BEFORE | unix.SYNC_FILE_RANGE_WAIT_AFTER
	}
	return optional(unix.SyncFileRange(h.fd, off, n, flags))
}

// optional forgives a kernel or sandbox that lacks a call which is only a hint.
func optional(err error) error {
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, unix.EPERM) {
		return nil
	}
	return err
}

func (h *osHandle) DirectAlign() (int, error) {
	var stat unix.Statx_t
	err := unix.Statx(h.fd, "", unix.AT_EMPTY_PATH, unix.STATX_DIOALIGN, &stat)
	// qemu-user passes on the mask, but leaves the newer fields zero, from the mount's id on.
	if err != nil || stat.Mask&unix.STATX_DIOALIGN == 0 || stat.Mnt_id == 0 {
		return 0, optional(err)
	}
	if stat.Dio_offset_align == 0 {
		// Such a file may take O_DIRECT, and go through the page cache all the same.
		return 0, fmt.Errorf("the file has no direct I/O: %w", errors.ErrUnsupported)
	}
	return int(max(stat.Dio_mem_align, stat.Dio_offset_align)), nil
}

func (h *osHandle) TryLock(exclusive bool) (bool, error) {
	lock := unix.Flock_t{Type: unix.F_RDLCK}
	if exclusive {
		lock.Type = unix.F_WRLCK
	}
	err := unix.FcntlFlock(uintptr(h.fd), unix.F_OFD_SETLK, &lock)
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		return false, nil
	}
	return err == nil, err
}

func (h *osHandle) Unlock() error {
	return unix.FcntlFlock(uintptr(h.fd), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK})
}

func (h *osHandle) Locked() (bool, error) {
	lock := unix.Flock_t{Type: unix.F_RDLCK}
	err := unix.FcntlFlock(uintptr(h.fd), unix.F_OFD_GETLK, &lock)
	return err == nil && lock.Type != unix.F_UNLCK, err
}

// leadsTo reports whether a path that ends in a zero is known to name the file.
func leadsTo(path []byte, id Identity) bool {
	var stat unix.Statx_t
	cwd := unix.AT_FDCWD
	_, _, errno := unix.Syscall6(unix.SYS_STATX, uintptr(cwd), uintptr(unsafe.Pointer(&path[0])), 0, unix.STATX_INO, uintptr(unsafe.Pointer(&stat)), 0)
	return errno == 0 && stat.Ino == id.Inode && unix.Mkdev(stat.Dev_major, stat.Dev_minor) == id.Device
}

// quickLinks asks for the count of links alone. A call that also reads the times makes Linux give the next write a
// fine-grained one, and so dirty the inode.
func quickLinks(h Handle) (links uint64, ok bool) {
	native, ok := h.(*osHandle)
	if !ok {
		return 0, false
	}
	var stat unix.Statx_t
	var noPath byte
	_, _, errno := unix.Syscall6(unix.SYS_STATX, uintptr(native.fd), uintptr(unsafe.Pointer(&noPath)),
		unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_NLINK, uintptr(unsafe.Pointer(&stat)), 0)
	return uint64(stat.Nlink), errno == 0 && stat.Mask&unix.STATX_NLINK != 0
}
