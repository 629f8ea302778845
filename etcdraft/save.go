package etcdraft

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

// Save stores a Ready's snapshot, entries and hard state, all or none, with one barrier at most. They are durable on
// return, but for a commit index that is all that has changed: that is stored with the group's next write, by Sync, or
// when the set is closed.
func (s *Storage) Save(rd raft.Ready) error {
	return s.change(func(c *change) error { return c.ready(&rd) })
}

// SaveMessage is Save for a message to raft.LocalAppendThread, under Config.AsyncStorageWrites. Deliver the message's
// responses once it has returned nil.
func (s *Storage) SaveMessage(m *raftpb.Message) error {
	if m.GetType() != raftpb.MsgStorageAppend {
		return s.invalid("a %s is not for the append thread", m.GetType())
	}
	hard := &raftpb.HardState{Term: m.Term, Vote: m.Vote, Commit: m.Commit}
	return s.Save(raft.Ready{Snapshot: m.GetSnapshot(), Entries: m.GetEntries(), HardState: hard})
}

// Update is one group's Ready.
type Update struct {
	Storage *Storage
	Ready   raft.Ready
}

// SaveAll is Save for different groups of one set, all or none, with one barrier at most.
func SaveAll(updates ...Update) error {
	sorted := make([]*Update, len(updates))
	for i := range updates {
		if sorted[i] = &updates[i]; sorted[i].Storage == nil || sorted[i].Storage.set != sorted[0].Storage.set {
			return fmt.Errorf("etcdraft: update %d has no Storage, or one of another set: %w", i, fs.ErrInvalid)
		}
	}
	// One order of locking keeps concurrent calls from waiting for each other.
	slices.SortFunc(sorted, func(a, b *Update) int {
		return cmp.Compare(a.Storage.stream.Name(), b.Storage.stream.Name())
	})
	var batch streams.Batch
	changes := make([]*change, len(sorted))
	for i, u := range sorted {
		if i > 0 && u.Storage.stream.Name() == changes[i-1].group() {
			return u.Storage.invalid("it has two updates")
		}
		u.Storage.writing.Lock()
		defer u.Storage.writing.Unlock()
		c, err := u.Storage.prepare(&batch, func(c *change) error { return c.ready(&u.Ready) })
		if err != nil {
			return err
		}
		changes[i] = c
	}
	return commit(changes...)
}

func (s *Storage) change(steps func(*change) error) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	c, err := s.prepare(new(streams.Batch), steps)
	if err != nil {
		return err
	}
	return commit(c)
}

// Sync stores a commit index that Save has left for later. A program that starts raft with Configure does not need it.
func (s *Storage) Sync() error { return s.change((*change).sync) }

func (c *change) sync() error {
	c.written = c.unsaved
	return nil
}

// SetHardState durably stores the hard state. An empty one, as most Readys have, changes nothing.
func (s *Storage) SetHardState(hard *raftpb.HardState) error {
	if raft.IsEmptyHardState(hard) {
		return nil
	}
	return s.change(func(c *change) error {
		c.hard, c.unsaved, c.written = proto.CloneOf(hard), true, true
		return nil
	})
}

// Append durably adds entries, in place of any from the first one's index on. It passes over those that are compacted,
// and refuses to end the log before its snapshot.
func (s *Storage) Append(entries []*raftpb.Entry) error {
	return s.change(func(c *change) error { return c.append(entries) })
}

// ApplySnapshot durably replaces the log with a snapshot. One that is not later than the last is raft.ErrSnapOutOfDate,
// as is one at index 0 once there are entries.
func (s *Storage) ApplySnapshot(snapshot *raftpb.Snapshot) error {
	return s.change(func(c *change) error { return c.applySnapshot(snapshot) })
}

// CreateSnapshot durably stores the application's state as of an entry. A nil conf stands for the members as of that
// entry, with each change in the log applied. The data stays in memory, and is limited by the set's MaxRecordSize.
//
// It drops no entries, unless the set is full: it then compacts up to index in the same commit.
func (s *Storage) CreateSnapshot(index uint64, conf *raftpb.ConfState, data []byte) (*raftpb.Snapshot, error) {
	var snapshot *raftpb.Snapshot
	create := func(c *change) (err error) {
		snapshot, err = c.createSnapshot(index, conf, data)
		return err
	}
	err := s.change(create)
	if errors.Is(err, wal.ErrFull) {
		err = s.change(func(c *change) error {
			if err := create(c); err != nil || index == c.terms.compacted() {
				return err
			}
			return c.compact(index)
		})
	}
	if errors.Is(err, wal.ErrFull) {
		return nil, s.wrap(noRoomError{size: len(data), cause: err})
	}
	if err != nil {
		return nil, err
	}
	return snapshot, nil
}

// noRoomError leaves out its cause's advice to truncate, which would lose entries that no snapshot has.
type noRoomError struct {
	size  int
	cause error
}

func (e noRoomError) Unwrap() error { return e.cause }

func (e noRoomError) Error() string {
	return fmt.Sprintf("%v: a snapshot of %d bytes does not fit, even in place of its entries; "+
		"compact other groups, free space on the disk, or open the set with a larger MaxSize", wal.ErrFull, e.size)
}

// Compact durably drops the entries up to and including index, which must have been applied. It refuses to drop a
// change of members that no snapshot covers.
//
// If Configure was given AsyncStorageWrites, the last of them stay readable in memory, since raft may not yet have
// heard that they are applied.
func (s *Storage) Compact(index uint64) error {
	return s.change(func(c *change) error { return c.compact(index) })
}
