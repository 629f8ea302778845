package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/pmemkit/pmem/raftstore"
	"github.com/pmemkit/pmem/wal"
)

const (
	// Compaction frees whole segments, so a short log wants small ones.
	segmentSize   = 4 << 20
	keptSnapshots = 2
	identityKey   = "kvcluster/identity"
)

// A node is one member of the cluster.
type node struct {
	raft  *raft.Raft
	store *raftstore.Store
	state *state
}

func openNode(cfg config) (*node, error) {
	transport, err := listenForPeers(cfg.bind, cfg.peers[cfg.id])
	if err != nil {
		return nil, err
	}
	store, err := raftstore.Open(filepath.Join(cfg.dir, "log"), &wal.Options{SegmentSize: segmentSize})
	if err != nil {
		return nil, errors.Join(err, transport.Close())
	}
	n := &node{store: store, state: &state{data: make(map[string]string)}}
	if err := n.startRaft(cfg, transport); err != nil {
		return nil, errors.Join(err, transport.Close(), store.Close())
	}
	return n, nil
}

func (n *node) startRaft(cfg config, transport raft.Transport) error {
	// Every node bootstraps by itself, so all must write the same first entry, in the same order.
	var members raft.Configuration
	identity := string(cfg.id) + " of"
	for _, id := range slices.Sorted(maps.Keys(cfg.peers)) {
		address := cfg.peers[id].raftAddress()
		members.Servers = append(members.Servers, raft.Server{ID: id, Address: raft.ServerAddress(address)})
		identity += fmt.Sprintf(" %s=%s", id, address)
	}
	if err := n.claimDirectory(cfg.dir, identity); err != nil {
		return err
	}
	snapshots, err := raft.NewFileSnapshotStore(cfg.dir, keptSnapshots, os.Stderr)
	if err != nil {
		return err
	}
	err = raft.BootstrapCluster(cfg.raft, n.store, n.store, snapshots, transport, members)
	if err != nil && !errors.Is(err, raft.ErrCantBootstrap) { // which means that it has been done
		return err
	}
	n.raft, err = raft.NewRaft(cfg.raft, n.state, n.store, n.store, snapshots, transport)
	return err
}

// claimDirectory refuses a restart under other flags: raft would ignore a new list of peers, and
// would take another node's votes for its own.
func (n *node) claimDirectory(dir, identity string) error {
	owner, err := n.store.Get([]byte(identityKey))
	switch {
	case err != nil:
		return err
	case len(owner) == 0:
		return n.store.Set([]byte(identityKey), []byte(identity))
	case string(owner) != identity:
		return fmt.Errorf("%s belongs to node %q, but -id and -peers say %q", dir, owner, identity)
	}
	return nil
}

// write returns once a majority has the change on disk and this node, the leader, has applied it.
func (n *node) write(ctx context.Context, c change) error {
	return await(ctx, n.raft.Apply(c.encode(), requestTimeout))
}

// catchUp returns once the state has every write acknowledged before the call. It commits an empty
// entry, which a deposed leader cannot do, and so depends on no clock.
func (n *node) catchUp(ctx context.Context) error {
	return await(ctx, n.raft.Barrier(requestTimeout))
}

// await bounds the wait for a commit. Raft's own timeout covers only the wait for its queue.
func await(ctx context.Context, future raft.Future) error {
	done := make(chan error, 1)
	go func() { done <- future.Error() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// close stops raft, which closes its transport, before the store that raft writes to.
func (n *node) close() error {
	err := n.raft.Shutdown().Error()
	return errors.Join(err, n.store.Close())
}
