package raftstore_test

import (
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/raftstore/internal/storetest"
)

// commitTracker is what raft 1.8 asks of a store for RestoreCommittedLogs.
type commitTracker interface {
	raft.LogStore
	StageCommitIndex(index uint64) error
	GetCommitIndex() (uint64, error)
}

func requireCommitIndex(t *testing.T, store commitTracker, want uint64) {
	t.Helper()
	got, err := store.GetCommitIndex()
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func TestTheCommitIndexGoesWithTheEntries(t *testing.T) {
	for _, zone := range []*time.Location{time.UTC, time.Local, time.FixedZone("", -3600)} {
		dir := t.TempDir()
		store, list := storetest.Open(t, dir), storetest.Entries(1, 12, 1, 10)
		for _, entry := range list {
			entry.AppendedAt = entry.AppendedAt.In(zone)
		}
		requireCommitIndex(t, store, 0)
		require.NoError(t, store.StoreLogs(list[:5]))
		require.NoError(t, store.StageCommitIndex(4))
		requireCommitIndex(t, store, 0)

		before := store.Log().Stats().Syncs
		require.NoError(t, store.StoreLogs(list[5:9]))
		require.Equal(t, before+1, store.Log().Stats().Syncs)
		requireCommitIndex(t, store, 4)

		require.NoError(t, store.StageCommitIndex(99))
		require.NoError(t, store.StoreLogs(list[9:]))
		require.NoError(t, store.Close())
		store = storetest.Open(t, dir)
		requireCommitIndex(t, store, 12)
		var got raft.Log
		require.NoError(t, store.GetLog(12, &got))
		require.True(t, got.AppendedAt.Equal(list[11].AppendedAt))
		require.NoError(t, store.DeleteRange(8, 12))
		requireCommitIndex(t, store, 4)
	}
}
