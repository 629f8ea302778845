// Package raftstore keeps hashicorp/raft's log and stable keys in one [wal.Log]. It takes the place
// of raft-boltdb:
//
//	store, err := raftstore.Open(dir, nil)
//	store.UseSnapshots(snapshots)
//	node, err := raft.NewRaft(config, fsm, store, store, snapshots, transport)
//
// [Migrate] brings a node's state over from another store.
package raftstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/pmemkit/pmem/wal"
)

// Store is a raft.LogStore, StableStore and MonotonicLogStore. Every change is durable when its
// call returns. It is safe for concurrent use.
type Store struct {
	log       *wal.Log
	closed    atomic.Bool
	snapshots atomic.Pointer[raft.SnapshotStore] // nil until UseSnapshots

	// Compaction holds only trimming, so that it never delays StoreLogs. Whatever moves the log's
	// end backwards, or renumbers it, takes both, in this order.
	appending sync.Mutex
	trimming  sync.Mutex

	batch batch // under appending
}

var (
	_ raft.LogStore          = (*Store)(nil)
	_ raft.StableStore       = (*Store)(nil)
	_ raft.MonotonicLogStore = (*Store)(nil)
)

// Open creates or recovers the store in dir. A store that Migrate has not finished is ErrUnfinished.
func Open(dir string, opts *wal.Options) (*Store, error) {
	log, err := wal.Open(dir, opts)
	if err != nil {
		return nil, err
	}
	if mark, ok := log.Meta(migrationKey); ok && len(mark) == 0 {
		return nil, errors.Join(fmt.Errorf("raftstore: open %s: %w", dir, ErrUnfinished), log.Close())
	}
	return &Store{log: log}, nil
}

// Log returns the store's log, for Stats, Backup and the like. An entry's index is its record's.
// Change neither the records nor the meta whose keys begin with "raft/".
func (s *Store) Log() *wal.Log { return s.log }

// Close closes the log. Shut raft down first.
func (s *Store) Close() error {
	s.closed.Store(true)
	return s.log.Close()
}

func (s *Store) checkOpen() error {
	if s.closed.Load() {
		return fmt.Errorf("raftstore: %w", wal.ErrClosed)
	}
	// This never waits. It gives what Bounds and Meta cannot: that a read-only log has been replaced.
	return s.log.WaitDurable(context.Background(), 0)
}

// FirstIndex returns the index of the first entry, or 0 if there is none.
func (s *Store) FirstIndex() (uint64, error) {
	first, _, err := s.ends()
	return first, err
}

// LastIndex returns the index of the last entry, or 0 if there is none.
func (s *Store) LastIndex() (uint64, error) {
	_, last, err := s.ends()
	return last, err
}

func (s *Store) ends() (first, last uint64, err error) {
	first, next := s.log.Bounds()
	if err := s.checkOpen(); err != nil || first == next {
		return 0, 0, err
	}
	return first, next - 1, nil
}

// GetLog sets every field of entry, which owns its bytes, or returns raft.ErrLogNotFound. So it
// does for an entry that a salvage gave up, for which a leader then sends a snapshot.
func (s *Store) GetLog(index uint64, entry *raft.Log) error {
	record, err := s.log.Read(index)
	if errors.Is(err, wal.ErrNotFound) || errors.Is(err, wal.ErrGap) {
		return raft.ErrLogNotFound // which raft compares with ==
	}
	if err != nil {
		return err
	}
	return decode(index, record, entry)
}

// StoreLog is StoreLogs for one entry.
func (s *Store) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

// StoreLogs stores all of the entries in one commit, or none. Their indexes must be consecutive,
// and follow the last entry's; an empty store takes any from 1 on.
func (s *Store) StoreLogs(entries []*raft.Log) error {
	if len(entries) == 0 {
		return s.checkOpen()
	}
	if err := checkEntries(entries); err != nil {
		return err
	}
	s.appending.Lock()
	defer s.appending.Unlock()
	if err := s.continueAt(entries[0].Index); err != nil {
		return err
	}
	defer s.batch.reset()
	_, err := s.log.Append(s.batch.encode(entries)...)
	return err
}

func checkEntries(entries []*raft.Log) error {
	var size int64
	for i, entry := range entries {
		switch {
		case entry == nil:
			return invalid("entry %d of the call is nil", i)
		case entry.Index == 0 || entry.Index > maxIndex:
			return invalid("index %d is not between 1 and %d", entry.Index, uint64(maxIndex))
		case i > 0 && entry.Index != entries[i-1].Index+1:
			return invalid("entry %d comes after %d in one call", entry.Index, entries[i-1].Index)
		}
		if size += encodedSize(entry); size > maxCallSize {
			return fmt.Errorf("raftstore: entries of over 1.5 GiB in one call are %w", wal.ErrTooLarge)
		}
	}
	return nil
}

// continueAt makes index the log's next, if the log allows.
func (s *Store) continueAt(index uint64) error {
	if _, next := s.log.Bounds(); next == index {
		return nil
	}
	s.trimming.Lock()
	defer s.trimming.Unlock()
	if err := s.checkOpen(); err != nil {
		return err
	}
	switch first, next := s.log.Bounds(); {
	case first == next:
	case index < next:
		return invalid("entry %d would overwrite the store's, which go up to %d; delete those first", index, next-1)
	default:
		if err := s.checkGap(next-1, index); err != nil {
			return err
		}
	}
	return s.log.Reset(index)
}

// DeleteRange deletes the entries from low to high, inclusive, which must reach one end of the
// store or both. Indexes that it does not have are ignored.
func (s *Store) DeleteRange(low, high uint64) error {
	if done, err := s.deleteRange(low, high, false); done {
		return err
	}
	s.appending.Lock()
	defer s.appending.Unlock()
	_, err := s.deleteRange(low, high, true)
	return err
}

func (s *Store) deleteRange(low, high uint64, appendsHeld bool) (done bool, err error) {
	s.trimming.Lock()
	defer s.trimming.Unlock()
	first, last, err := s.ends()
	low, high = max(low, first), min(high, last)
	switch {
	case err != nil || last == 0 || low > high:
		return true, err
	case low == first:
		return true, s.log.TruncateFront(high + 1)
	case !appendsHeld:
		return false, nil
	case high == last:
		return true, s.log.TruncateBack(low)
	}
	return true, invalid("deleting %d to %d would leave a gap between %d and %d", low, high, first, last)
}

func invalid(text string, args ...any) error {
	return fmt.Errorf("raftstore: %w: %s", fs.ErrInvalid, fmt.Sprintf(text, args...))
}
