//go:build linux

package cache

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/pmemkit/pmem/bench/internal/harness"
)

var cgroupParent = flag.String("cgroup", "", "`directory` of the cgroup in which the cache suite makes one with a memory limit (default: this process's)")

var errNoMemoryController = errors.New("no memory controller")

// memoryCgroup is the directory of a cgroup with a memory limit.
type memoryCgroup string

// newMemoryCgroup makes a cgroup that goes when the suite ends. By default it is inside this
// process's own, so whatever limits that has go on applying.
func newMemoryCgroup(r *harness.Run, limit int64) (_ memoryCgroup, err error) {
	parent := *cgroupParent
	if parent == "" {
		if parent, err = ownMemoryCgroup(); err != nil {
			return "", err
		}
	}
	dir, err := os.MkdirTemp(parent, "pmemkit-bench-")
	if err != nil {
		return "", err
	}
	r.Cleanup(func() error { return os.Remove(dir) })
	group := memoryCgroup(dir)
	for _, name := range []string{"memory.max", "memory.limit_in_bytes"} { // v2 and v1
		if err := group.set(name, limit); !errors.Is(err, fs.ErrNotExist) {
			return group, err
		}
	}
	return "", fmt.Errorf("%w for the children of %s", errNoMemoryController, parent)
}

// forbidsCgroups reports whether an error of newMemoryCgroup is down to how the machine is set up.
func forbidsCgroups(err error) bool {
	return errors.Is(err, errNoMemoryController) || errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS)
}

func ownMemoryCgroup() (string, error) {
	memberships, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return "", err
	}
	var dir string
	for line := range strings.Lines(string(memberships)) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, path, _ := strings.Cut(rest, ":")
		if slices.Contains(strings.Split(controllers, ","), "memory") {
			dir = filepath.Join("/sys/fs/cgroup/memory", path)
			break
		}
		if controllers == "" {
			dir = filepath.Join("/sys/fs/cgroup", path)
		}
	}
	if _, err := os.Stat(filepath.Join(dir, "cgroup.procs")); err != nil {
		return "", fmt.Errorf("%w: %w", errNoMemoryController, err)
	}
	return dir, nil
}

// join moves this process in. Only the memory that it takes from then on counts.
func (g memoryCgroup) join() error { return g.set("cgroup.procs", int64(os.Getpid())) }

func (g memoryCgroup) set(name string, value int64) error {
	f, err := os.OpenFile(filepath.Join(string(g), name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(strconv.FormatInt(value, 10))
	return errors.Join(err, f.Close())
}
