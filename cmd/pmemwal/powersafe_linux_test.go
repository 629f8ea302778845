package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
)

func assertNotPowerSafe(t *testing.T, dir, why string) {
	t.Helper()
	got := pmemwal("line\n", "append", dir)
	assert.Equal(t, exitDone, got.status)
	assert.Contains(t, got.stderr, why)
	assert.Contains(t, succeed(t, "", "info", dir), "not power-safe")
	assert.Contains(t, succeed(t, "", "info", dir, "--json"), `"power_safe":false`)
}

func TestInfoInMemory(t *testing.T) {
	if testenv.WithForce(t, "") {
		assertNotPowerSafe(t, testenv.MemDir(t), "in memory")
	}
}

func TestMountedWithoutBarriers(t *testing.T) {
	testenv.OnFileSystem(t, testenv.NoBarrierExt4, func(disk testenv.SmallDisk) {
		assertNotPowerSafe(t, disk.Path("log"), "nobarrier")
	})
}
