package etcdraft_test

import (
	"errors"
	"io/fs"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/pmemkit/pmem/etcdraft"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
)

func addNode(id uint64) *raftpb.ConfChange {
	return &raftpb.ConfChange{Type: raftpb.ConfChangeAddNode.Enum(), NodeId: &id}
}

func TestAVoterAddedAfterTheSnapshotIsNotLost(t *testing.T) {
	t.Parallel()
	dir, _, live := snapshotted(t)
	for _, id := range []uint64{7, 2} { // the second replaces the first
		kind, data, err := raftpb.MarshalConfChange(addNode(id))
		require.NoError(t, err)
		entry := &raftpb.Entry{Index: new(uint64(10)), Term: new(uint64(2)), Type: &kind, Data: data}
		require.NoError(t, live.Append(append([]*raftpb.Entry{entry}, entries(11, 2, 2)...)))
	}
	for _, s := range []*etcdraft.Storage{afterCrash(t, dir), live} {
		require.NoError(t, errors.Join(s.Configure(newConfig(), 11), s.Compact(9)))
		assert.ErrorContains(t, s.Compact(10), "entry 10 changes the members")
		_, err := s.CreateSnapshot(12, &raftpb.ConfState{Voters: []uint64{1}}, nil)
		assert.ErrorIs(t, err, fs.ErrInvalid)
		for _, want := range []struct {
			index  uint64
			voters []uint64
		}{{9, []uint64{1}}, {12, []uint64{1, 2}}} {
			snapshot, err := s.CreateSnapshot(want.index, nil, nil)
			require.NoError(t, err)
			assert.Equal(t, want.voters, snapshot.GetMetadata().GetConfState().GetVoters())
		}
		assert.NoError(t, s.Compact(12))
	}
}

func TestANodeJoinsAsThePageSays(t *testing.T) {
	t.Parallel()
	set, groups := open(t, testenv.MemDir(t), "first", "joiner")
	defer set.Close()
	require.NoError(t, bootstrap(groups[0], []uint64{1}))
	var nodes [2]*raft.RawNode
	var states [2]counter
	for i, s := range groups {
		config := newConfig()
		config.ID = uint64(i + 1)
		node, err := start(s, config, &states[i])
		require.NoError(t, err)
		nodes[i] = node
	}
	send := func(messages []*raftpb.Message) {
		for _, m := range messages {
			require.NoError(t, nodes[m.GetTo()-1].Step(m))
		}
	}
	settle := func(err error) {
		require.NoError(t, err)
		for range 10 {
			nodes[0].Tick()
			for i, s := range groups {
				require.NoError(t, serve(s, nodes[i], &states[i], send))
			}
		}
	}
	settle(nodes[0].Campaign())
	settle(nodes[0].Propose([]byte("+1")))
	settle(nodes[0].ProposeConfChange(addNode(2)))
	settle(nodes[0].Propose([]byte("+1")))
	assert.Equal(t, 2, states[1].count)
}

func TestCompactingBeforeRaftHearsOfTheApply(t *testing.T) {
	t.Parallel()
	dir, _, s := snapshotted(t)
	require.NoError(t, s.Save(raft.Ready{Entries: entries(10, 40, 3), HardState: hardState(3, 1, 49)}))
	config := newConfig()
	config.AsyncStorageWrites, config.MaxCommittedSizePerReady = true, 8000
	require.NoError(t, s.Configure(config, 6))
	node, err := raft.NewRawNode(config)
	require.NoError(t, err)
	handed := node.Ready().CommittedEntries
	applied := handed[len(handed)-1].GetIndex()
	before := describe(s, math.MaxUint64)
	require.NoError(t, errors.Join(s.Compact(applied-1), s.Compact(applied)))
	assert.Equal(t, before, describe(s, math.MaxUint64))
	assert.NotPanics(t, func() { assert.NoError(t, node.Campaign()) })

	require.NoError(t, s.Compact(49))
	first, _ := s.FirstIndex()
	assert.Greater(t, first, uint64(35), "memory is bounded")
	first, _ = afterCrash(t, dir).FirstIndex()
	assert.EqualValues(t, 50, first)
}

func TestAFullSetTakesASnapshotInPlaceOfItsEntries(t *testing.T) {
	t.Parallel()
	dir := testenv.MemDir(t)
	set, err := etcdraft.OpenSet(dir, &wal.Options{MaxSize: 8 << 20})
	require.NoError(t, err)
	defer set.Close()
	s, err := etcdraft.New(set, "group")
	require.NoError(t, err)
	next := uint64(0)
	for err == nil {
		next++
		err = s.Append([]*raftpb.Entry{{Index: new(next), Term: new(uint64(1)), Data: make([]byte, 10_000)}})
	}
	require.ErrorIs(t, err, wal.ErrFull)

	_, err = s.CreateSnapshot(next-1, nil, make([]byte, 2<<20))
	require.ErrorIs(t, err, wal.ErrFull)
	assert.ErrorContains(t, err, "a larger MaxSize")
	first, _ := s.FirstIndex()
	require.EqualValues(t, 1, first)
	_, err = afterCrash(t, dir).CreateSnapshot(next-1, nil, make([]byte, 2<<20))
	require.NoError(t, err, "without that MaxSize")

	_, err = s.CreateSnapshot(next-1, nil, make([]byte, 100_000))
	require.NoError(t, err)
	assert.NoError(t, s.Append(entries(next, 30, 1)))
}
