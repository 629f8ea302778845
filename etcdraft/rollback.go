package etcdraft

import (
	"errors"
	"fmt"

	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

var errRolledBack = fmt.Errorf("%w: the set is a backup, or a repair or a salvage gave up some of it, "+
	"so this node may have forgotten votes and entries that it promised to keep. "+
	"That holds for all its groups, even those that look whole. "+
	"To rejoin, remove the node from each of its groups, and add it again with a new ID and an empty directory. "+
	"Accept the loss, with `pmemwal accept-rollback` or wal.AcceptRollback, only if the node is the cluster's "+
	"only one, or if the whole cluster is being restored", wal.ErrRolledBack)

// OpenSet is streams.Open for a node's groups. A set that [New] would refuse as wal.ErrRolledBack is refused
// before anything is written to it, so that a backup stays one.
func OpenSet(dir string, opts *wal.Options) (*streams.Set, error) {
	var o wal.Options
	if opts != nil {
		o = *opts
	}
	o.RefuseRollback = true
	set, err := streams.Open(dir, &o)
	if errors.Is(err, wal.ErrRolledBack) {
		return nil, fmt.Errorf("etcdraft: open %s: %w", dir, errRolledBack)
	}
	return set, err
}
