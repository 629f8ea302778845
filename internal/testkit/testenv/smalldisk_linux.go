package testenv

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const (
	// mountPointVar marks a process that has a mount namespace of its own.
	mountPointVar = "PMEMKIT_TEST_MOUNT_POINT"
	// SmallDiskSize is the room on an empty SmallDisk.
	SmallDiskSize = 2 << 20
	// DiskBlock is the unit in which that room is given out.
	DiskBlock = 4096
)

// A SmallDisk is a directory on a real file system that only this process sees.
type SmallDisk string

// OnSmallDisk runs the calling test again in a private mount namespace, with the given
// PMEM_IS_PMEM_FORCE, and there calls test. The mounts end with that process.
func OnSmallDisk(t *testing.T, fileSystem, force string, test func(SmallDisk)) {
	if root := os.Getenv(mountPointVar); root != "" {
		if err := mountSmallDisk(root, fileSystem); err != nil {
			cannotMount(t, err)
		}
		disk := filepath.Join(root, "disk")
		require.NoError(t, os.Mkdir(disk, 0o700))
		test(SmallDisk(disk))
		return
	}
	t.Parallel()
	cmd := Command(t, t.Name(), mountPointVar+"="+t.TempDir(), forceVar+"="+force)
	cmd.Args = append(cmd.Args, "-test.v", "-test.timeout=80s")
	// With Unshareflags, the runtime also stops mounts from propagating.
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
		cmd.Env = append(cmd.Env, "CI=false") // see cannotMount
	}
	output, err := cmd.CombinedOutput()
	if cmd.Process == nil {
		cannotMount(t, fmt.Errorf("no mount namespace: %w", err))
	}
	require.NoError(t, err, "%s", output)
	if strings.Contains(string(output), "--- SKIP: "+t.Name()+" (") {
		t.Skipf("%s", output)
	}
	require.Contains(t, string(output), "--- PASS: "+t.Name()+" (")
	t.Logf("%s", output)
}

// cannotMount fails only root in CI. Others may well lack the means, so ci/test runs as root.
func cannotMount(t *testing.T, reason error) {
	t.Helper()
	if os.Geteuid() == 0 {
		SkipOutsideCI(t, reason)
	}
	t.Skip(reason)
}

func mountSmallDisk(root, fileSystem string) error {
	const ext4Size = 12 << 20 // a journal needs about this much
	size := SmallDiskSize
	if fileSystem == "ext4" {
		size = 2 * ext4Size
	}
	if err := unix.Mount("tmpfs", root, "tmpfs", 0, fmt.Sprint("size=", size)); err != nil || fileSystem == "tmpfs" {
		return os.NewSyscallError("mount", err)
	}
	// The image lies on the tmpfs, where syncs are quick, and is hidden by its own mount.
	image := filepath.Join(root, "image")
	for _, args := range [][]string{
		{"mkfs.ext4", "-q", "-b4096", "-m0", "-N256", "-Jsize=4", image, fmt.Sprint(ext4Size / DiskBlock)},
		{"mount", "-n", "-oloop", image, root},
	} {
		if output, err := exec.Command(args[0], args[1:]...).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s", args[0], err, output)
		}
	}
	var stat unix.Statfs_t
	if err := unix.Statfs(root, &stat); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(root, "ballast"), make([]byte, stat.Bavail*DiskBlock-SmallDiskSize), 0o600)
}

// Path returns the path of a name on the disk.
func (d SmallDisk) Path(name string) string { return filepath.Join(string(d), name) }

// Run runs a subtest, and empties the disk after it.
func (d SmallDisk) Run(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, test)
	for _, name := range d.Names(t) {
		require.NoError(t, os.RemoveAll(d.Path(name)))
	}
	d.Settle(t)
}

// Names lists the top of the disk.
func (d SmallDisk) Names(t *testing.T) (names []string) {
	entries, err := os.ReadDir(string(d))
	require.NoError(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// Settle makes ext4 hand back the blocks that it holds until a journal commit.
func (d SmallDisk) Settle(t *testing.T) {
	root, err := os.Open(string(d))
	require.NoError(t, err)
	defer func() { require.NoError(t, root.Close()) }()
	require.NoError(t, unix.Syncfs(int(root.Fd())))
}

// Fill gives every free block to another file.
func (d SmallDisk) Fill(t *testing.T) {
	filler, err := os.OpenFile(d.Path("filler"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	require.NoError(t, err)
	defer func() { require.NoError(t, filler.Close()) }()
	for zeros := make([]byte, 1<<20); ; {
		d.Settle(t)
		n, err := filler.Write(zeros)
		if !errors.Is(err, syscall.ENOSPC) {
			require.NoError(t, err)
		} else if n == 0 {
			if len(zeros) == DiskBlock {
				return
			}
			zeros = zeros[:DiskBlock]
		}
	}
}

// Free undoes Fill.
func (d SmallDisk) Free(t *testing.T) {
	require.NoError(t, os.Remove(d.Path("filler")))
	d.Settle(t)
}
