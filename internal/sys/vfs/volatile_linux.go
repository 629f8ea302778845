package vfs

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem/internal/sys/dax"
)

var ramDisk = regexp.MustCompile(`^z?ram\d+$`)

// Volatile reports whether path is known to be on a file system or a device that lives in volatile memory.
func Volatile(path string) bool {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return false
	case dax.Volatile(info), onRAMDisk(info):
		return true
	case info.Mode()&fs.ModeDevice != 0:
		return false // only its name is on devtmpfs
	}
	var stat unix.Statfs_t
	return unix.Statfs(path, &stat) == nil && isMemory(&stat)
}

// InMemory reports whether the file is known to be on a file system that has no storage behind its page cache.
func InMemory(file *os.File) bool {
	var stat unix.Statfs_t
	return unix.Fstatfs(int(file.Fd()), &stat) == nil && isMemory(&stat)
}

func isMemory(stat *unix.Statfs_t) bool {
	kind := uint32(stat.Type) //nolint:unconvert // the field's type differs between architectures
	return kind == unix.TMPFS_MAGIC || kind == unix.RAMFS_MAGIC
}

func onRAMDisk(info fs.FileInfo) bool {
	return slices.ContainsFunc(dax.NodeOf(info).Leaves(), func(disk dax.Node) bool {
		return ramDisk.MatchString(filepath.Base(string(disk)))
	})
}

// flushlessOption returns the option of path's mount that DisablesFlushes, if it is known to have one.
func flushlessOption(path string) string {
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_MNT_ID, &stat) != nil {
		return ""
	}
	id := ""
	if stat.Mask&unix.STATX_MNT_ID != 0 { // since Linux 5.8
		id = strconv.FormatUint(stat.Mnt_id, 10)
	}
	table, _ := os.ReadFile("/proc/self/mountinfo") // without it nothing is known
	return flushlessOptionIn(string(table), id, fmt.Sprintf("%d:%d", stat.Dev_major, stat.Dev_minor))
}

// flushlessOptionIn looks in a table of mounts for one with the given id or device. Btrfs has files whose device is
// in no line.
func flushlessOptionIn(table, id, device string) string {
	for line := range strings.Lines(table) {
		// The id, the parent's id and the device come first, and the file system's options last.
		fields := strings.Fields(line)
		if len(fields) < 4 || fields[0] != id && fields[2] != device {
			continue
		}
		for option := range strings.SplitSeq(fields[len(fields)-1], ",") {
			if DisablesFlushes(option) {
				return option
			}
		}
	}
	return ""
}
