package etcdraft

import (
	"fmt"
	"io/fs"
	"slices"
	"sort"

	"go.etcd.io/raft/v3/confchange"
	"go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"
	"google.golang.org/protobuf/proto"
)

// confChanges has entries that change the members, in order. Its methods leave it as it is.
type confChanges []*raftpb.Entry

func (cs confChanges) upTo(index uint64) confChanges {
	return cs[:sort.Search(len(cs), func(i int) bool { return cs[i].GetIndex() > index })]
}

func (cs confChanges) after(index uint64) confChanges { return cs[len(cs.upTo(index)):] }

// with adds an entry if it changes the members.
func (cs confChanges) with(entry *raftpb.Entry) confChanges {
	if entry.GetType() == raftpb.EntryNormal {
		return cs
	}
	return append(slices.Clip(cs), proto.CloneOf(entry))
}

// membersAt returns the configuration as of an entry, or the snapshot's if that is later.
func (c *change) membersAt(index uint64) (*raftpb.ConfState, error) {
	members, err := membersAfter(c.snapshot.GetConfState(), c.confChanges.upTo(index))
	if err != nil {
		err = fmt.Errorf("%w; give CreateSnapshot the members as of entry %d: %w", err, index, fs.ErrInvalid)
		return nil, c.storage.wrap(err)
	}
	return members, nil
}

// outdated reports whether conf is the last snapshot's, though Configure gave raft other members, which it still had
// at index. A difference from the log alone proves nothing, since a program may decline a change.
func (st *state) outdated(conf *raftpb.ConfState, index uint64) bool {
	if st.members == nil || index < st.started || len(st.confChanges.upTo(index).after(st.started)) > 0 {
		return false
	}
	return sameMembers(conf, st.snapshot.GetConfState()) && !sameMembers(conf, st.members)
}

func sameMembers(a, b *raftpb.ConfState) bool {
	return raftpb.EnsureConfState(proto.CloneOf(a)).Equivalent(raftpb.EnsureConfState(proto.CloneOf(b))) == nil
}

// membersAfter does what RawNode.ApplyConfChange did with each entry.
func membersAfter(members *raftpb.ConfState, entries []*raftpb.Entry) (*raftpb.ConfState, error) {
	members = raftpb.EnsureConfState(proto.CloneOf(members))
	if len(entries) == 0 {
		return members, nil
	}
	changer := confchange.Changer{Tracker: tracker.MakeProgressTracker(1, 0)}
	var err error
	changer.Tracker.Config, changer.Tracker.Progress, err = confchange.Restore(changer, members)
	if err != nil {
		return nil, fmt.Errorf("the snapshot's members: %w", err)
	}
	for _, entry := range entries {
		changer.Tracker.Config, changer.Tracker.Progress, err = applyConfChange(changer, entry)
		if err != nil {
			return nil, fmt.Errorf("the change of members in entry %d: %w", entry.GetIndex(), err)
		}
	}
	return changer.Tracker.ConfState(), nil
}

func applyConfChange(changer confchange.Changer, entry *raftpb.Entry) (tracker.Config, tracker.ProgressMap, error) {
	var message interface {
		proto.Message
		AsV2() *raftpb.ConfChangeV2
	} = new(raftpb.ConfChangeV2)
	if entry.GetType() == raftpb.EntryConfChange {
		message = new(raftpb.ConfChange)
	}
	if err := proto.Unmarshal(entry.GetData(), message); err != nil {
		return tracker.Config{}, nil, err
	}
	change := message.AsV2()
	if _, known := raftpb.ConfChangeTransition_name[int32(change.GetTransition())]; !known { // EnterJoint would panic
		return tracker.Config{}, nil, fmt.Errorf("its transition, %d, is unknown", change.GetTransition())
	}
	if change.LeaveJoint() {
		return changer.LeaveJoint()
	}
	if autoLeave, joint := change.EnterJoint(); joint {
		return changer.EnterJoint(autoLeave, change.GetChanges()...)
	}
	return changer.Simple(change.GetChanges()...)
}
