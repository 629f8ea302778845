//go:build guest && linux

package guest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"
)

// These end a hang, and leave time for a busy host. A machine runs a job for each back end.
const (
	jobLimit  = 3 * time.Minute
	bootLimit = 2*jobLimit + time.Minute
)

var backends = []string{"go", "libpmem"}

// binDir holds the guest's programs, one of each for each back end.
var binDir string

func insideTests(backend string) string { return filepath.Join(binDir, "inside-"+backend) }
func cutWriter(backend string) string   { return filepath.Join(binDir, "writer-"+backend) }

func TestMain(m *testing.M) {
	if err := buildAndRun(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func buildAndRun(m *testing.M) (err error) {
	if binDir, err = os.MkdirTemp("", "pmemkit-guest-"); err != nil {
		return err
	}
	defer os.RemoveAll(binDir)
	for _, backend := range backends {
		if err := build(backend, "./inside", "test", "-c", "-vet=off", "-o", insideTests(backend)); err != nil {
			return err
		}
		if err := build(backend, "./powercut/writer", "build", "-o", cutWriter(backend)); err != nil {
			return err
		}
	}
	m.Run()
	return nil
}

func build(backend, pkg string, args ...string) error {
	tags := "-tags=guest,inguest"
	if backend == "libpmem" {
		tags += ",libpmem"
	}
	// Without symbols there is less for each boot to unpack.
	cmd := exec.Command("go", append(args, tags, "-buildvcs=false", "-ldflags=-s -w", pkg)...)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return nil
}

// machine returns a command that calls docker/run, and ends with t at the latest.
func machine(t *testing.T, args ...string) *exec.Cmd {
	const grace = 20 * time.Second
	ctx, cancel := context.WithTimeout(t.Context(), bootLimit+grace)
	t.Cleanup(cancel)
	limit := []string{"--timeout", strconv.Itoa(int(bootLimit.Seconds()))}
	cmd := exec.CommandContext(ctx, "../run", append(limit, args...)...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = grace
	return cmd
}
