package raftstore_test

import (
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/packing"
	"github.com/pmemkit/pmem/raftstore"
	"github.com/pmemkit/pmem/raftstore/internal/storetest"
	"github.com/pmemkit/pmem/wal"
)

func TestAMigratedStoreNeedsAKeyUntilItsEntriesAreGone(t *testing.T) {
	for _, compression := range []wal.Compression{0, wal.S2, wal.Zstd} {
		dir, model := filepath.Join(t.TempDir(), "store"), raft.NewInmemStore()
		require.NoError(t, model.StoreLogs(storetest.Entries(5, 50, 1, 100)))
		require.NoError(t, model.SetUint64([]byte("CurrentTerm"), 7))
		require.NoError(t, model.Set([]byte("LastVoteCand"), []byte("node")))
		require.NoError(t, model.SetUint64([]byte("LastVoteTerm"), 7))
		opts := wal.Options{Compression: compression, Key: packing.Key(0)}
		require.NoError(t, raftstore.Migrate(t.Context(), dir, &opts, raftstore.Source{Logs: model, Stable: model}))
		for _, wrong := range []wal.Options{{}, {ReadOnly: true}, {Key: packing.Key(1)}} {
			_, err := raftstore.Open(dir, &wrong)
			require.ErrorIs(t, err, wal.ErrKey)
		}

		store, err := raftstore.Open(dir, &wal.Options{Key: packing.Key(1), OldKeys: [][]byte{packing.Key(0)}})
		require.NoError(t, err)
		storetest.RequireSameLogs(t, model, store)
		for _, logs := range []raft.LogStore{model, store} {
			require.NoError(t, logs.StoreLogs(storetest.Entries(51, 60, 1, 100)))
			require.NoError(t, logs.DeleteRange(5, 50))
		}
		require.Len(t, store.Log().Stats().Keys, 1)
		require.NoError(t, store.Close())

		store, err = raftstore.Open(dir, &wal.Options{Key: packing.Key(1)})
		require.NoError(t, err)
		storetest.RequireSameLogs(t, model, store)
		storetest.RequireKeys(t, store, 7, "node")
		require.NoError(t, store.Close())
	}
}
