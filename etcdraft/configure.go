package etcdraft

import (
	"cmp"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
)

// Configure sets c's Storage and Applied, for a program whose state is as of the entry at applied. As in raft, 0 stands
// for the snapshot's index. Raft then hands over just the entries after that one.
//
// It raises the commit index, which a crash may have left behind, to applied. InitialState then has the changes of
// membership up to applied. It writes nothing, and fails if applied is past the last entry, or if the log cannot bring
// the state up to date: load the snapshot then. No node may be running on s.
func (s *Storage) Configure(c *raft.Config, applied uint64) error {
	if c == nil {
		return s.invalid("the raft.Config is nil")
	}
	linger := lingerFor(c)
	err := s.change(func(c *change) error {
		c.linger, c.lingering = linger, nil
		return c.startAfter(cmp.Or(applied, c.snapshot.GetIndex()))
	})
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
	changed := false
	err := s.each(&c.state, applied+1, snapshot+1, func(entry *raftpb.Entry, _ int) bool {
		changed = entry.GetType() != raftpb.EntryNormal
		return !changed
	})
	if err != nil {
		return s.wrap(explainLoss(err))
	}
	if changed {
		return s.invalid("entry %d has been applied, and the members have changed since; load the snapshot at %d",
			applied, snapshot)
	}
	if c.members, err = c.membersAt(applied); err != nil {
		return err
	}
	c.started, c.hidden = applied, min(applied, snapshot)
	c.raiseCommit(applied)
	// A salvage can leave an earlier hard state, from which a leader would add entries of an earlier term.
	if last := c.terms.at(c.next - 1); c.hard.GetTerm() < last {
		c.hard, c.unsaved = &raftpb.HardState{Term: &last, Commit: new(c.hard.GetCommit())}, true
	}
	return nil
}
