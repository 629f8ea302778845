// Package raftstore keeps hashicorp/raft's log and stable keys in one [wal.Log]. It takes the place
// of raft-boltdb:
//
//	store, err := raftstore.Open(dir, nil)
//	node, err := raft.NewRaft(config, fsm, store, store, snapshots, transport)
//
// [Migrate] brings a node's state over from another store.
package raftstore

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/pmemkit/pmem/wal"
)

// Store is a raft.LogStore and StableStore, and from raft 1.8 on a CommitTrackingLogStore. Every change
// is durable when its call returns. After a failed write, it reopens the log. It is safe for concurrent use.
type Store struct {
	options wal.Options
	dir     string        // absolute
	staged  atomic.Uint64 // the commit index
	refused atomic.Uint64 // the first entry of a failed write, until the log is known to lack it

	// The locks are taken in this order. Every call shares replacing, but for Close and reopen.
	replacing sync.RWMutex
	log       *wal.Log
	failed    *failedLog // the last writable log, while log is a read-only stand-in
	ended     error      // wal.ErrClosed, wal.ErrReplaced, wal.ErrRolledBack or wal.ErrCorrupt

	// Compaction holds only trimming, so that it never delays StoreLogs. Whatever moves the log's
	// end backwards, or renumbers it, takes both.
	appending sync.Mutex
	trimming  sync.Mutex

	// These are under appending.
	batch     batch
	failedCut uint64 // where a cut that failed may have ended the log, or 0
}

var (
	_ raft.LogStore          = (*Store)(nil)
	_ raft.StableStore       = (*Store)(nil)
	_ raft.MonotonicLogStore = (*Store)(nil)
)

// Open creates or recovers the store in dir. The options are the log's, but MaxRecordSize is by default its
// largest, 1 GiB. DropOldest, MaxAge and DropConsumed are refused, as is an Owner other than this package's.
//
// A log that is not a store's is wal.ErrOwner. One that may have forgotten what it acknowledged, such as a backup, is
// wal.ErrRolledBack, and one that Migrate has not finished is ErrUnfinished. Open leaves all of those as they are.
func Open(dir string, opts *wal.Options) (*Store, error) { return open(dir, opts, false) }

func open(dir string, opts *wal.Options, migrating bool) (_ *Store, err error) {
	s := new(Store)
	if opts != nil {
		s.options = *opts
	}
	// The caller may wipe its keys, and a reopening needs them.
	s.options.Key, s.options.OldKeys = slices.Clone(s.options.Key), slices.Clone(s.options.OldKeys)
	for i, key := range s.options.OldKeys {
		s.options.OldKeys[i] = slices.Clone(key)
	}
	// Raft has no limit, and a leader steps down over an entry that its store refuses.
	s.options.MaxRecordSize = cmp.Or(s.options.MaxRecordSize, wal.LargestRecord)
	switch {
	case s.options.DropOldest:
		return nil, invalid("DropOldest would drop entries that no snapshot covers")
	case s.options.MaxAge != 0:
		return nil, invalid("MaxAge would drop entries that no snapshot covers")
	case s.options.DropConsumed:
		return nil, invalid("DropConsumed would drop entries that no snapshot covers")
	}
	s.options.Owner, s.options.RefuseRollback = cmp.Or(s.options.Owner, Owner), true
	if s.options.Owner != Owner {
		return nil, invalid("a store's Owner is %q, and not %.64q", Owner, s.options.Owner)
	}
	if s.dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	if s.log, err = s.openLog(dir, migrating); err != nil {
		return nil, err
	}
	if !s.options.ReadOnly {
		unguard, err := guard(s.dir)
		if err != nil {
			return nil, errors.Join(err, s.log.Close())
		}
		unguard()
	}
	if s.options.BufferPath != "" { // so that it outlives a change of working directory
		s.options.BufferPath = s.log.Stats().Buffer.Path
	}
	return s, nil
}

// Log returns the store's log, for Stats, Backup and the like. An entry's index is its record's.
// Change neither the records nor the meta whose keys begin with "raft/". Ask for it at each use, as
// the store closes a log that has failed.
func (s *Store) Log() *wal.Log {
	s.replacing.RLock()
	defer s.replacing.RUnlock()
	return s.log
}

// IsMonotonic is false: raft empties a monotonic store after any snapshot that it installs, even one that is
// behind entries which the node has acknowledged.
func (s *Store) IsMonotonic() bool { return false }

// Close closes the log. Shut raft down first.
func (s *Store) Close() error {
	if s.refused.Load() != 0 {
		_ = s.reopen() // drops the entries that failed; or else the failure is reported below
	}
	s.replacing.Lock()
	defer s.replacing.Unlock()
	err := s.log.Close()
	if s.failed != nil {
		s.failed.unguard()
		err = errors.Join(s.failed.cause, err)
	}
	s.ended = fmt.Errorf("raftstore: %w", wal.ErrClosed)
	return err
}

func invalid(text string, args ...any) error {
	return fmt.Errorf("raftstore: %w: %s", fs.ErrInvalid, fmt.Sprintf(text, args...))
}
