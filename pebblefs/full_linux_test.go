package pebblefs_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
)

func TestFullDevice(t *testing.T) {
	testenv.OnSmallDisk(t, "tmpfs", "1", func(disk testenv.SmallDisk) {
		rig := newRig(filepath.Join(t.TempDir(), "data"), disk.Path("wal"))
		// Plain Pebble leaves a short WAL, so there is then room for only part of a usual one.
		rig.Plain = true
		require.Empty(t, rig.Run(t, 0))
		require.NoError(t, os.WriteFile(disk.Path("room"), make([]byte, 100<<10), 0o600))
		require.NoError(t, os.Truncate(filepath.Join(rig.WALDir, logs(t, rig.WALDir)[0]), 0)) // frees what it has preallocated
		disk.Fill(t)
		require.NoError(t, os.Remove(disk.Path("room")))
		rig.Plain = false
		acked := rig.Acked
		assert.Contains(t, rig.Run(t, 1<<20), "no space left on device")
		assert.Greater(t, rig.Acked, acked, "a WAL of less than the usual size takes writes")

		disk.Free(t)
		for _, rig.Plain = range []bool{true, false} {
			require.Empty(t, rig.Run(t, 100))
		}
	})
}
