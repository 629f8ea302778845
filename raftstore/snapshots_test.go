package raftstore_test

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/raftstore"
	"github.com/pmemkit/pmem/raftstore/internal/storetest"
)

// node is raft's state for server "a", which starts with entries 1 to 10 of term 1.
type node struct {
	store     *raftstore.Store
	snapshots *raft.InmemSnapshotStore
	transport *raft.InmemTransport
	config    *raft.Config
	members   raft.Configuration
}

func newNode(t *testing.T, timeout time.Duration, members ...string) *node {
	n := &node{store: storetest.Open(t, t.TempDir()), snapshots: raft.NewInmemSnapshotStore(), config: raft.DefaultConfig()}
	_, n.transport = raft.NewInmemTransportWithTimeout("a", time.Minute)
	n.config.LocalID, n.config.LogOutput = "a", io.Discard
	n.config.HeartbeatTimeout, n.config.ElectionTimeout, n.config.LeaderLeaseTimeout = timeout, timeout, timeout
	for _, name := range members {
		n.members.Servers = append(n.members.Servers, raft.Server{ID: raft.ServerID(name), Address: raft.ServerAddress(name)})
	}
	require.NoError(t, raft.BootstrapCluster(n.config, n.store, n.store, n.snapshots, n.transport, n.members))
	require.NoError(t, n.store.StoreLogs(storetest.Entries(2, 10, 1, 4)))
	return n
}

func (n *node) start(t *testing.T) *raft.Raft {
	r, err := raft.NewRaft(n.config, stateless{}, n.store, n.store, n.snapshots, n.transport)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, r.Shutdown().Error()) })
	return r
}

func (n *node) snapshotAt(t *testing.T, index uint64) {
	sink, err := n.snapshots.Create(1, index, 1, n.members, 1, n.transport)
	require.NoError(t, err)
	require.NoError(t, sink.Close())
}

type stateless struct{ raft.FSM }

func (stateless) Apply(*raft.Log) any         { return nil }
func (stateless) Restore(io.ReadCloser) error { return nil }

func TestALoneVoterWhoseLogEndsBeforeItsSnapshot(t *testing.T) {
	n := newNode(t, 20*time.Millisecond, "a")
	n.snapshotAt(t, 11)
	r := n.start(t)
	require.Eventually(t, func() bool { return r.Apply([]byte("x"), time.Second).Error() == nil }, 20*time.Second, 10*time.Millisecond)
}

func TestALateSnapshotKeepsTheEntriesAfterIt(t *testing.T) {
	n := newNode(t, time.Minute, "a", "b")
	n.start(t)
	_, leader := raft.NewInmemTransportWithTimeout("b", time.Minute)
	leader.Connect("a", n.transport)
	var response raft.InstallSnapshotResponse
	require.NoError(t, leader.InstallSnapshot("a", "a", &raft.InstallSnapshotRequest{
		RPCHeader:       raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte("b"), Addr: []byte("b")},
		SnapshotVersion: 1, Term: 1, LastLogIndex: 5, LastLogTerm: 1, Configuration: raft.EncodeConfiguration(n.members), ConfigurationIndex: 1,
	}, &response, strings.NewReader("")))
	require.True(t, response.Success)
	assert.EqualValues(t, 10, storetest.Ends(t, n.store)[1])
}
