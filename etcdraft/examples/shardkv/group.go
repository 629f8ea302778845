package main

import (
	"errors"
	"fmt"
	"log"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/pmemkit/pmem/etcdraft"
	"github.com/pmemkit/pmem/streams"
)

// maxInflight is how many appends a leader sends to a follower that has not answered.
const maxInflight = 64

// group is one replica of a shard.
type group struct {
	number  int
	storage *etcdraft.Storage
	raft    *raft.RawNode
	shard   shard

	applied, snapshotIndex uint64
	snapshotsReceived      int
}

// openGroups recovers the groups, or creates them all in one commit.
func openGroups(set *streams.Set, id uint64) ([]*group, error) {
	empty, err := shard{}.encode()
	if err != nil {
		return nil, err
	}
	// Every replica begins with the same snapshot, which names the members.
	first := raft.Ready{Snapshot: &raftpb.Snapshot{Data: empty, Metadata: &raftpb.SnapshotMetadata{
		Index: new(uint64(1)), Term: new(uint64(1)), ConfState: &raftpb.ConfState{Voters: []uint64{1, 2, 3}},
	}}}

	groups := make([]*group, groupCount)
	var missing []etcdraft.Update
	for i := range groups {
		storage, err := etcdraft.New(set, fmt.Sprint("group-", i))
		if err != nil {
			return nil, err
		}
		groups[i] = &group{number: i, storage: storage}
		if last, _ := storage.LastIndex(); last == 0 {
			missing = append(missing, etcdraft.Update{Storage: storage, Ready: first})
		}
	}
	if err := etcdraft.SaveAll(missing...); err != nil {
		return nil, err
	}
	for _, g := range groups {
		if err := g.start(id); err != nil {
			return nil, err
		}
	}
	return groups, nil
}

// start loads the latest snapshot. Raft then hands over the committed entries after it.
func (g *group) start(id uint64) error {
	snapshot, err := g.storage.Snapshot()
	if err != nil {
		return err
	}
	if err := g.restore(snapshot); err != nil {
		return err
	}
	config := &raft.Config{
		ID:              id,
		HeartbeatTick:   1,
		ElectionTick:    10,
		PreVote:         true,
		CheckQuorum:     true,
		MaxSizePerMsg:   64 << 10,
		MaxInflightMsgs: maxInflight,
		Logger:          quietLogger{&raft.DefaultLogger{Logger: log.Default()}},
	}
	if err := g.storage.Configure(config, g.applied); err != nil {
		return err
	}
	g.raft, err = raft.NewRawNode(config)
	return err
}

func (g *group) restore(snapshot *raftpb.Snapshot) (err error) {
	g.applied = snapshot.GetMetadata().GetIndex()
	g.snapshotIndex = g.applied
	if g.shard, err = decodeShard(snapshot.GetData()); err != nil {
		return fmt.Errorf("group %d: the snapshot: %w", g.number, err)
	}
	return nil
}

// apply brings the shard up to date with a Ready that has been saved.
func (g *group) apply(rd raft.Ready, answer func(id uint64, r result)) error {
	if !raft.IsEmptySnap(rd.Snapshot) {
		if err := g.restore(rd.Snapshot); err != nil {
			return err
		}
		g.snapshotsReceived++
	}
	for _, entry := range rd.CommittedEntries {
		g.applied = entry.GetIndex()
		if len(entry.GetData()) == 0 { // a new leader's first entry
			continue
		}
		c, err := decodeCommand(entry.GetData())
		if err != nil {
			return fmt.Errorf("group %d: entry %d: %w", g.number, g.applied, err)
		}
		answer(c.ID, g.shard.apply(c))
	}
	return nil
}

// compact takes a snapshot if one is due. It keeps some entries, so that a follower that is only a little
// behind needs no snapshot.
func (g *group) compact(every uint64) error {
	if g.applied-g.snapshotIndex < every {
		return nil
	}
	data, err := g.shard.encode()
	if err != nil {
		return err
	}
	if _, err := g.storage.CreateSnapshot(g.applied, nil, data); err != nil {
		return err
	}
	g.snapshotIndex = g.applied
	err = g.storage.Compact(g.applied - every/2)
	if errors.Is(err, raft.ErrCompacted) { // as CreateSnapshot does on a full disk
		return nil
	}
	return err
}

// quietLogger leaves out raft's account of each election.
type quietLogger struct{ raft.Logger }

func (quietLogger) Info(...any)          {}
func (quietLogger) Infof(string, ...any) {}
