package main

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/raft/v3/raftpb"
)

func TestAllGroupsReadysShareACommit(t *testing.T) {
	replies := make(chan envelope, groupCount)
	n, err := openNode(config{dir: t.TempDir(), snapshotEvery: 10}, 1, transport{2: replies})
	require.NoError(t, err)
	defer n.set.Close()
	one, two := new(uint64(1)), new(uint64(2))
	for _, g := range n.groups {
		require.NoError(t, g.raft.Step(&raftpb.Message{
			Type: raftpb.MsgApp.Enum(), From: two, To: one, Term: two, Index: one, LogTerm: one,
			Entries: []*raftpb.Entry{{Index: two, Term: two}},
		}))
	}

	before := n.set.Stats().Log.Commits
	_, err = n.handleReadys()
	require.NoError(t, err)
	require.Equal(t, before+1, n.set.Stats().Log.Commits)
	require.Len(t, replies, groupCount)
	for _, g := range n.groups {
		last, err := g.storage.LastIndex()
		require.NoError(t, err)
		require.Equal(t, *two, last)
	}
}

func TestFullShardRefusesOnlyNewKeys(t *testing.T) {
	s := shard{}
	put := func(key int) result { return s.apply(command{Method: http.MethodPut, Key: fmt.Append(nil, key)}) }
	for key := range maxKeysPerShard {
		require.False(t, put(key).full)
	}
	require.True(t, put(maxKeysPerShard).full)
	require.False(t, put(0).full)
	require.Len(t, s, maxKeysPerShard)
}
