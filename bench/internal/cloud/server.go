//go:build linux

package cloud

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem/bench/internal/harness"
)

var servers = harness.RegisterWorker("cloud", func() harness.Handler[request] { return new(server) })

// request mounts the volume if it has a Dir, and is answered with the counts since the last one.
type request struct {
	Dir       string
	Unlimited bool
}

// server owns the mounts and the loop device. As a worker it is closed however its parent ends.
type server struct {
	device device
	undo   []func() error
}

func (s *server) Handle(r request) (harness.Sample, error) {
	counts := s.device.restart(r.Unlimited)
	if r.Dir == "" {
		return counts, nil
	}
	image, err := s.serve(r.Dir)
	if err != nil {
		return nil, err
	}
	return counts, s.mount(image, r.Dir)
}

// serve returns the path of the device's file. The volume is then mounted over it, on the same directory.
func (s *server) serve(dir string) (image string, err error) {
	// Only the end of its input may stop this process, or the mounts would stay.
	signal.Ignore(unix.SIGPIPE, unix.SIGINT, unix.SIGTERM, unix.SIGHUP)
	runtime.GOMAXPROCS(16) // A request that sleeps holds a processor for a while.
	s.device.data, err = unix.Mmap(-1, 0, capacity, unix.PROT_READ|unix.PROT_WRITE,
		unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
	if err != nil {
		return "", os.NewSyscallError("mmap", err)
	}
	var root fs.Inode
	var options fs.Options
	options.DirectMountStrict = true
	options.MaxWrite = largestRequest
	options.MaxBackground = 256
	options.ExtraCapabilities = fuse.CAP_ASYNC_DIO
	options.OnAdd = func(ctx context.Context) {
		root.AddChild("image", root.NewPersistentInode(ctx, &s.device, fs.StableAttr{}), false)
	}
	mounted, err := fs.Mount(dir, &root, &options)
	if err != nil {
		return "", fmt.Errorf("mounting FUSE: %w", err)
	}
	s.undo = append(s.undo, func() error {
		if err := run("umount", "--lazy", dir); err != nil {
			return err
		}
		mounted.Wait() // The loop device needs answers until it lets go of the file.
		return nil
	})
	return filepath.Join(dir, "image"), nil
}

func (s *server) mount(image, dir string) error {
	loop, err := output("losetup", "--find", "--show", "--direct-io=on", image)
	if err != nil {
		return err
	}
	s.undo = append(s.undo, func() error { return run("losetup", "--detach", loop) })
	// A cloud volume has no cache to flush.
	if err := s.setQueue(loop, "write_cache", "write through"); err != nil {
		return err
	}
	if err := s.setQueue(loop, "max_sectors_kb", fmt.Sprint(largestRequest>>10)); err != nil {
		return err
	}
	// Lazy initialization would write during the rounds.
	if err := run("mkfs.ext4", "-q", "-E", "nodiscard,lazy_itable_init=0,lazy_journal_init=0", loop); err != nil {
		return err
	}
	if err := run("mount", loop, dir); err != nil {
		return err
	}
	s.undo = append(s.undo, func() error { return run("umount", "--lazy", dir) })
	return nil
}

// setQueue changes a setting until Close, since it would outlast the loop device's attachment.
func (s *server) setQueue(loop, name, value string) error {
	path := filepath.Join("/sys/block", filepath.Base(loop), "queue", name)
	before, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	s.undo = append(s.undo, func() error { return os.WriteFile(path, before, 0) })
	return os.WriteFile(path, []byte(value), 0)
}

func (s *server) Close() (err error) {
	s.device.restart(true)
	for _, undo := range slices.Backward(s.undo) {
		err = errors.Join(err, undo())
	}
	return err
}

func output(program string, arguments ...string) (string, error) {
	command := exec.Command(program, arguments...)
	command.Stderr = os.Stderr
	text, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%v: %w", command, err)
	}
	return strings.TrimSpace(string(text)), nil
}

func run(program string, arguments ...string) error {
	_, err := output(program, arguments...)
	return err
}
