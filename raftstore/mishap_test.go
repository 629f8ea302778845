package raftstore_test

import (
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/raftstore"
	"github.com/pmemkit/pmem/raftstore/internal/storetest"
	"github.com/pmemkit/pmem/wal"
)

func TestReplacedStoreSaysSo(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows does not move a directory that is open")
	}
	dir := filepath.Join(testenv.MemDir(t), "store")
	store := storetest.Open(t, dir)
	require.NoError(t, store.StoreLogs(storetest.Entries(1, 5, 1, 10)))
	reader, err := raftstore.Open(dir, &wal.Options{ReadOnly: true})
	require.NoError(t, err)
	defer reader.Close()
	require.NoError(t, os.Rename(dir, dir+".old"))

	assert.ErrorIs(t, store.SetUint64([]byte("CurrentTerm"), 2), wal.ErrReplaced)
	assert.ErrorIs(t, store.StoreLogs(storetest.Entries(6, 6, 1, 10)), wal.ErrReplaced)
	assert.ErrorIs(t, store.DeleteRange(1, 2), wal.ErrReplaced)
	assert.ErrorIs(t, store.Close(), wal.ErrReplaced)

	assert.ErrorIs(t, reader.GetLog(1, new(raft.Log)), wal.ErrReplaced)
	_, err = reader.LastIndex()
	assert.ErrorIs(t, err, wal.ErrReplaced)
	_, err = reader.GetUint64([]byte("CurrentTerm"))
	assert.ErrorIs(t, err, wal.ErrReplaced)
}

// exitingStore ends the goroutine that reads the first entry.
type exitingStore struct{ raft.LogStore }

func (s exitingStore) GetLog(index uint64, entry *raft.Log) error {
	if index == 1 {
		runtime.Goexit()
	}
	return s.LogStore.GetLog(index, entry)
}

func TestTheSourceOfAMigrationMayNotReturn(t *testing.T) {
	requireExits := func(call func() error) {
		var wg sync.WaitGroup
		wg.Go(func() { t.Errorf("the call returned %v", call()) })
		wg.Wait()
	}
	dir, old := testenv.MemDir(t), raft.NewInmemStore()
	require.NoError(t, old.StoreLogs(storetest.Entries(1, 5, 1, 10)))
	requireExits(func() error {
		return raftstore.Migrate(t.Context(), dir, nil, raftstore.Source{Logs: exitingStore{old}, Stable: old})
	})
	_, err := raftstore.Open(dir, nil)
	require.ErrorIs(t, err, raftstore.ErrUnfinished)
	require.NoError(t, raftstore.Migrate(t.Context(), dir, nil, raftstore.Source{Logs: old, Stable: old}))

	store := storetest.Open(t, dir)
	require.NoError(t, store.StoreLogs(storetest.Entries(6, 6, 1, 10)))
	require.NoError(t, store.DeleteRange(1, 2))
	assert.Equal(t, [2]uint64{3, 6}, storetest.Ends(t, store))
}

func TestDamagedEntryIsMissingOnlyOnceSalvaged(t *testing.T) {
	dir := testenv.MemDir(t)
	store, stored := storetest.Open(t, dir), storetest.Entries(1, 5, 1, 10)
	stored[2].Data = []byte("the third")
	require.NoError(t, store.StoreLogs(stored))
	require.NoError(t, store.Close())
	damage(t, dir, "the third")

	reader, err := raftstore.Open(dir, &wal.Options{ReadOnly: true})
	require.NoError(t, err)
	assert.ErrorIs(t, reader.GetLog(3, new(raft.Log)), wal.ErrCorrupt)
	require.NoError(t, reader.Close())

	salvage(t, dir)
	require.NoError(t, wal.AcceptRollback(dir, nil))
	store = storetest.Open(t, dir)
	assert.Same(t, raft.ErrLogNotFound, store.GetLog(3, new(raft.Log)))
	assert.NoError(t, store.GetLog(4, new(raft.Log)))
	require.NoError(t, store.StoreLogs(storetest.Entries(6, 6, 1, 10)))
	require.NoError(t, store.DeleteRange(1, 3))
	assert.Equal(t, [2]uint64{4, 6}, storetest.Ends(t, store))
}
