package etcdraft

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/pmemkit/pmem/streams"
)

// change adds one group's steps to a batch, and holds the state that they lead to.
type change struct {
	state
	storage *Storage
	batch   *streams.Batch
	written bool // the batch has steps of this group's
}

// begin is for a caller that holds s.writing.
func (s *Storage) begin(batch *streams.Batch) *change {
	return &change{state: *s.current(), storage: s, batch: batch}
}

func (c *change) group() string { return c.storage.stream.Name() }

func (c *change) invalid(format string, args ...any) error {
	return c.storage.wrap(fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), fs.ErrInvalid))
}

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
	c.cuts++
	return c.setMeta(snapshotKey, snapshot)
}

func (c *change) append(entries []*raftpb.Entry) (err error) {
	for i := 1; i < len(entries); i++ {
		if entries[i].GetIndex() != entries[i-1].GetIndex()+1 {
			return c.invalid("entry %d follows entry %d", entries[i].GetIndex(), entries[i-1].GetIndex())
		}
	}
	for len(entries) > 0 && entries[0].GetIndex() <= c.terms.compacted() {
		entries = entries[1:]
	}
	if len(entries) == 0 {
		return nil
	}
	first := entries[0].GetIndex()
	if first > c.next {
		return c.invalid("entry %d would leave a gap after the last, %d", first, c.next-1)
	} else if first < c.next {
		c.batch.TruncateBack(c.group(), first)
		c.cuts++
	}
	records := make([][]byte, len(entries))
	for i, entry := range entries {
		if records[i], err = proto.Marshal(entry); err != nil {
			return c.storage.wrap(err)
		}
		c.terms = c.terms.endingIn(entry.GetIndex(), entry.GetTerm())
	}
	c.batch.AppendAt(c.group(), first, records...)
	c.next, c.written = first+uint64(len(entries)), true
	return nil
}

func (c *change) createSnapshot(index uint64, conf *raftpb.ConfState, data []byte) (*raftpb.Snapshot, error) {
	switch {
	case index <= c.snapshot.GetIndex():
		return nil, raft.ErrSnapOutOfDate
	case index >= c.next || index < c.terms.compacted():
		return nil, c.invalid("a snapshot at %d is outside the log, from %d to %d", index, c.terms.compacted(), c.next-1)
	case conf == nil:
		conf = c.snapshot.GetConfState()
	}
	c.snapshot = &raftpb.SnapshotMetadata{Index: &index, Term: new(c.terms.at(index)), ConfState: proto.CloneOf(conf)}
	snapshot := raftpb.EnsureSnapshot(&raftpb.Snapshot{Data: slices.Clone(data), Metadata: proto.CloneOf(c.snapshot)})
	return snapshot, c.setMeta(snapshotKey, snapshot)
}

func (c *change) compact(index uint64) error {
	if index <= c.terms.compacted() {
		return raft.ErrCompacted
	} else if index >= c.next {
		return c.invalid("cannot compact up to %d, as the last entry is %d", index, c.next-1)
	}
	c.batch.TruncateFront(c.group(), index+1)
	c.terms, c.written = c.terms.from(index), true
	return nil
}

// finish adds the terms if they have changed, and a commit index that was waiting. Raft would not start with one behind the snapshot.
func (c *change) finish() error {
	if !c.written {
		return nil
	}
	if !c.exists || !slices.Equal(c.storage.current().terms, c.terms) {
		c.batch.SetMeta(c.group(), termsKey, c.terms.encode())
		c.exists = true
	}
	if !c.unsaved {
		return nil
	}
	c.unsaved = false
	return c.setMeta(hardStateKey, c.hard)
}

// commit makes changes that share a batch durable, and then shows them.
func commit(changes ...*change) (err error) {
	written := false
	for _, c := range changes {
		err, written = errors.Join(err, c.finish()), written || c.written
	}
	if err == nil && written {
		err = changes[0].storage.set.Commit(changes[0].batch)
	}
	if err != nil {
		return fmt.Errorf("etcdraft: %w", err)
	}
	for _, c := range changes {
		next := c.state // a copy, which does not keep the batch alive
		c.storage.mu.Lock()
		c.storage.state = &next
		c.storage.mu.Unlock()
	}
	return nil
}
