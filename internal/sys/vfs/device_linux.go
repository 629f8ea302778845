package vfs

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Unnamed is a flag for [Open] of a directory. It makes a file there that has no name, and so leaves nothing behind.
const Unnamed = unix.O_TMPFILE

// HasFUA reports whether the file's block device is known to have a write-back cache, and writes
// that go through it (force unit access).
func (f *File) HasFUA() (has bool) {
	_ = f.do("stat", func(h Handle) error {
		var stat unix.Stat_t
		if simulated, ok := h.(interface{ HasFUA() bool }); ok {
			has = simulated.HasFUA()
		} else if native, ok := h.(*osHandle); ok && unix.Fstat(native.fd, &stat) == nil {
			device := uint64(stat.Dev) //nolint:unconvert // Dev has 32 bits on MIPS.
			has = showsFUA(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(device), unix.Minor(device)))
		}
		return nil
	})
	return has
}

// showsFUA reads a block device's directory in sysfs.
func showsFUA(dir string) bool {
	if _, err := os.Stat(dir + "/partition"); err == nil {
		dir += "/.." // the disk has the queue; dir is a link, so the path cannot be cleaned
	}
	setting := func(name string) string {
		text, _ := os.ReadFile(dir + "/queue/" + name)
		return strings.TrimSpace(string(text))
	}
	return setting("fua") == "1" && setting("write_cache") == "write back"
}
