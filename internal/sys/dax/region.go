package dax

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// DeepSync returns once the flushed b has left the memory controller's queues. For a file the
// kernel sees to that in msync.
func DeepSync(b []byte) error {
	if m := mappings.find(b); m != nil && m.device != nil {
		return m.device.deepFlush()
	}
	return Msync(b)
}

// deepFlush has the kernel flush the queues of the device's region, whose directory is above
// the device's own. A region that needs no such flush has no deep_flush, or a 0 in it.
func (d *device) deepFlush() error {
	dir, err := filepath.EvalSymlinks(d.sysfs)
	if err != nil {
		return err
	}
	for !strings.HasPrefix(filepath.Base(dir), "region") {
		if dir == filepath.Dir(dir) {
			return nil
		}
		dir = filepath.Dir(dir)
	}
	path := filepath.Join(dir, "deep_flush")
	if needed, err := readAttribute(path); err != nil || needed == "" || needed == "0" {
		return err
	}
	return os.WriteFile(path, []byte("1"), 0)
}

// HasAutoFlush reports whether there is persistent memory, and the platform flushes the CPU's
// caches to all of it on power loss.
func HasAutoFlush() (bool, error) { return hasAutoFlush("/sys/bus/nd/devices") }

func hasAutoFlush(devices string) (bool, error) {
	regions, err := filepath.Glob(filepath.Join(devices, "region*"))
	for _, region := range regions {
		if domain, err := readAttribute(filepath.Join(region, "persistence_domain")); domain != "cpu_cache" {
			return false, err
		}
	}
	return len(regions) > 0, err
}

// readAttribute returns the value of a file in sysfs, or "" if there is no such file.
func readAttribute(path string) (string, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return strings.TrimSpace(string(text)), err
}
