package boltcheck_test

import (
	"flag"
	"io"
	"log/slog"
	"math"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/raftstore"
	"github.com/pmemkit/pmem/raftstore/internal/storetest"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line overrides it
	_ = flag.Set("rapid.nofailfile", "true")
	slog.SetDefault(slog.New(slog.DiscardHandler))
	m.Run()
}

type store interface {
	raft.LogStore
	raft.StableStore
	io.Closer
}

// withEach runs a test on each store, with no option and no extra call.
func withEach(t *testing.T, test func(t *testing.T, s store, dir string)) {
	t.Run("raft-boltdb", func(t *testing.T) {
		dir := t.TempDir()
		test(t, openBolt(t, filepath.Join(dir, "raft.db")), dir)
	})
	t.Run("raftstore", func(t *testing.T) {
		dir := t.TempDir()
		test(t, storetest.Open(t, dir), dir)
	})
}

// node is server "a".
type node struct {
	store     store
	snapshots *raft.InmemSnapshotStore
	transport *raft.InmemTransport
	config    *raft.Config
	members   raft.Configuration
}

func newNode(t *testing.T, s store, timeout time.Duration, members ...string) *node {
	n := &node{store: s, snapshots: raft.NewInmemSnapshotStore(), config: raft.DefaultConfig()}
	_, n.transport = raft.NewInmemTransportWithTimeout("a", time.Minute)
	n.config.LocalID, n.config.LogOutput = "a", io.Discard
	n.config.HeartbeatTimeout, n.config.ElectionTimeout, n.config.LeaderLeaseTimeout = timeout, timeout, timeout
	for _, name := range members {
		n.members.Servers = append(n.members.Servers, raft.Server{ID: raft.ServerID(name), Address: raft.ServerAddress(name)})
	}
	require.NoError(t, raft.BootstrapCluster(n.config, s, s, n.snapshots, n.transport, n.members))
	return n
}

func (n *node) start(t *testing.T) *raft.Raft {
	r, err := raft.NewRaft(n.config, stateless{}, n.store, n.store, n.snapshots, n.transport)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, r.Shutdown().Error()) })
	return r
}

func requireApplies(t *testing.T, r *raft.Raft) {
	require.Eventually(t, func() bool { return r.Apply([]byte("x"), time.Second).Error() == nil }, 20*time.Second, 10*time.Millisecond)
}

type stateless struct{ raft.FSM }

func (stateless) Apply(*raft.Log) any         { return nil }
func (stateless) Restore(io.ReadCloser) error { return nil }

func TestSnapshotsKeepAcknowledgedEntries(t *testing.T) {
	withEach(t, func(t *testing.T, s store, _ string) {
		n := newNode(t, s, time.Minute, "a", "b")
		_, leader := raft.NewInmemTransportWithTimeout("b", time.Minute)
		leader.Connect("a", n.transport)
		header := raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte("b"), Addr: []byte("b")}
		replicate := func(first, last uint64) {
			var response raft.AppendEntriesResponse
			require.NoError(t, leader.AppendEntries("a", "a", &raft.AppendEntriesRequest{
				RPCHeader: header, Term: 1, PrevLogEntry: first - 1, PrevLogTerm: 1, Entries: storetest.Entries(first, last, 1, 4),
			}, &response))
			require.True(t, response.Success)
		}
		install := func(index uint64) {
			var response raft.InstallSnapshotResponse
			require.NoError(t, leader.InstallSnapshot("a", "a", &raft.InstallSnapshotRequest{
				RPCHeader: header, SnapshotVersion: 1, Term: 1, LastLogIndex: index, LastLogTerm: 1,
				Configuration: raft.EncodeConfiguration(n.members), ConfigurationIndex: 1,
			}, &response, strings.NewReader("")))
			require.True(t, response.Success)
		}
		r := n.start(t)
		replicate(2, 10)
		install(5)
		replicate(11, 11)
		require.NoError(t, r.Shutdown().Error())
		require.Equal(t, [2]uint64{1, 11}, storetest.Ends(t, s))

		r = n.start(t)
		install(50)
		replicate(51, 52)
		require.NoError(t, r.Shutdown().Error())
		require.Equal(t, [2]uint64{1, 52}, storetest.Ends(t, s))
		require.EqualValues(t, 52, n.start(t).LastIndex())
	})
}

func TestALargeEntryKeepsTheLeader(t *testing.T) {
	withEach(t, func(t *testing.T, s store, _ string) {
		r := newNode(t, s, 50*time.Millisecond, "a").start(t)
		requireApplies(t, r)
		applied := r.Apply(make([]byte, 70<<20), time.Minute)
		require.NoError(t, applied.Error())
		var entry raft.Log
		require.NoError(t, s.GetLog(applied.Index(), &entry))
		require.Equal(t, 70<<20, len(entry.Data)) //nolint:testifylint // Len would print it
	})
}

func TestHistoriesWithGapsMatch(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		dir, bolt := testenv.MemDir(t), openBolt(t, filepath.Join(testenv.MemDir(t), "raft.db"))
		s, err := raftstore.Open(dir, nil)
		require.NoError(r, err)
		defer func() { _, _ = s.Close(), bolt.Close() }()
		near := func(r *rapid.T) uint64 {
			at := storetest.Ends(r, bolt)
			return rapid.Uint64Range(max(at[0], 2)-2, at[1]+2).Draw(r, "index")
		}
		deleteRange := func(r *rapid.T, low, high uint64) {
			require.NoError(r, bolt.DeleteRange(low, high))
			require.NoError(r, s.DeleteRange(low, high))
		}
		storeLogs := func(r *rapid.T) {
			first := storetest.Ends(r, bolt)[1] + rapid.Uint64Range(1, 4).Draw(r, "step")
			list := storetest.Entries(first, first+rapid.Uint64Range(0, 2).Draw(r, "more"), 1, 10)
			require.NoError(r, bolt.StoreLogs(list))
			require.NoError(r, s.StoreLogs(list))
		}
		r.Repeat(map[string]func(*rapid.T){
			"store": storeLogs, "store again": storeLogs,
			"delete a prefix": func(r *rapid.T) { deleteRange(r, 0, near(r)) },
			"delete a suffix": func(r *rapid.T) { deleteRange(r, near(r), math.MaxUint64) },
			"delete nothing": func(r *rapid.T) {
				if index := near(r); bolt.GetLog(index, new(raft.Log)) != nil {
					deleteRange(r, index, index)
				}
			},
			"crash between a gap and its entries": func(r *rapid.T) {
				_, next := s.Log().Bounds()
				require.NoError(r, s.Log().Skip(next+2))
				require.NoError(r, s.Close())
				s, err = raftstore.Open(dir, nil)
				require.NoError(r, err)
			},
			"": func(r *rapid.T) { storetest.RequireSameLogs(r, bolt, s) },
		})
	})
}
