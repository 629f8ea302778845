package boltcheck_test

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/raftstore/internal/storetest"
)

func TestAPassingWriteError(t *testing.T) {
	withEach(t, func(t *testing.T, s store, dir string) {
		chattr := func(change string) {
			if output, err := exec.Command("chattr", "-R", change, dir).CombinedOutput(); err != nil {
				testenv.SkipOutsideCI(t, fmt.Errorf("chattr needs root, and a file system such as ext4: %w: %s", err, output))
			}
		}
		require.NoError(t, s.StoreLogs(storetest.Entries(1, 5, 1, 10)))
		chattr("+i")
		t.Cleanup(func() { chattr("-i") })
		for range 2 {
			require.Error(t, s.StoreLogs(storetest.Entries(6, 7, 1, 10)))
			require.NoError(t, s.GetLog(5, new(raft.Log)))
			require.Equal(t, [2]uint64{1, 5}, storetest.Ends(t, s))
		}
		chattr("-i")
		require.NoError(t, s.SetUint64([]byte("CurrentTerm"), 2))
		require.NoError(t, s.StoreLogs(storetest.Entries(6, 7, 1, 10)))
		require.Equal(t, [2]uint64{1, 7}, storetest.Ends(t, s))
	})
}
