package boltcheck_test

import (
	"io/fs"
	"math"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/raftstore/internal/storetest"
	"github.com/pmemkit/pmem/wal"
)

// These are differences that docs/raft.md lists. Each begins with entries 1 to 5.
func TestDocumentedDifferences(t *testing.T) {
	for name, row := range map[string]struct {
		do         func(store) error
		bolt, ours error
	}{
		"a missing key": {do: func(s store) error {
			_, err := s.Get([]byte("key"))
			return err
		}, bolt: raftboltdb.ErrKeyNotFound},
		"a large value": {do: func(s store) error { return s.Set([]byte("key"), make([]byte, 4<<10)) }, ours: wal.ErrTooLarge},
		"an overwrite":  {do: func(s store) error { return s.StoreLogs(storetest.Entries(5, 6, 2, 10)) }, ours: fs.ErrInvalid},
		"a gap in a call": {do: func(s store) error {
			return s.StoreLogs([]*raft.Log{{Index: 6}, {Index: 8}})
		}, ours: fs.ErrInvalid},
		"a huge index":        {do: func(s store) error { return s.StoreLog(&raft.Log{Index: math.MaxInt64 + 1}) }, ours: fs.ErrInvalid},
		"deleting the middle": {do: func(s store) error { return s.DeleteRange(2, 4) }, ours: fs.ErrInvalid},
		"a second Close": {do: func(s store) error {
			require.NoError(t, s.Close())
			return s.Close()
		}, ours: wal.ErrClosed},
	} {
		bolt, ours := openBolt(t, filepath.Join(t.TempDir(), "raft.db")), storetest.Open(t, t.TempDir())
		for s, want := range map[store]error{bolt: row.bolt, ours: row.ours} {
			require.NoError(t, s.StoreLogs(storetest.Entries(1, 5, 1, 10)))
			assert.ErrorIs(t, row.do(s), want, "%s in %T", name, s)
		}
	}
}

func TestAppendedAtKeepsItsOffset(t *testing.T) {
	withEach(t, func(t *testing.T, s store, _ string) {
		at := time.Unix(1e9, 5).In(time.FixedZone("", -3*3600))
		require.NoError(t, s.StoreLog(&raft.Log{Index: 1, AppendedAt: at}))
		var entry raft.Log
		require.NoError(t, s.GetLog(1, &entry))
		require.Equal(t, at.Format(time.RFC3339Nano), entry.AppendedAt.Format(time.RFC3339Nano))
	})
}
