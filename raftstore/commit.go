package raftstore

import (
	"errors"

	"github.com/pmemkit/pmem/wal"
)

// StageCommitIndex has later calls of StoreLogs keep raft's commit index, inside their entries and so
// with no sync of its own. Raft calls it under RestoreCommittedLogs.
func (s *Store) StageCommitIndex(index uint64) error {
	s.staged.Store(index)
	return nil
}

// GetCommitIndex returns the commit index that was stored with the last entry, up to that entry's index, or 0.
func (s *Store) GetCommitIndex() (commit uint64, err error) {
	err = s.read(func(log *wal.Log) error {
		for {
			_, last, err := s.ends(log)
			if err != nil || last == 0 {
				return err
			}
			if record, err := log.Read(last); !errors.Is(err, wal.ErrNotFound) { // else it has just been deleted
				commit = commitIndexIn(last, record)
				return err
			}
		}
	})
	return commit, err
}
