package backendtest

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
)

func TestBlocksAreAllocatedUnlessSparse(t *testing.T) {
	const size = 1 << 20
	for _, b := range backends() {
		for flags, allocated := range map[int]bool{create: true, create | sparse: false} {
			path := filepath.Join(testenv.MemDir(t), "data")
			data, _, err := b.mapFile(path, size, flags, 0o600)
			require.NoError(t, err)
			var st unix.Stat_t
			require.NoError(t, unix.Stat(path, &st))
			assert.Equal(t, allocated, st.Blocks*512 >= size, "%s, flags %#x", b.name, flags)
			assert.NoError(t, b.unmap(data))
		}
	}
}
