package testenv

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// A FileSystem is one with a peculiarity, and the way to make it.
type FileSystem struct {
	size    int64    // of its image, which is sparse
	mkfs    []string // takes the image; nil for bindfs
	options string
	force   string // the test's PMEM_IS_PMEM_FORCE
}

var mkfsExt4 = []string{"mkfs.ext4", "-q", "-b4096"}

var (
	// JournalledExt4 takes O_DIRECT, and goes through the page cache all the same.
	JournalledExt4 = FileSystem{size: 32 << 20, mkfs: mkfsExt4, options: "data=journal"}
	// NoBarrierExt4 never flushes its device.
	NoBarrierExt4 = FileSystem{size: 32 << 20, mkfs: mkfsExt4, options: "nobarrier"}
	// ForcedExt4 is a disk that is treated as pmem.
	ForcedExt4 = FileSystem{size: 32 << 20, mkfs: mkfsExt4, options: "rw", force: "1"}
	// Ext2 has no fallocate, like every file system outside Linux.
	Ext2 = FileSystem{size: 32 << 20, mkfs: []string{"mkfs.ext2", "-q", "-b4096"}, options: "rw"}
	// XFS shares blocks between copies. It is as small as mkfs.xfs allows.
	XFS = FileSystem{size: 300 << 20, mkfs: []string{"mkfs.xfs", "-q", "-mreflink=1"}, options: "rw"}
	// DirectFUSE has no page cache, and so refuses shared mappings.
	DirectFUSE = FileSystem{options: "direct_io"}
)

// OnFileSystem is OnSmallDisk for a FileSystem, which has more room than SmallDiskSize.
func OnFileSystem(t *testing.T, fileSystem FileSystem, test func(SmallDisk)) {
	if testing.Short() {
		t.Skip("an emulator cannot mount a file system")
	}
	OnSmallDisk(t, "tmpfs", fileSystem.force, func(outer SmallDisk) {
		backing, root := outer.Path("backing"), outer.Path("root")
		require.NoError(t, os.Mkdir(backing, 0o700))
		require.NoError(t, os.Mkdir(root, 0o700))
		require.NoError(t, unix.Mount("tmpfs", backing, "tmpfs", 0, "size=128m"))
		for _, args := range fileSystem.commands(backing, root) {
			if output, err := exec.Command(args[0], args[1:]...).CombinedOutput(); err != nil {
				cannotMount(t, fmt.Errorf("%s: %w: %s", args[0], err, output))
			}
		}
		unmountAtEnd(t, root)
		test(SmallDisk(root))
	})
}

// AfterPowerLoss mounts a copy of the device under a disk of OnFileSystem, which lacks what is only in the page cache.
// Call it once, while nothing is writing.
func (d SmallDisk) AfterPowerLoss(t *testing.T) SmallDisk {
	image, root := d.Path("../backing/image"), d.Path("../copy")
	require.NoError(t, os.Mkdir(root, 0o700))
	for _, args := range [][]string{{"cp", image, image + "2"}, {"mount", "-n", "-oloop", image + "2", root}} {
		output, err := exec.Command(args[0], args[1:]...).CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
	return SmallDisk(root)
}

func (f FileSystem) commands(backing, root string) [][]string {
	if f.mkfs == nil {
		return [][]string{{"bindfs", "--no-allow-other", "-o", f.options, backing, root}}
	}
	image := backing + "/image"
	return [][]string{
		{"truncate", fmt.Sprint("--size=", f.size), image},
		append(slices.Clone(f.mkfs), image),
		{"mount", "-n", "-oloop," + f.options, image, root},
	}
}

// unmountAtEnd unmounts even if this process is killed, as a FUSE server would keep the namespace alive.
func unmountAtEnd(t *testing.T, root string) {
	cmd := exec.Command("sh", "-c", `cat; umount -n -l "$0"`, root)
	alive, err := cmd.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { assert.NoError(t, errors.Join(alive.Close(), cmd.Wait())) })
}
