package raftstore

import (
	"fmt"

	"github.com/hashicorp/raft"
)

// UseSnapshots tells the store where the node keeps its snapshots. Call it before raft.NewRaft.
//
// The store is safe without it. With it, the store takes an entry after a gap only if a snapshot covers
// that, and drops the entries before it. So its log never holds a gap, and keeps the first format version.
func (s *Store) UseSnapshots(snapshots raft.SnapshotStore) {
	if snapshots != nil {
		s.snapshots.Store(&snapshots)
	}
}

// IsMonotonic is false: raft empties a monotonic store after any snapshot that it installs, even one that is
// behind entries which the node has acknowledged.
func (s *Store) IsMonotonic() bool { return false }

// checkGap returns nil if a snapshot stands for every entry before index.
func checkGap(snapshots raft.SnapshotStore, last, index uint64) error {
	list, err := snapshots.List()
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
