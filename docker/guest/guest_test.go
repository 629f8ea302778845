//go:build guest && linux

package guest

import (
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/docker/guest/powercut"
)

// mostMachines bounds the memory in use: a machine may take 1.5 GiB.
const mostMachines = 4

// A configuration is a machine, as flags of docker/run, and the tests of package inside that suit it.
type configuration struct {
	name, flags, tests string
}

var configurations = []configuration{
	{"fsdax-ext4+poison", "--pmem fsdax --fs ext4", "TestFsdax TestADR TestPoison TestSalvage TestInspectFsdax TestUnsafeShutdown TestVolatileRegion TestOtherDrivers TestNoFlush"},
	{"fsdax-xfs+poison", "--pmem fsdax --fs xfs", "TestFsdax TestPoison TestSalvage TestInspectFsdax"},
	{"sector+disk", "--pmem sector --disk", "TestSector TestDisk"},
	{"devdax", "--pmem devdax --disk", "TestDevdax TestDevdaxBuffer TestInspectDevdax TestVolatileRegion TestOtherDrivers TestNoFlush"},
	{"eadr", "--pmem fsdax --eadr", "TestEADR TestNoFlushWithEADR"},
}

// TestGuest runs a machine on each core. It starts the longest subtests first, which t.Parallel
// would not promise.
func TestGuest(t *testing.T) {
	cores := make(chan struct{}, min(runtime.GOMAXPROCS(0), mostMachines))
	var running sync.WaitGroup
	defer running.Wait()
	run := func(name string, test func(*testing.T)) {
		cores <- struct{}{}
		running.Go(func() {
			defer func() { <-cores }()
			t.Run(name, test)
		})
	}
	run("power-cuts-engines", testEnginePowerCuts)
	for _, rig := range powercut.Rigs {
		run("power-cuts-"+rig.Name(), func(t *testing.T) { testPowerCuts(t, rig) })
	}
	for _, c := range configurations {
		run(c.name, c.test)
	}
	run("guard-catches-missing-syncs", testUnsynced)
	run("guard-catches-bad-tests", testGuard)
}

func (c configuration) test(t *testing.T) {
	var jobs []job
	for _, backend := range backends {
		jobs = append(jobs, job{backend: backend, tests: strings.Fields(c.tests), limit: jobLimit})
	}
	for i, output := range runJobs(t, strings.Fields(c.flags), jobs) {
		t.Run(jobs[i].backend, func(t *testing.T) {
			require.NoError(t, jobs[i].verdict(output), output)
			t.Logf("%d tests and subtests passed in %s", strings.Count(output, "--- PASS: "), c.tests)
		})
	}
}

func TestEveryGuestTestHasAConfiguration(t *testing.T) {
	var configured []string
	for _, c := range configurations {
		configured = append(configured, strings.Fields(c.tests)...)
	}
	for _, backend := range backends {
		list, err := exec.Command(insideTests(backend), "-test.list=^Test").Output()
		require.NoError(t, err)
		tests := slices.DeleteFunc(strings.Fields(string(list)), func(name string) bool {
			return strings.HasPrefix(name, "TestGuard")
		})
		require.ElementsMatch(t, tests, slices.Compact(slices.Sorted(slices.Values(configured))))
	}
}
