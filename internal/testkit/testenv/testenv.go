// Package testenv gives tests the processes and directories that they need.
package testenv

import (
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
)

const (
	forceVar = "PMEM_IS_PMEM_FORCE"
	// execVar holds a command, such as qemu-aarch64, that can run this test binary.
	execVar = "PMEMKIT_TEST_EXEC"
	// childVar marks a process that WithForce started.
	childVar = "PMEMKIT_TEST_FORCED"
)

// Command returns a command that runs one test or subtest of this binary, and is
// killed when t ends. Each of env is "NAME=value"; an empty value unsets the name.
func Command(t testing.TB, testName string, env ...string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatalf("finding the test binary: %v", err)
	}
	levels := strings.Split(testName, "/")
	for i, level := range levels {
		levels[i] = "^" + regexp.QuoteMeta(level) + "$"
	}
	args := append(strings.Fields(os.Getenv(execVar)), self, "-test.run="+strings.Join(levels, "/"))
	if testing.Short() {
		args = append(args, "-test.short")
	}
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	// The race detector otherwise sleeps for a second at each exit.
	cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	for _, setting := range env {
		name, value, _ := strings.Cut(setting, "=")
		cmd.Env = slices.DeleteFunc(cmd.Env, func(old string) bool { return strings.HasPrefix(old, name+"=") })
		if value != "" {
			cmd.Env = append(cmd.Env, setting)
		}
	}
	return cmd
}

// WithForce reports whether this process has the given PMEM_IS_PMEM_FORCE, where ""
// means unset. If not, it runs the calling test in a process that has, and passes,
// skips or fails as that does. The variable is read once, so t.Setenv would not do.
// Give each value a subtest of its own.
func WithForce(t *testing.T, value string) bool {
	t.Helper()
	if os.Getenv(forceVar) == value {
		return true
	}
	if os.Getenv(childVar) == t.Name() {
		t.Fatalf("%s asks for two values of %s; give each a subtest", t.Name(), forceVar)
	}
	cmd := Command(t, t.Name(), forceVar+"="+value, childVar+"="+t.Name())
	cmd.Args = append(cmd.Args, "-test.v")
	output, err := cmd.CombinedOutput()
	ended := func(verdict string) bool {
		return strings.Contains(string(output), "--- "+verdict+": "+t.Name()+" (")
	}
	switch {
	case err != nil:
		t.Fatalf("with %s=%q: %v\n%s", forceVar, value, err, output)
	case ended("SKIP"):
		t.Skipf("with %s=%q:\n%s", forceVar, value, output)
	case !ended("PASS"):
		t.Fatalf("with %s=%q the test did not run:\n%s", forceVar, value, output)
	}
	return false
}

// SkipOutsideCI skips a test for want of something that CI must have, and in CI fails it.
func SkipOutsideCI(t testing.TB, reason error) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(reason)
	}
	t.Skip(reason)
}

// MemDir returns a temporary directory, on /dev/shm where there is one.
func MemDir(t testing.TB) string {
	t.Helper()
	if runtime.GOOS == "windows" { // under Wine, the path would lead to the host's memory
		return t.TempDir()
	}
	dir, err := os.MkdirTemp("/dev/shm", "pmemkit-")
	if err != nil {
		return t.TempDir()
	}
	t.Cleanup(func() {
		if err := os.RemoveAll(dir); err != nil {
			t.Errorf("cleaning up: %v", err)
		}
	})
	return dir
}
