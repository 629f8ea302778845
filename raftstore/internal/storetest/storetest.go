// Package storetest has what the tests of raftstore share with those that need raft-boltdb.
package storetest

import (
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/raftstore"
)

// Open opens a store that is closed when the test ends.
func Open(t *testing.T, dir string) *raftstore.Store {
	t.Helper()
	store, err := raftstore.Open(dir, nil)
	require.NoError(t, err)
	t.Cleanup(func() { _ = store.Close() })
	return store
}

// Entries returns entries with size bytes of data.
func Entries(first, last, term uint64, size int) (list []*raft.Log) {
	for index := first; index <= last; index++ {
		data := make([]byte, size)
		data[0] = byte(index)
		list = append(list, &raft.Log{Index: index, Term: term, Data: data, Extensions: []byte("x"), AppendedAt: time.Unix(int64(index), 5).UTC()})
	}
	return list
}

// Ends returns the first and the last index.
func Ends(t require.TestingT, store raft.LogStore) [2]uint64 {
	first, err := store.FirstIndex()
	require.NoError(t, err)
	last, err := store.LastIndex()
	require.NoError(t, err)
	return [2]uint64{first, last}
}

// RequireSameLogs also reads just outside both ends.
func RequireSameLogs(t require.TestingT, want, got raft.LogStore) {
	bounds := Ends(t, want)
	require.Equal(t, bounds, Ends(t, got))
	for index := max(bounds[0], 1) - 1; index <= bounds[1]+1; index++ {
		var a raft.Log
		b := raft.Log{Data: []byte("stale"), Extensions: []byte("stale")}
		wantErr, err := want.GetLog(index, &a), got.GetLog(index, &b)
		require.True(t, err == wantErr, "entry %d: %v", index, err) //nolint:errorlint,testifylint // as raft compares them
		if err == nil {
			require.Equal(t, a, b)
		}
	}
}

// RequireKeys checks raft's term and vote.
func RequireKeys(t *testing.T, store raft.StableStore, term uint64, vote string) {
	t.Helper()
	gotTerm, err := store.GetUint64([]byte("CurrentTerm"))
	require.NoError(t, err)
	require.Equal(t, term, gotTerm)
	gotVote, err := store.Get([]byte("LastVoteCand"))
	require.NoError(t, err)
	require.Equal(t, vote, string(gotVote))
}
