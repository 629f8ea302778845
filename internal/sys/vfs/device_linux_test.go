package vfs

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSysfsShowsFUAForADiskAndItsPartitions(t *testing.T) {
	for _, c := range []struct {
		fua, cache string
		want       bool
	}{{"1", "write back", true}, {"0", "write back", false}, {"1", "write through", false}} {
		disk, links := t.TempDir(), t.TempDir()
		for name, text := range map[string]string{"queue/fua": c.fua, "queue/write_cache": c.cache, "p1/partition": "1"} {
			path := filepath.Join(disk, name)
			require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
			require.NoError(t, os.WriteFile(path, []byte(text+"\n"), 0o600))
		}
		require.NoError(t, os.Symlink(disk, links+"/259:0"))
		require.NoError(t, os.Symlink(disk+"/p1", links+"/259:1"))
		assert.Equal(t, c.want, showsFUA(links+"/259:0"), c)
		assert.Equal(t, c.want, showsFUA(links+"/259:1"), c)
		assert.False(t, showsFUA(links+"/0:30"), "a file system with no device")
	}
}
