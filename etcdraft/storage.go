// Package etcdraft stores the log and state of go.etcd.io/raft/v3 groups in a streams.Set, a stream for each group.
// A Ready takes one barrier at most, which it shares with other groups.
//
// Use a [Storage] where you would use a raft.MemoryStorage and a WAL of your own. Where MemoryStorage
// panics, it returns an error and changes nothing.
package etcdraft

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

// The stream's records are the entries, at their own indexes, and its meta has these keys.
const (
	termsKey     = "etcdraft/terms"
	hardStateKey = "etcdraft/hard-state"
	snapshotKey  = "etcdraft/snapshot"
)

// Storage is one raft group's durable state. It is safe for concurrent use, and its reads never wait for a write's barrier,
// unless they meet entries that the write replaces. A group has one Storage at a time.
type Storage struct {
	set    *streams.Set
	stream *streams.Stream

	// The locks are taken in this order.
	writing sync.Mutex // held throughout a change

	mu    sync.Mutex // never held across I/O
	state *state
}

var _ raft.Storage = (*Storage)(nil)

// state is all but the entries and the snapshot's data. Once it is a Storage's, it does not change.
type state struct {
	exists   bool // the stream has been written
	terms    terms
	next     uint64 // the index after the last entry
	hard     *raftpb.HardState
	unsaved  bool // hard has a later commit index than the stream's
	snapshot *raftpb.SnapshotMetadata
	cuts     int // how often entries have been replaced
}

// New returns the storage of a group, whose name is that of its stream. It refuses a stream that holds something else.
// A set that may have forgotten what it acknowledged, such as a backup, is wal.ErrRolledBack.
func New(set *streams.Set, group string) (*Storage, error) {
	if set == nil {
		return nil, fmt.Errorf("etcdraft: the set is nil: %w", fs.ErrInvalid)
	}
	s := &Storage{set: set, stream: set.Stream(group)}
	if set.Recovery().RolledBack {
		return nil, s.wrap(errRolledBack)
	}
	if err := s.load(); err != nil {
		return nil, s.wrap(err)
	}
	return s, nil
}

func (s *Storage) load() error {
	first, next := s.stream.Bounds()
	if _, err := s.stream.Read(next); !errors.Is(err, wal.ErrNotFound) { // a bad name, or a closed set
		return err
	}
	s.state = &state{terms: terms{{}}, next: next}
	data, found := s.stream.Meta(termsKey)
	if !found && (next > 1 || len(s.stream.MetaKeys()) > 0) {
		return fmt.Errorf("the stream is not a raft group's: %w", fs.ErrInvalid)
	}
	var err error
	if s.state.exists = found; found {
		if s.state.terms, err = parseTerms(data, first, next); err != nil {
			return err
		}
	}
	if data, found := s.stream.Meta(hardStateKey); found {
		s.state.hard = new(raftpb.HardState)
		if err := proto.Unmarshal(data, s.state.hard); err != nil {
			return fmt.Errorf("%w: the hard state: %w", wal.ErrCorrupt, err)
		}
	}
	snapshot, err := s.Snapshot()
	s.state.snapshot = snapshot.GetMetadata()
	return err
}

func (s *Storage) current() *state {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state
}

func (s *Storage) wrap(err error) error {
	return fmt.Errorf("etcdraft: group %.255q: %w", s.stream.Name(), err)
}

// InitialState returns the hard state, which is nil if there is none, and the snapshot's configuration.
func (s *Storage) InitialState() (*raftpb.HardState, *raftpb.ConfState, error) {
	st := s.current()
	return proto.CloneOf(st.hard), raftpb.EnsureConfState(proto.CloneOf(st.snapshot.GetConfState())), nil
}

// FirstIndex returns the index after the last entry that was compacted.
func (s *Storage) FirstIndex() (uint64, error) { return s.current().terms.compacted() + 1, nil }

// LastIndex returns the index of the last entry.
func (s *Storage) LastIndex() (uint64, error) { return s.current().next - 1, nil }

// Term returns, from memory, the term of an entry or of the one before the first.
func (s *Storage) Term(index uint64) (uint64, error) {
	switch st := s.current(); {
	case index < st.terms.compacted():
		return 0, raft.ErrCompacted
	case index >= st.next:
		return 0, raft.ErrUnavailable
	default:
		return st.terms.at(index), nil
	}
}

// Snapshot returns the latest snapshot, which is empty if there is none. The caller owns it.
func (s *Storage) Snapshot() (*raftpb.Snapshot, error) {
	data, _ := s.stream.Meta(snapshotKey)
	snapshot := new(raftpb.Snapshot)
	if err := proto.Unmarshal(data, snapshot); err != nil {
		return nil, s.wrap(fmt.Errorf("%w: the snapshot: %w", wal.ErrCorrupt, err))
	}
	return raftpb.EnsureSnapshot(snapshot), nil
}

// Entries returns the entries from lo up to but not including hi: as many as fit in maxSize, and at least one.
func (s *Storage) Entries(lo, hi, maxSize uint64) ([]*raftpb.Entry, error) {
	st := s.current()
	entries, err := s.read(st, lo, hi, maxSize)
	if !errors.Is(err, errChanged) && !errors.Is(err, wal.ErrNotFound) && s.current().cuts == st.cuts {
		return entries, err
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	return s.read(s.current(), lo, hi, maxSize)
}

var errChanged = fmt.Errorf("%w: an entry is not the one expected; has the group another Storage?", wal.ErrCorrupt)

// read returns raft's own errors as they are, since raft compares them with ==.
func (s *Storage) read(st *state, lo, hi, maxSize uint64) (entries []*raftpb.Entry, err error) {
	switch compacted := st.terms.compacted(); {
	case lo <= compacted:
		return nil, raft.ErrCompacted
	case hi > st.next || lo > hi || st.next == compacted+1:
		return nil, raft.ErrUnavailable
	}
	var data []byte
	for index, size := lo, uint64(0); index < hi; index++ {
		if data, err = s.stream.ReadInto(data, index); err != nil {
			return nil, s.wrap(err)
		}
		if size += uint64(len(data)); size > maxSize && index > lo {
			break
		}
		entry := new(raftpb.Entry)
		if proto.Unmarshal(data, entry) != nil || entry.GetIndex() != index || entry.GetTerm() != st.terms.at(index) {
			return nil, s.wrap(errChanged)
		}
		entries = append(entries, entry)
	}
	return slices.Clip(entries), nil
}
