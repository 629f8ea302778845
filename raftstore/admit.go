package raftstore

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/hashicorp/raft"

	"github.com/pmemkit/pmem/wal"
)

// Owner is the wal.Options.Owner of a store's log.
const Owner = "pmemkit/raftstore"

// ownedSince is the first version of the log's format that names an owner.
const ownedSince = 3

var errRolledBack = fmt.Errorf("%w: it is a backup, or a repair or a salvage gave up some of it, "+
	"so this node may have forgotten votes and entries that it promised to keep. "+
	"To rejoin, remove the node from the cluster, and add it again with no log and no snapshots. "+
	"Accept the loss, with `pmemwal accept-rollback` or wal.AcceptRollback, only if the node is the cluster's "+
	"only one, or if the whole cluster is being restored", wal.ErrRolledBack)

// openLog opens the store's log if admit lets it, and otherwise leaves it as it is.
func (s *Store) openLog(dir string, migrating bool) (*wal.Log, error) {
	// A writer becomes the owner of an older log that names none, so a reader looks first.
	look := s.options
	look.ReadOnly, look.RequirePmem = true, look.RequirePmem && look.ReadOnly
	log, err := s.openAdmitted(dir, &look, migrating)
	if s.options.ReadOnly || err != nil && !errors.Is(err, fs.ErrNotExist) {
		return log, err
	}
	if err == nil {
		_ = log.Close() // only read
	}
	return s.openAdmitted(dir, &s.options, migrating)
}

func (s *Store) openAdmitted(dir string, opts *wal.Options, migrating bool) (*wal.Log, error) {
	log, err := wal.Open(dir, opts)
	if err != nil {
		return nil, err
	}
	if err := s.admit(log, migrating); err != nil {
		return nil, errors.Join(fmt.Errorf("raftstore: open %s: %w", dir, err), log.Close())
	}
	return log, nil
}

// admit fails unless a node may start on the log, or Migrate may go on with it.
func (s *Store) admit(log *wal.Log, migrating bool) error {
	keys := log.Stats().Keys
	if len(keys) > 0 && s.options.Key == nil { // a reader would find no term and no vote
		return fmt.Errorf("%w: it is encrypted, with key %s, and no key was given", wal.ErrKey, keys[0])
	}
	if err := s.checkOwner(log); err != nil {
		return err
	}
	if log.Recovery().RolledBack {
		return errRolledBack
	}
	mark, marked := log.Meta(migrationKey)
	if marked && len(mark) == 0 && !migrating {
		return ErrUnfinished
	}
	return nil
}

// checkOwner judges a log that names no owner by its records: an older store names none if it has no stable keys.
// An empty log is left for wal to judge, which it does only for a writer.
func (s *Store) checkOwner(log *wal.Log) error {
	stats := log.Stats()
	switch {
	case stats.Owner == Owner:
		return nil
	case stats.Owner != "":
		return fmt.Errorf("%w: it belongs to %q, and is not a raft store", wal.ErrOwner, stats.Owner)
	}
	first, last, err := s.ends(log)
	if err != nil {
		return err
	}
	empty := last == 0 && s.options.ReadOnly && stats.Version >= ownedSince
	if empty || isForeign(log, first) || isForeign(log, last) {
		return fmt.Errorf("%w: it is a plain log, and not a raft store", wal.ErrOwner)
	}
	return nil
}

// isForeign reports whether there is an intact record at index that is not an entry.
func isForeign(log *wal.Log, index uint64) bool {
	record, err := log.Read(index)
	return err == nil && decode(index, record, new(raft.Log)) != nil
}
