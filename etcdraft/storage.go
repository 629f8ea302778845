// Package etcdraft stores the log and state of go.etcd.io/raft/v3 groups in a streams.Set, a stream for each group.
// A Ready takes one barrier at most, which it shares with other groups.
//
// Use a [Storage] where you would use a raft.MemoryStorage and a WAL of your own. Where MemoryStorage
// panics, it returns an error and changes nothing.
package etcdraft

import (
	"cmp"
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
	keyPrefix    = "etcdraft/"
	termsKey     = keyPrefix + "terms"
	hardStateKey = keyPrefix + "hard-state"
	snapshotKey  = keyPrefix + "snapshot"
)

// Storage is one raft group's durable state. It is safe for concurrent use, and its reads never wait for a write's
// barrier, unless they meet entries that the write replaces. Once its stream is deleted, its changes and its reads of
// entries, the snapshot and the hard state are streams.ErrDeleted.
type Storage struct {
	set    *streams.Set
	stream *streams.Stream
	lease  *streams.Lease

	// The locks are taken in this order.
	writing sync.Mutex // held throughout a change
	closed  bool       // the set's Close has taken the last commit index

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
	unsaved  bool // hard has another commit index than the stream's
	snapshot *raftpb.SnapshotMetadata
	cuts     int // how often entries have been replaced

	// Raft hands over every committed entry that it can see at its start, so those up to hidden count as compacted.
	hidden uint64
	// members is the configuration that Configure found as of entry started. It is nil once a snapshot covers that.
	members *raftpb.ConfState
	started uint64
	// confChanges has those after the snapshot.
	confChanges confChanges

	// lingering has the last compacted entries, about linger bytes of them. The first has only an index and a term.
	lingering []*raftpb.Entry
	linger    uint64
}

// compacted returns the index before the first that raft can see.
func (st *state) compacted() uint64 {
	if len(st.lingering) > 0 {
		return st.lingering[0].GetIndex()
	}
	return max(st.terms.compacted(), st.hidden)
}

// settled returns the index up to which entries are committed, whatever the hard state says.
func (st *state) settled() uint64 { return max(st.terms.compacted(), st.snapshot.GetIndex()) }

func (st *state) setCommit(index uint64) {
	st.hard = &raftpb.HardState{Term: new(st.hard.GetTerm()), Vote: new(st.hard.GetVote()), Commit: &index}
	st.unsaved = true
}

func (st *state) raiseCommit(index uint64) {
	if st.hard.GetCommit() < index {
		st.setCommit(index)
	}
}

func (s *Storage) current() *state {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state
}

// show is for a caller that holds s.writing.
func (s *Storage) show(st state) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.state = &st
}

func (s *Storage) wrap(err error) error { return inGroup(s.stream.Name(), err) }

func inGroup(group string, err error) error {
	return fmt.Errorf("etcdraft: group %.255q: %w", group, err)
}

func (s *Storage) invalid(format string, args ...any) error {
	return s.wrap(fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), fs.ErrInvalid))
}

// InitialState returns the hard state, which is nil if there is none, and the configuration: the snapshot's, or the
// one that Configure found.
func (s *Storage) InitialState() (*raftpb.HardState, *raftpb.ConfState, error) {
	if err := s.lease.Err(); err != nil {
		return nil, nil, s.wrap(err)
	}
	st := s.current()
	members := cmp.Or(st.members, st.snapshot.GetConfState())
	return proto.CloneOf(st.hard), raftpb.EnsureConfState(proto.CloneOf(members)), nil
}

// FirstIndex returns the index after the last entry that was compacted, or that the snapshot covered at the start.
// Under AsyncStorageWrites it may be earlier: see Compact.
func (s *Storage) FirstIndex() (uint64, error) { return s.current().compacted() + 1, nil }

// LastIndex returns the index of the last entry.
func (s *Storage) LastIndex() (uint64, error) { return s.current().next - 1, nil }

// Term returns, from memory, the term of an entry or of the one before the first.
func (s *Storage) Term(index uint64) (uint64, error) {
	switch st := s.current(); {
	case index < st.compacted():
		return 0, raft.ErrCompacted
	case index >= st.next:
		return 0, raft.ErrUnavailable
	default:
		return st.termAt(index), nil
	}
}

// Snapshot returns the latest snapshot, which is empty if there is none. The caller owns it.
func (s *Storage) Snapshot() (*raftpb.Snapshot, error) {
	snapshot, err := s.readSnapshot()
	if err != nil {
		return nil, s.wrap(err)
	}
	return snapshot, nil
}

func (s *Storage) readSnapshot() (*raftpb.Snapshot, error) {
	data, _ := s.stream.Meta(snapshotKey)
	if err := s.lease.Err(); err != nil {
		return nil, err
	}
	snapshot := new(raftpb.Snapshot)
	if err := proto.Unmarshal(data, snapshot); err != nil {
		return nil, fmt.Errorf("%w: the snapshot: %w", wal.ErrCorrupt, err)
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

var errChanged = fmt.Errorf("%w: it has not the index and the term that are on record", wal.ErrCorrupt)

// read returns raft's own errors as they are, since raft compares them with ==.
func (s *Storage) read(st *state, lo, hi, maxSize uint64) (entries []*raftpb.Entry, err error) {
	switch compacted := st.compacted(); {
	case lo <= compacted:
		return nil, raft.ErrCompacted
	case hi > st.next || lo > hi || st.next == compacted+1:
		return nil, raft.ErrUnavailable
	}
	var size uint64
	err = s.each(st, lo, hi, func(entry *raftpb.Entry, stored int) bool {
		size += uint64(stored)
		if size > maxSize && len(entries) > 0 {
			return false
		}
		entries = append(entries, entry)
		return true
	})
	if err != nil {
		return nil, s.wrap(err)
	}
	return slices.Clip(entries), nil
}

// each gives use the entries from lo up to hi, with their sizes, until it returns false.
func (s *Storage) each(st *state, lo, hi uint64, use func(entry *raftpb.Entry, size int) bool) (err error) {
	var data []byte
	for index := lo; index < hi; index++ {
		if entry := st.lingeringAt(index); entry != nil {
			if err := s.lease.Err(); err != nil || !use(proto.CloneOf(entry), proto.Size(entry)) {
				return err
			}
			continue
		}
		data, err = s.stream.ReadInto(data, index)
		// The lease is asked second, as the record may be of the stream's next life.
		if err := cmp.Or(s.lease.Err(), err); err != nil {
			return err
		}
		entry := new(raftpb.Entry)
		if proto.Unmarshal(data, entry) != nil || entry.GetIndex() != index || entry.GetTerm() != st.terms.at(index) {
			return fmt.Errorf("entry %d: %w", index, errChanged)
		}
		if !use(entry, len(data)) {
			break
		}
	}
	return nil
}
