package etcdraft_test

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/pmemkit/pmem/etcdraft"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

// handedOver starts raft, and returns the indexes that it asks to have applied.
func handedOver(t require.TestingT, config *raft.Config) (indexes []uint64) {
	node, err := raft.NewRawNode(config)
	require.NoError(t, err)
	for _, entry := range node.Ready().CommittedEntries {
		indexes = append(indexes, entry.GetIndex())
	}
	return indexes
}

func configOf(s raft.Storage, applied uint64) *raft.Config {
	config := newConfig()
	config.Storage, config.Applied = s, applied
	return config
}

func commitOf(t *testing.T, s raft.Storage) uint64 {
	hard, _, err := s.InitialState()
	require.NoError(t, err)
	return hard.GetCommit()
}

// afterCrash opens a copy of a live set.
func afterCrash(t *testing.T, dir string) *etcdraft.Storage {
	crashed := testenv.MemDir(t) + "/crashed"
	require.NoError(t, testenv.CopyLive(crashed, dir))
	set, groups := open(t, crashed, "group")
	t.Cleanup(func() { assert.NoError(t, set.Close()) })
	return groups[0]
}

// snapshotted has 9 entries, of which 8 are committed and 3 compacted, and a snapshot at 6.
func snapshotted(t *testing.T) (dir string, set *streams.Set, s *etcdraft.Storage) {
	dir = testenv.MemDir(t)
	set, groups := open(t, dir, "group")
	t.Cleanup(func() { _ = set.Close() }) // the test may have closed it
	s = groups[0]
	require.NoError(t, s.Save(raft.Ready{Entries: entries(1, 9, 2), HardState: hardState(2, 1, 8)}))
	_, err := s.CreateSnapshot(6, &raftpb.ConfState{Voters: []uint64{1}}, nil)
	require.NoError(t, errors.Join(err, s.Compact(3)))
	return dir, set, s
}

func TestRaftHandsOverOnlyWhatFollowsTheSnapshot(t *testing.T) {
	t.Parallel()
	dir, set, live := snapshotted(t)
	_, err := live.Entries(4, 7, math.MaxUint64)
	require.NoError(t, err, "a slow follower can have these")

	// This is how etcd fills its MemoryStorage at a restart.
	want := raft.NewMemoryStorage()
	snapshot, err := live.Snapshot()
	require.NoError(t, errors.Join(err, want.ApplySnapshot(snapshot), want.Append(entries(1, 9, 2))))
	require.NoError(t, want.SetHardState(hardState(2, 1, 8)))

	before := describe(live, 0)
	again, err := etcdraft.New(set, "group")
	require.NoError(t, err)
	require.Equal(t, before, describe(again, 0), "a node may be running")
	require.NoError(t, again.Configure(newConfig(), 0))
	for _, s := range []*etcdraft.Storage{afterCrash(t, dir), again} {
		assert.Equal(t, describe(want, 0), describe(s, 0))
		assert.Equal(t, []uint64{7, 8}, handedOver(t, configOf(s, 0)))
		assert.NoError(t, s.Compact(5), "a program need not know that it has restarted")
	}
}

func TestConfigure(t *testing.T) {
	t.Parallel()
	dir, _, live := snapshotted(t)
	require.NoError(t, live.Save(raft.Ready{HardState: hardState(2, 1, 9)}))
	for applied, want := range map[uint64][]uint64{0: {7, 8}, 3: {4, 5, 6, 7, 8}, 6: {7, 8}, 7: {8}, 9: nil} {
		s, config := afterCrash(t, dir), newConfig()
		require.EqualValues(t, 8, commitOf(t, s))
		require.NoError(t, s.Configure(config, applied))
		assert.Equal(t, applied, config.Applied)
		assert.Equal(t, max(applied, 8), commitOf(t, s))
		assert.Equal(t, want, handedOver(t, config))
	}
	before, config := describe(live, 0), newConfig()
	for why, err := range map[string]error{
		"the last is 9":   live.Configure(config, 10),
		"3 are compacted": live.Configure(config, 2),
		"is nil":          live.Configure(nil, 6),
	} {
		assert.ErrorIs(t, err, fs.ErrInvalid)
		assert.ErrorContains(t, err, why)
	}
	assert.Nil(t, config.Storage)
	assert.Equal(t, before, describe(live, 0))
}

func TestConfigureFindsTheMembersThatRaftHad(t *testing.T) {
	t.Parallel()
	dir, _, s := snapshotted(t)
	memory := raft.NewMemoryStorage()
	snapshot, err := s.Snapshot()
	require.NoError(t, errors.Join(err, memory.ApplySnapshot(snapshot)))
	node, err := raft.NewRawNode(configOf(memory, 0))
	require.NoError(t, err)
	joint, err := raftpb.ConfChangesFromString("v3 l4 r2")
	require.NoError(t, err)
	index := uint64(9)
	for _, change := range []raftpb.ConfChangeI{
		&raftpb.ConfChange{Type: raftpb.ConfChangeAddNode.Enum(), NodeId: new(uint64(2))},
		&raftpb.ConfChange{Type: raftpb.ConfChangeAddNode.Enum()}, // one that was called off
		&raftpb.ConfChangeV2{Changes: joint},
		&raftpb.ConfChangeV2{},
	} {
		index++
		kind, data, err := raftpb.MarshalConfChange(change)
		require.NoError(t, err)
		require.NoError(t, s.Append([]*raftpb.Entry{{Index: new(index), Term: new(uint64(2)), Type: &kind, Data: data}}))
		restarted, config := afterCrash(t, dir), newConfig()
		require.NoError(t, restarted.Configure(config, index))
		_, members, err := restarted.InitialState()
		require.NoError(t, errors.Join(err, node.ApplyConfChange(change).Equivalent(members)))
		assert.Empty(t, handedOver(t, config))
	}

	unknown, err := proto.Marshal(&raftpb.ConfChangeV2{Transition: new(raftpb.ConfChangeTransition(9))})
	require.NoError(t, err)
	bad := &raftpb.Entry{Index: new(index + 1), Term: new(uint64(2)), Type: raftpb.EntryConfChangeV2.Enum(), Data: unknown}
	require.NoError(t, s.Append([]*raftpb.Entry{bad}))
	assert.ErrorContains(t, s.Configure(newConfig(), index+1), "the change of members in entry 14")
	_, err = s.CreateSnapshot(index+1, nil, nil)
	assert.ErrorContains(t, err, "the change of members in entry 14")
	_, err = s.CreateSnapshot(index+1, &raftpb.ConfState{Voters: []uint64{1, 3}}, nil)
	require.NoError(t, errors.Join(err, s.Configure(newConfig(), index+1)))
	assert.ErrorContains(t, s.Configure(newConfig(), 9), "load the snapshot at 14")
}

func TestCloseStoresEachCommitIndex(t *testing.T) {
	t.Parallel()
	dir, names := testenv.MemDir(t), make([]string, 1000)
	for i := range names {
		names[i] = fmt.Sprint("group-", i)
	}
	set, groups := open(t, dir, names...)
	saveAll := func(rd raft.Ready) {
		var updates []etcdraft.Update
		for _, s := range groups {
			updates = append(updates, etcdraft.Update{Storage: s, Ready: rd})
		}
		require.NoError(t, etcdraft.SaveAll(updates...))
	}
	saveAll(raft.Ready{Entries: entries(1, 1, 1), HardState: hardState(1, 1, 0)})
	saveAll(raft.Ready{HardState: hardState(1, 1, 1)})
	require.Zero(t, commitOnDisk(t, set, names[0]), "it took a barrier")
	require.NoError(t, set.Close())
	assert.ErrorIs(t, groups[0].Save(raft.Ready{HardState: hardState(1, 1, 1)}), wal.ErrClosed)

	set, groups = open(t, dir, names...)
	defer set.Close()
	for _, s := range groups {
		require.Empty(t, handedOver(t, configOf(s, 1)))
	}
}

func commitOnDisk(t *testing.T, set *streams.Set, group string) uint64 {
	data, _ := set.Stream(group).Meta("etcdraft/hard-state")
	hard := new(raftpb.HardState)
	require.NoError(t, proto.Unmarshal(data, hard))
	return hard.GetCommit()
}

// Under AsyncStorageWrites the apply thread may be ahead of the append thread.
func TestTheCommitIndexIsNeverBehindASnapshotOrACompaction(t *testing.T) {
	t.Parallel()
	for name, ahead := range map[string]func(*etcdraft.Storage) error{
		"Compact":       func(s *etcdraft.Storage) error { return s.Compact(9) },
		"ApplySnapshot": func(s *etcdraft.Storage) error { return s.ApplySnapshot(snapshotAt(9, 2)) },
		"CreateSnapshot": func(s *etcdraft.Storage) error {
			_, err := s.CreateSnapshot(9, nil, nil)
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir, set, s := snapshotted(t)
			require.NoError(t, ahead(s))
			assert.EqualValues(t, 9, commitOnDisk(t, set, "group"))
			late := &raftpb.Message{Type: raftpb.MsgStorageAppend.Enum(), Term: new(uint64(3)), Commit: new(uint64(8))}
			require.NoError(t, s.SaveMessage(late))
			assert.EqualValues(t, 9, commitOnDisk(t, set, "group"))
			assert.Empty(t, handedOver(t, configOf(afterCrash(t, dir), 9)))
			assert.ErrorIs(t, s.SaveMessage(&raftpb.Message{Type: raftpb.MsgApp.Enum()}), fs.ErrInvalid)
		})
	}
}

// An earlier release could leave either, as can a crash between SetHardState and Append.
func TestAStoredCommitIndexOutsideTheLogIsMended(t *testing.T) {
	t.Parallel()
	for _, commit := range []uint64{1, 10} {
		dir, set, _ := snapshotted(t)
		data, err := proto.Marshal(hardState(2, 1, commit))
		require.NoError(t, errors.Join(err, set.Stream("group").SetMeta("etcdraft/hard-state", data), set.Close()))

		set, err = streams.Open(dir, &wal.Options{ReadOnly: true})
		require.NoError(t, err)
		s, err := etcdraft.New(set, "group")
		require.NoError(t, err)
		assert.Empty(t, handedOver(t, configOf(s, 6)))
		require.NoError(t, set.Close())

		set, groups := open(t, dir, "group")
		require.NoError(t, groups[0].Append(entries(10, 1, 2)))
		assert.EqualValues(t, 6, commitOnDisk(t, set, "group"))
		require.NoError(t, set.Close())
	}
}

func TestAGroupHasOneWriter(t *testing.T) {
	t.Parallel()
	dir, set, old := snapshotted(t)
	again, err := etcdraft.New(set, "group")
	require.NoError(t, err)
	require.Same(t, old, again)
	assert.ErrorIs(t, set.Stream("group").TruncateBack(8), wal.ErrOwner)

	require.NoError(t, old.Save(raft.Ready{HardState: hardState(2, 1, 9)}))
	var b streams.Batch
	b.Delete("group")
	require.NoError(t, set.Commit(&b))
	next, err := etcdraft.New(set, "group")
	require.NoError(t, err)
	require.Equal(t, describe(raft.NewMemoryStorage(), 0), describe(next, 0))
	require.NoError(t, next.Save(raft.Ready{Entries: entries(1, 9, 2), HardState: hardState(7, 7, 0)}))

	_, entriesErr := old.Entries(7, 9, 0)
	_, snapshotErr := old.Snapshot()
	_, _, stateErr := old.InitialState()
	for _, err := range []error{
		entriesErr, snapshotErr, stateErr, old.Sync(), old.Compact(5), old.Append(entries(10, 1, 2)),
		old.SetHardState(hardState(3, 3, 9)), old.Configure(newConfig(), 0),
		etcdraft.SaveAll(etcdraft.Update{Storage: old}),
	} {
		assert.ErrorIs(t, err, streams.ErrDeleted)
	}
	before := describe(next, 0)
	require.NoError(t, set.Close())
	assert.Equal(t, before, describe(afterCrash(t, dir), 0))
}

func TestAFullGroupWithManyTermsCompactsAndCloses(t *testing.T) {
	t.Parallel()
	dir, opts := testenv.MemDir(t), &wal.Options{MaxSize: 256 << 10}
	set, err := streams.Open(dir, opts)
	require.NoError(t, err)
	s, err := etcdraft.New(set, "group")
	require.NoError(t, err)
	require.NoError(t, s.SetHardState(hardState(260, 1, 0)))
	last := uint64(0)
	for _, size := range []int{300, 0} {
		for err = nil; err == nil; {
			entry := &raftpb.Entry{Index: new(last + 1), Term: new(min(last+1, 260)), Data: make([]byte, size)}
			if err = s.Append([]*raftpb.Entry{entry}); err == nil {
				last++
			}
		}
		require.ErrorIs(t, err, wal.ErrFull)
	}
	require.Greater(t, last, uint64(260))
	require.NoError(t, s.SetHardState(hardState(260, 1, 200)))
	require.NoError(t, s.Compact(1))
	require.NoError(t, errors.Join(s.Save(raft.Ready{HardState: hardState(260, 1, last)}), set.Close()))
	assert.Equal(t, last, commitOf(t, afterCrash(t, dir)))
}
