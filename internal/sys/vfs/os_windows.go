package vfs

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"syscall"

	"golang.org/x/sys/windows"
)

var fullErrors = []error{
	windows.ERROR_DISK_FULL, windows.ERROR_HANDLE_DISK_FULL,
	windows.ERROR_DISK_QUOTA_EXCEEDED, windows.ERROR_FILE_TOO_LARGE,
	syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG,
}

// errNotDir matches syscall.ENOTDIR, which here reads "path not found" and is an fs.ErrNotExist.
var errNotDir error = notDirError{}

type notDirError struct{}

func (notDirError) Error() string        { return "not a directory" }
func (notDirError) Is(target error) bool { return target == syscall.ENOTDIR }

const shareAll = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE

// openFile differs from os.OpenFile in letting an open file be renamed or removed.
func (osFS) openFile(path string, flag int, mode fs.FileMode) (*os.File, error) {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return nil, err
	}
	var access uint32 = windows.GENERIC_READ
	if flag&(os.O_WRONLY|os.O_RDWR) != 0 {
		access |= windows.GENERIC_WRITE
	}
	var attributes uint32 = windows.FILE_ATTRIBUTE_NORMAL
	if flag&os.O_CREATE != 0 && mode&0o200 == 0 {
		attributes = windows.FILE_ATTRIBUTE_READONLY
	}
	handle, err := windows.CreateFile(name, access, shareAll, nil, disposition(flag), attributes, 0)
	if err != nil {
		if info, statErr := os.Stat(path); statErr == nil && info.IsDir() {
			err = syscall.EISDIR
		}
		return nil, err
	}
	return os.NewFile(uintptr(handle), path), nil
}

func disposition(flag int) uint32 {
	create, truncate := flag&os.O_CREATE != 0, flag&os.O_TRUNC != 0
	switch {
	case create && flag&os.O_EXCL != 0:
		return windows.CREATE_NEW
	case create && truncate:
		return windows.CREATE_ALWAYS
	case create:
		return windows.OPEN_ALWAYS
	case truncate:
		return windows.TRUNCATE_EXISTING
	}
	return windows.OPEN_EXISTING
}

// The calls here go by path, as Windows does not move a directory that is open.

func (osFS) openDir(path string) (*os.File, error) {
	// Windows reports a path that leads through a file as missing.
	for at := path; at != Parent(at); at = Parent(at) {
		if info, err := os.Stat(at); err == nil && info.IsDir() {
			break
		} else if err == nil {
			return nil, errNotDir
		}
	}
	return os.Open(path)
}

func (osFS) Mkdir(path string, mode fs.FileMode) error { return os.Mkdir(path, mode) }
func (osFS) Remove(path string) error                  { return os.Remove(path) }

// Stat reads the file's id at once. os.Stat leaves that to os.SameFile, which goes by path, and
// takes a file that it cannot open for another one.
func (osFS) Stat(path string) (fs.FileInfo, error) {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return nil, err
	}
	const orDirectory = windows.FILE_FLAG_BACKUP_SEMANTICS
	handle, err := windows.CreateFile(name, 0, shareAll, nil, windows.OPEN_EXISTING, orDirectory, 0)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(handle), path)
	info, err := statFile(file)
	_ = file.Close() // only read
	return info, err
}

// identified adds the count of links, which package os does not report here.
type identified struct {
	fs.FileInfo
	id Identity
}

func (i identified) Sys() any { return i.id }

func statFile(file *os.File) (fs.FileInfo, error) {
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return info, err
	}
	var d windows.ByHandleFileInformation
	if err := windows.GetFileInformationByHandle(windows.Handle(file.Fd()), &d); err != nil {
		return nil, err
	}
	index := uint64(d.FileIndexHigh)<<32 | uint64(d.FileIndexLow)
	return identified{info, Identity{uint64(d.VolumeSerialNumber), index, uint64(d.NumberOfLinks)}}, nil
}

func nativeIdentity(fs.FileInfo) Identity { return Identity{} }

// SyncDir only checks the path: Windows cannot sync a directory, so renames write through.
func (osFS) SyncDir(path string) error {
	_, err := os.Stat(path)
	return err
}

func (osFS) Rename(oldpath, newpath string) error {
	return moveFile(oldpath, newpath, windows.MOVEFILE_REPLACE_EXISTING)
}

func (osFS) RenameNoReplace(oldpath, newpath string) error { return moveFile(oldpath, newpath, 0) }

func moveFile(oldpath, newpath string, flags uint32) error {
	from, err := windows.UTF16PtrFromString(oldpath)
	if err != nil {
		return err
	}
	to, err := windows.UTF16PtrFromString(newpath)
	if err != nil {
		return err
	}
	return windows.MoveFileEx(from, to, flags|windows.MOVEFILE_WRITE_THROUGH)
}

// lockedByte lies beyond any data, because a Windows lock also blocks reads and writes.
func lockedByte() *windows.Overlapped {
	return &windows.Overlapped{OffsetHigh: math.MaxInt32}
}

func lockFile(file *os.File, exclusive bool) (bool, error) {
	var flags uint32 = windows.LOCKFILE_FAIL_IMMEDIATELY
	if exclusive {
		flags |= windows.LOCKFILE_EXCLUSIVE_LOCK
	}
	err := windows.LockFileEx(windows.Handle(file.Fd()), flags, 0, 1, 0, lockedByte())
	if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return false, nil
	}
	return err == nil, err
}

func unlockFile(file *os.File) error {
	return windows.UnlockFileEx(windows.Handle(file.Fd()), 0, 1, 0, lockedByte())
}
