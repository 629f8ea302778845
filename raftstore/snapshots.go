package raftstore

import (
	"fmt"

	"github.com/hashicorp/raft"
)

// UseSnapshots tells the store where the node keeps its snapshots. Call it before raft.NewRaft.
//
// The store then takes an entry after a gap that a snapshot covers, by dropping the entries before
// it, and so is no longer monotonic. That is the safer way: raft empties a monotonic store after any
// snapshot that it installs, even one that is behind the log, and gets stuck if it crashes first.
func (s *Store) UseSnapshots(snapshots raft.SnapshotStore) {
	if snapshots != nil {
		s.snapshots.Store(&snapshots)
	}
}

// IsMonotonic tells raft to leave no gap between entries. It is true unless UseSnapshots was called.
func (s *Store) IsMonotonic() bool { return s.snapshots.Load() == nil }

// checkGap returns nil if a snapshot stands for every entry before index.
func (s *Store) checkGap(last, index uint64) error {
	snapshots := s.snapshots.Load()
	if snapshots == nil {
		return invalid("entry %d cannot follow %d; if a snapshot covers the gap, call UseSnapshots before raft starts", index, last)
	}
	list, err := (*snapshots).List()
	if err != nil {
		return fmt.Errorf("raftstore: list the snapshots: %w", err)
	}
	for _, snapshot := range list {
		if snapshot.Index >= index-1 {
			return nil
		}
	}
	return invalid("entry %d cannot follow %d: no snapshot covers the gap", index, last)
}
