//go:build guest && linux

package guest

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var (
	errUnfinished = errors.New("the guest's tests did not finish")
	errFailed     = errors.New("a guest test failed")
	errSkipped    = errors.New("a guest test was skipped")
	errNeverRan   = errors.New("a guest test never ran")
)

// A job is one run of a test binary in the guest.
type job struct {
	backend string
	tests   []string
	limit   time.Duration
}

const jobMark = "@@ job\n"

var exitMark = regexp.MustCompile(`(?m)^@@ exit (\d+)$`)

// runJobs runs the jobs in one boot, and returns the output of each.
func runJobs(t *testing.T, flags []string, jobs []job) []string {
	var script strings.Builder
	for _, j := range jobs {
		fmt.Fprintf(&script, "echo %s; WANT_BACKEND=%s ./%s -test.v -test.timeout=%v '-test.run=^(%s)$' 2>&1; echo @@ exit $?; ",
			strings.TrimSpace(jobMark), j.backend, filepath.Base(insideTests(j.backend)), j.limit, strings.Join(j.tests, "|"))
	}
	args := slices.Clone(flags)
	for _, backend := range backends {
		args = append(args, "--add", insideTests(backend))
	}
	output, err := machine(t, append(args, "--", "/bin/sh", "-c", script.String())...).Output()
	var stderr []byte
	if exit := (*exec.ExitError)(nil); errors.As(err, &exit) {
		stderr = exit.Stderr
	}
	require.NoError(t, err, "%s\n%s", output, stderr)
	outputs := strings.Split(strings.ReplaceAll(string(output), "\r\n", "\n"), jobMark)[1:]
	require.Len(t, outputs, len(jobs), "%s", output)
	return outputs
}

// verdict returns nil only if output shows that each of the job's tests ran whole and passed.
func (j job) verdict(output string) error {
	exit := exitMark.FindStringSubmatch(output)
	switch {
	case exit == nil || strings.Contains(output, "panic: test timed out"):
		return errUnfinished
	case exit[1] != "0" || strings.Contains(output, "--- FAIL: "):
		return errFailed
	case strings.Contains(output, "--- SKIP: "):
		return errSkipped
	}
	for _, name := range j.tests {
		if !strings.Contains(output, "\n--- PASS: "+name+" (") {
			return fmt.Errorf("%w: %s", errNeverRan, name)
		}
	}
	return nil
}

// testGuard has guest tests go wrong in each way, and expects the verdict to say so.
func testGuard(t *testing.T) {
	cases := []struct {
		test  string
		limit time.Duration
		want  error
	}{
		{"TestGuardPasses", time.Minute, nil},
		{"TestGuardFails", time.Minute, errFailed},
		{"TestGuardSkipsASubtest", time.Minute, errSkipped},
		{"TestGuardHangs", 200 * time.Millisecond, errUnfinished},
		{"TestGuardAbsent", time.Minute, errNeverRan},
	}
	var jobs []job
	for _, c := range cases {
		jobs = append(jobs, job{backend: "go", tests: []string{c.test}, limit: c.limit})
	}
	outputs := runJobs(t, []string{"--pmem", "none"}, jobs)
	for i, c := range cases {
		require.ErrorIs(t, jobs[i].verdict(outputs[i]), c.want, "%s:\n%s", c.test, outputs[i])
	}
	cutShort := exitMark.ReplaceAllString(outputs[0], "")
	require.ErrorIs(t, jobs[0].verdict(cutShort), errUnfinished)
}
