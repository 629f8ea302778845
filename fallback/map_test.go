package fallback

import (
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
)

// What fallback shares with libpmem is tested in internal/testkit/backendtest.

func TestFailedMapFileLeavesNoTrace(t *testing.T) {
	dir := testenv.MemDir(t)
	old, fresh := filepath.Join(dir, "old"), filepath.Join(dir, "fresh")
	require.NoError(t, os.WriteFile(old, []byte("kept"), 0o600))
	for _, flags := range []MapFlags{FileCreate, FileCreate | FileSparse} {
		for _, path := range []string{old, fresh} {
			_, _, err := MapFile(path, 1<<60, flags, 0o600)
			require.Error(t, err)
			if flags == FileCreate && runtime.GOOS != "linux" && strconv.IntSize == 64 {
				require.ErrorContains(t, err, "bytes are needed", "the check for room comes first")
			}
		}
		assert.NoFileExists(t, fresh)
		fi, err := os.Stat(old)
		require.NoError(t, err)
		assert.EqualValues(t, len("kept"), fi.Size())
	}
}
