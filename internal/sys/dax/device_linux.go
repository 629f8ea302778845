package dax

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// findDevice returns nil for anything but a device-DAX node.
func findDevice(fi fs.FileInfo) (*device, error) {
	st, ok := fi.Sys().(*syscall.Stat_t)
	if !ok || fi.Mode()&fs.ModeCharDevice == 0 {
		return nil, nil
	}
	return readDevice(sysfsLink(st))
}

// NodeOf returns the node of a character device, or of the block device that holds a file.
func NodeOf(fi fs.FileInfo) Node {
	st, ok := fi.Sys().(*syscall.Stat_t)
	if !ok {
		return ""
	}
	return NodeAt(sysfsLink(st))
}

//nolint:unconvert // Device numbers have 32 bits on MIPS.
func sysfsLink(st *syscall.Stat_t) string {
	kind, number := "block", uint64(st.Dev)
	if st.Mode&syscall.S_IFMT == syscall.S_IFCHR {
		kind, number = "char", uint64(st.Rdev)
	}
	return fmt.Sprintf("/sys/dev/%s/%d:%d", kind, unix.Major(number), unix.Minor(number))
}

// readDevice reads a character device's directory in sysfs.
func readDevice(dir string) (*device, error) {
	subsystem, err := os.Readlink(filepath.Join(dir, "subsystem"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if filepath.Base(subsystem) != "dax" {
		return nil, nil
	}
	size, err := readNumber(filepath.Join(dir, "size"))
	if err != nil {
		return nil, err
	}
	align, err := readNumber(filepath.Join(dir, "align"))
	if errors.Is(err, fs.ErrNotExist) {
		// Before Linux 5.10 only the parent device has it. The link must be
		// followed before "..", so the path cannot be cleaned.
		align, err = readNumber(dir + "/../dax_region/align")
	}
	if errors.Is(err, fs.ErrNotExist) {
		align, err = readNumber(filepath.Join(dir, "device", "align"))
	}
	if err != nil {
		return nil, err
	}
	if align == 0 || align&(align-1) != 0 {
		return nil, fmt.Errorf("%s: alignment %d is not a power of two: %w", dir, align, syscall.EINVAL)
	}
	return &device{size: size, align: align, sysfs: dir}, nil
}

func readNumber(path string) (int64, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	n, err := strconv.ParseUint(strings.TrimSpace(string(text)), 0, 63)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", path, err)
	}
	return int64(n), nil
}
