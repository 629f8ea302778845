package main

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/raft/v3/raftpb"
)

// followerWithAppends returns a node whose every group has been sent entry 2, and the queue of its replies.
func followerWithAppends(t *testing.T) (*node, chan envelope) {
	replies := make(chan envelope, groupCount)
	n, err := openNode(config{dir: t.TempDir(), snapshotEvery: 10}, 1, transport{2: replies})
	require.NoError(t, err)
	one, two := new(uint64(1)), new(uint64(2))
	for _, g := range n.groups {
		require.NoError(t, g.raft.Step(&raftpb.Message{
			Type: raftpb.MsgApp.Enum(), From: two, To: one, Term: two, Index: one, LogTerm: one,
			Entries: []*raftpb.Entry{{Index: two, Term: two}},
		}))
	}
	return n, replies
}

func TestAllGroupsReadysShareACommit(t *testing.T) {
	n, replies := followerWithAppends(t)
	defer n.set.Close()
	before := n.set.Stats().Log.Commits
	_, err := n.handleReadys()
	require.NoError(t, err)
	require.Equal(t, before+1, n.set.Stats().Log.Commits)
	require.Len(t, replies, groupCount)
	for _, g := range n.groups {
		last, err := g.storage.LastIndex()
		require.NoError(t, err)
		require.Equal(t, uint64(2), last)
	}
}

// A kill seldom falls between a reply and its commit, so this checks their order directly.
func TestNothingIsAcknowledgedUnlessSaved(t *testing.T) {
	n, replies := followerWithAppends(t)
	require.NoError(t, n.set.Close())
	_, err := n.handleReadys()
	require.ErrorContains(t, err, "closed")
	require.Empty(t, replies)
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
