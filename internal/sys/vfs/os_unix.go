//go:build unix

package vfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

var fullErrors = []error{unix.ENOSPC, unix.EDQUOT, unix.EFBIG}

// at runs call with the descriptor from which relative names start. The calls below use it, and not
// os.Root, since a log's files may be links that lead out of its directory.
func (o osFS) at(call func(dir int) error) (err error) {
	if o.dir == nil {
		return call(unix.AT_FDCWD)
	}
	conn, err := o.dir.SyscallConn()
	if err == nil && conn.Control(func(fd uintptr) { err = call(int(fd)) }) != nil {
		return fs.ErrClosed
	}
	return err
}

// name returns path as the calls inside at take it.
func (o osFS) name(path string) string {
	if o.dir == nil {
		return path
	}
	return "./" + strings.TrimPrefix(path, o.dir.Name())
}

// openFile takes the system's own flags. O_NONBLOCK keeps a FIFO from hanging the open.
func (o osFS) openFile(path string, flag int, mode fs.FileMode) (file *os.File, err error) {
	err = o.at(func(dir int) error {
		fd, err := unix.Openat(dir, o.name(path), flag|unix.O_CLOEXEC|unix.O_NOCTTY|unix.O_NONBLOCK, uint32(mode.Perm()))
		if err != nil {
			return err
		}
		if err := unix.SetNonblock(fd, false); err != nil {
			_ = unix.Close(fd) // nothing was written
			return err
		}
		file = os.NewFile(uintptr(fd), path)
		if flag&unix.O_EXCL != 0 {
			_ = o.maker.give(file) // CheckAccess is for refusing
		}
		return nil
	})
	return file, err
}

func (o osFS) openDir(path string) (file *os.File, err error) {
	err = retry(func() error {
		file, err = o.openFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
		return err
	})
	return file, err
}

func (o osFS) Mkdir(path string, mode fs.FileMode) error {
	err := o.at(func(dir int) error { return unix.Mkdirat(dir, o.name(path), uint32(mode.Perm())) })
	if err != nil || o.maker == nil {
		return err
	}
	if made, err := o.openFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0); err == nil {
		_ = o.maker.give(made) // CheckAccess is for refusing
		_ = made.Close()       // only read
	}
	return nil
}

func (o osFS) Remove(path string) error {
	return o.at(func(dir int) error {
		err := unix.Unlinkat(dir, o.name(path), 0)
		if errors.Is(err, unix.EISDIR) || errors.Is(err, unix.EPERM) {
			if dirErr := unix.Unlinkat(dir, o.name(path), unix.AT_REMOVEDIR); !errors.Is(dirErr, unix.ENOTDIR) {
				return dirErr
			}
		}
		return err
	})
}

func (o osFS) Rename(oldpath, newpath string) error {
	return o.at(func(dir int) error { return unix.Renameat(dir, o.name(oldpath), dir, o.name(newpath)) })
}

func (o osFS) SyncDir(path string) error {
	dir, err := o.openDir(path)
	if err != nil {
		return err
	}
	defer dir.Close() //nolint:errcheck // only read
	return dir.Sync()
}

// renameByLink is RenameNoReplace for file systems without an atomic one.
func (o osFS) renameByLink(oldpath, newpath string) error {
	from, to := o.name(oldpath), o.name(newpath)
	return o.at(func(dir int) error {
		if unix.Linkat(dir, from, dir, to, 0) == nil {
			return retry(func() error { return unix.Unlinkat(dir, from, 0) })
		}
		// Directories, and some file systems, have no hard links: look first.
		err := unix.Fstatat(dir, to, new(unix.Stat_t), unix.AT_SYMLINK_NOFOLLOW)
		if err == nil {
			return unix.EEXIST
		}
		if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return unix.Renameat(dir, from, dir, to)
	})
}

func (o osFS) Stat(path string) (fs.FileInfo, error) {
	if o.dir == nil {
		return os.Stat(path)
	}
	info := &statInfo{name: filepath.Base(path)}
	if err := o.at(func(dir int) error { return unix.Fstatat(dir, o.name(path), &info.stat, 0) }); err != nil {
		return nil, err
	}
	return info, nil
}

// statInfo is the result of fstatat, for which package os has no call.
type statInfo struct {
	name string
	stat unix.Stat_t
}

func (i *statInfo) Name() string       { return i.name }
func (i *statInfo) Size() int64        { return i.stat.Size }
func (i *statInfo) ModTime() time.Time { return time.Unix(i.stat.Mtim.Unix()) }
func (i *statInfo) IsDir() bool        { return i.Mode().IsDir() }

//nolint:unconvert // the types vary by system
func (i *statInfo) Sys() any {
	return Identity{uint64(i.stat.Dev), uint64(i.stat.Ino), uint64(i.stat.Nlink)}
}

func (i *statInfo) Mode() fs.FileMode {
	mode := fs.FileMode(i.stat.Mode).Perm()
	switch i.stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return mode
	case unix.S_IFDIR:
		return mode | fs.ModeDir
	}
	return mode | fs.ModeIrregular
}

const errNotDir = syscall.ENOTDIR

func statFile(file *os.File) (fs.FileInfo, error) { return file.Stat() }

//nolint:unconvert // the types vary by system
func nativeIdentity(info fs.FileInfo) Identity {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return Identity{uint64(stat.Dev), uint64(stat.Ino), uint64(stat.Nlink)}
	}
	return Identity{}
}
