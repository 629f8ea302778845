package etcdraft

import (
	"fmt"
	"slices"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

// change adds one group's steps to a batch, and holds the state that they lead to.
type change struct {
	state
	storage *Storage
	batch   *streams.Batch
	written bool // the batch has steps of this group's
}

// prepare adds a group's steps to a batch. The caller holds s.writing until it has committed that.
func (s *Storage) prepare(batch *streams.Batch, steps func(*change) error) (*change, error) {
	if err := s.lease.Err(); err != nil {
		return nil, s.wrap(err)
	}
	if s.closed {
		return nil, s.wrap(wal.ErrClosed)
	}
	c := &change{state: *s.current(), storage: s, batch: batch}
	if err := steps(c); err != nil {
		return nil, err
	}
	return c, c.finish()
}

func (c *change) group() string { return c.storage.stream.Name() }

func (c *change) setMeta(key string, message proto.Message) error {
	data, err := proto.MarshalOptions{}.MarshalAppend([]byte{}, message)
	c.batch.SetMeta(c.group(), key, data)
	c.written = true
	return err
}

func (c *change) ready(rd *raft.Ready) (err error) {
	if !raft.IsEmptySnap(rd.Snapshot) {
		err = c.applySnapshot(rd.Snapshot)
	}
	if err == nil {
		err = c.append(rd.Entries)
	}
	if err == nil && !raft.IsEmptyHardState(rd.HardState) {
		// Raft learns a commit index again, so one that is all that has changed waits for the next write.
		c.written = c.written || raft.MustSync(rd.HardState, c.hard, 0)
		c.hard, c.unsaved = proto.CloneOf(rd.HardState), true
	}
	return err
}

func (c *change) applySnapshot(snapshot *raftpb.Snapshot) error {
	snapshot = &raftpb.Snapshot{Data: snapshot.GetData(), Metadata: proto.CloneOf(snapshot.GetMetadata())}
	index := snapshot.GetMetadata().GetIndex()
	// One at index 0 only sets the first configuration.
	if have := c.snapshot.GetIndex(); have >= index && (have != 0 || c.next > 1) {
		return raft.ErrSnapOutOfDate
	}
	c.batch.Reset(c.group(), index+1)
	c.terms, c.next, c.snapshot = terms{{index, snapshot.GetMetadata().GetTerm()}}, index+1, snapshot.GetMetadata()
	c.members, c.confChanges, c.lingering = nil, nil, nil
	c.cuts++
	return c.setMeta(snapshotKey, snapshot)
}

func (c *change) append(entries []*raftpb.Entry) (err error) {
	for i := 1; i < len(entries); i++ {
		if entries[i].GetIndex() != entries[i-1].GetIndex()+1 {
			return c.storage.invalid("entry %d follows entry %d", entries[i].GetIndex(), entries[i-1].GetIndex())
		}
	}
	for len(entries) > 0 && entries[0].GetIndex() <= max(c.terms.compacted(), c.hidden) {
		entries = entries[1:]
	}
	if len(entries) == 0 {
		return nil
	}
	first, last := entries[0].GetIndex(), entries[len(entries)-1].GetIndex()
	switch {
	case first > c.next:
		return c.storage.invalid("entry %d would leave a gap after the last, %d", first, c.next-1)
	case last < c.snapshot.GetIndex():
		return c.storage.invalid("entry %d would end the log before its snapshot at %d", last, c.snapshot.GetIndex())
	case first < c.next:
		c.batch.TruncateBack(c.group(), first)
		c.confChanges = c.confChanges.upTo(first - 1)
		c.cuts++
	}
	records := make([][]byte, len(entries))
	for i, entry := range entries {
		if records[i], err = proto.Marshal(entry); err != nil {
			return c.storage.wrap(err)
		}
		c.terms = c.terms.endingIn(entry.GetIndex(), entry.GetTerm())
		if entry.GetIndex() > c.snapshot.GetIndex() {
			c.confChanges = c.confChanges.with(entry)
		}
	}
	c.batch.AppendAt(c.group(), first, records...)
	c.next, c.written = last+1, true
	return nil
}

func (c *change) createSnapshot(index uint64, conf *raftpb.ConfState, data []byte) (*raftpb.Snapshot, error) {
	switch {
	case index <= c.snapshot.GetIndex():
		return nil, raft.ErrSnapOutOfDate
	case index >= c.next || index < c.terms.compacted():
		return nil, c.storage.invalid("a snapshot at %d is outside the log, from %d to %d",
			index, c.terms.compacted(), c.next-1)
	case conf == nil:
		var err error
		if conf, err = c.membersAt(index); err != nil {
			return nil, err
		}
	case c.outdated(conf, index):
		return nil, c.storage.invalid("the members given are the last snapshot's, and have changed by entry %d; "+
			"give CreateSnapshot nil for the present ones", index)
	}
	c.snapshot = &raftpb.SnapshotMetadata{Index: &index, Term: new(c.terms.at(index)), ConfState: proto.CloneOf(conf)}
	c.confChanges = c.confChanges.after(index)
	if index >= c.started {
		c.members = nil
	}
	snapshot := raftpb.EnsureSnapshot(&raftpb.Snapshot{Data: slices.Clone(data), Metadata: proto.CloneOf(c.snapshot)})
	return snapshot, c.setMeta(snapshotKey, snapshot)
}

func (c *change) compact(index uint64) error {
	if index <= c.terms.compacted() {
		return raft.ErrCompacted
	} else if index >= c.next {
		return c.storage.invalid("cannot compact up to %d, as the last entry is %d", index, c.next-1)
	}
	if lost := c.confChanges.upTo(index); len(lost) > 0 {
		return c.storage.invalid("cannot compact up to %d, as entry %d changes the members and no snapshot has that; "+
			"call CreateSnapshot first", index, lost[0].GetIndex())
	}
	c.lingering = c.lingeringUpTo(index)
	c.batch.TruncateFront(c.group(), index+1)
	c.terms, c.written = c.terms.from(index), true
	return nil
}

// finish adds the terms if they have changed, and a commit index that was waiting.
func (c *change) finish() error {
	// Raft does not start with a commit index behind its log. An apply thread can get ahead of it.
	c.raiseCommit(c.settled())
	if !c.written {
		return nil
	}
	if !c.exists || !slices.Equal(c.storage.current().terms, c.terms) {
		c.batch.SetMeta(c.group(), termsKey, c.terms.encode())
		c.exists = true
	}
	if c.unsaved {
		data, err := encodeHardState(c.hard)
		if err != nil {
			return c.storage.wrap(err)
		}
		c.batch.SetMeta(c.group(), hardStateKey, data)
		c.unsaved = false
	}
	c.batch.Sign(c.storage.lease)
	return nil
}

// encodeHardState pads the commit index to its greatest length, so that a full set has room for a later one.
func encodeHardState(hard *raftpb.HardState) ([]byte, error) {
	const commitField = 3
	vote := &raftpb.HardState{Term: hard.Term, Vote: hard.Vote}
	data, err := proto.MarshalOptions{}.MarshalAppend(make([]byte, 0, 40), vote)
	if hard.Commit == nil {
		return data, err
	}
	data = protowire.AppendTag(data, commitField, protowire.VarintType)
	for shift := 0; shift < 63; shift += 7 {
		data = append(data, byte(hard.GetCommit()>>shift)|0x80)
	}
	return append(data, byte(hard.GetCommit()>>63)), err
}

// commit makes changes that share a batch durable, and then shows them.
func commit(changes ...*change) error {
	if slices.ContainsFunc(changes, func(c *change) bool { return c.written }) {
		if err := changes[0].storage.set.Commit(changes[0].batch); err != nil {
			return fmt.Errorf("etcdraft: %w", err)
		}
	}
	for _, c := range changes {
		c.storage.show(c.state)
	}
	return nil
}
