package etcdraft

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

// New returns the storage of a group, whose name is that of its stream. Its log starts after its snapshot, so a raft
// node that starts on it hands over only what the snapshot lacks. A second New returns the same Storage, unless the
// stream has been deleted, and changes nothing: use Configure to start another node on it.
//
// It reads the entries after the snapshot. A group that has lost one of those, its terms, its hard state or its
// snapshot is wal.ErrCorrupt. A set that may have forgotten what it acknowledged, such as a backup, is
// wal.ErrRolledBack. A stream that holds something else is refused too.
func New(set *streams.Set, group string) (*Storage, error) {
	if set == nil {
		return nil, fmt.Errorf("etcdraft: the set is nil: %w", fs.ErrInvalid)
	}
	if set.Recovery().RolledBack {
		return nil, inGroup(group, errRolledBack)
	}
	stream := set.Stream(group)
	held, err := stream.Hold(func(lease *streams.Lease) (io.Closer, error) {
		s := &Storage{set: set, stream: stream, lease: lease}
		return holder{s}, explainLoss(s.load())
	})
	if err != nil {
		return nil, inGroup(group, err)
	}
	h, ok := held.(holder)
	if !ok {
		return nil, inGroup(group, errForeign)
	}
	return h.storage, nil
}

var errForeign = fmt.Errorf("the stream is not a raft group's: %w", fs.ErrInvalid)

func explainLoss(err error) error {
	if errors.Is(err, wal.ErrGap) {
		err = fmt.Errorf("%w: a salvage gave up an entry: %w", wal.ErrCorrupt, err)
	}
	if !errors.Is(err, wal.ErrCorrupt) {
		return err
	}
	return fmt.Errorf("%w. Raft cannot start on this group. Heal it with `pmemwal salvage --from BACKUP`, "+
		"or delete its stream, remove the node from the group, and add it again with a new ID", err)
}

func (s *Storage) load() error {
	st, err := s.loadMeta()
	if err != nil {
		return err
	}
	if st.settled() >= st.next {
		return fmt.Errorf("%w: the snapshot at %d is past the last entry, %d", wal.ErrCorrupt, st.settled(), st.next-1)
	}
	// Raft panics at an entry that it cannot read.
	err = s.each(st, st.settled()+1, st.next, func(entry *raftpb.Entry, _ int) bool {
		st.confChanges = st.confChanges.with(entry)
		return true
	})
	if err != nil {
		return err
	}
	// The entries that were committed never came, so those that are here may be of an older leader's.
	if st.hard.GetCommit() >= st.next {
		st.setCommit(st.settled())
	}
	st.raiseCommit(st.settled())
	st.hidden = st.snapshot.GetIndex()
	s.state = st
	return nil
}

func (s *Storage) loadMeta() (st *state, err error) {
	isOurs := func(key string) bool { return strings.HasPrefix(key, keyPrefix) }
	for _, key := range s.stream.LostKeys() {
		if isOurs(key) {
			return nil, fmt.Errorf("%w: the value of %.64q is lost", wal.ErrCorrupt, key)
		}
	}
	first, next := s.stream.Bounds()
	st = &state{terms: terms{{}}, next: next}
	keys := s.stream.MetaKeys()
	st.exists = slices.ContainsFunc(keys, isOurs)
	if !st.exists && (next > 1 || len(keys) > 0) {
		return nil, errForeign
	}
	if st.exists {
		data, _ := s.stream.Meta(termsKey)
		if st.terms, err = parseTerms(data, first, next); err != nil {
			return nil, err
		}
	}
	if data, found := s.stream.Meta(hardStateKey); found {
		st.hard = new(raftpb.HardState)
		if err := proto.Unmarshal(data, st.hard); err != nil {
			return nil, fmt.Errorf("%w: the hard state: %w", wal.ErrCorrupt, err)
		}
	}
	snapshot, err := s.readSnapshot()
	st.snapshot = snapshot.GetMetadata()
	return st, err
}

// holder is a Storage as its set knows it.
type holder struct{ storage *Storage }

// Close leaves a commit index that was waiting to the set's last commit, which all groups share. Deferring each one at
// its Save would take a barrier whenever the set is full or has many groups.
func (h holder) Close() error {
	s := h.storage
	s.writing.Lock()
	defer s.writing.Unlock()
	c, err := s.prepare(new(streams.Batch), (*change).sync)
	s.closed = true
	if err == nil && c.written {
		err = s.set.Defer(c.batch)
	}
	if errors.Is(err, streams.ErrDeleted) || errors.Is(err, wal.ErrReadOnly) {
		return nil
	}
	return err
}
