package etcdraft

import (
	"cmp"
	"fmt"
	"io/fs"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/confchange"
	"go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"
	"google.golang.org/protobuf/proto"
)

// Configure sets c's Storage and Applied, for a program whose state is as of the entry at applied. As in raft, 0 stands
// for the snapshot's index. Raft then hands over just the entries after that one.
//
// It raises the commit index, which a crash may have left behind, to applied. InitialState then has the changes of
// membership up to applied. It writes nothing, and fails if applied is past the last entry, or if the log cannot bring
// the state up to date: load the snapshot then.
func (s *Storage) Configure(c *raft.Config, applied uint64) error {
	if c == nil {
		return s.invalid("the raft.Config is nil")
	}
	err := s.change(func(c *change) error { return c.startAfter(cmp.Or(applied, c.snapshot.GetIndex())) })
	if err != nil {
		return err
	}
	c.Storage, c.Applied = s, applied
	return nil
}

func (c *change) startAfter(applied uint64) error {
	s, snapshot := c.storage, c.snapshot.GetIndex()
	if applied >= c.next {
		return s.invalid("entry %d has been applied, and the last is %d", applied, c.next-1)
	}
	if applied < c.terms.compacted() {
		return s.invalid("entry %d has been applied, but those up to %d are compacted, and the snapshot is at %d",
			applied, c.terms.compacted(), snapshot)
	}
	changes, err := c.confChanges(max(min(applied, snapshot), c.terms.compacted())+1, max(applied, snapshot)+1)
	if err != nil {
		return s.wrap(explainLoss(err))
	}
	if applied < snapshot && len(changes) > 0 {
		return s.invalid("entry %d has been applied, and the members have changed since; load the snapshot at %d",
			applied, snapshot)
	}
	if c.members, err = membersAfter(c.snapshot.GetConfState(), changes); err != nil {
		return s.wrap(fmt.Errorf("%w; give CreateSnapshot the members as of entry %d: %w", err, applied, fs.ErrInvalid))
	}
	c.hidden = min(applied, snapshot)
	c.raiseCommit(applied)
	// A salvage can leave an earlier hard state, from which a leader would add entries of an earlier term.
	if last := c.terms.at(c.next - 1); c.hard.GetTerm() < last {
		c.hard, c.unsaved = &raftpb.HardState{Term: &last, Commit: new(c.hard.GetCommit())}, true
	}
	return nil
}

// confChanges returns the entries from lo up to hi that change the members.
func (c *change) confChanges(lo, hi uint64) (changes []*raftpb.Entry, err error) {
	err = c.storage.each(&c.state, lo, hi, func(entry *raftpb.Entry, _ int) bool {
		if entry.GetType() != raftpb.EntryNormal {
			changes = append(changes, entry)
		}
		return true
	})
	return changes, err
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
