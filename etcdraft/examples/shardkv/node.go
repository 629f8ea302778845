package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/pmemkit/pmem/etcdraft"
	"github.com/pmemkit/pmem/streams"
)

const tickInterval = 100 * time.Millisecond

// node is one process's replicas of all the groups. Only the goroutine in run touches them.
type node struct {
	id            uint64
	snapshotEvery uint64
	set           *streams.Set
	groups        []*group
	transport     transport
	work          chan func() // for run to call
	waiting       sync.Map    // a command's ID to the chan result of its request
}

func openNode(cfg config, id uint64, t transport) (*node, error) {
	set, err := etcdraft.OpenSet(filepath.Join(cfg.dir, fmt.Sprint("node", id)), nil)
	if err != nil {
		return nil, err
	}
	n := &node{id: id, snapshotEvery: cfg.snapshotEvery, set: set, transport: t, work: make(chan func(), 1024)}
	if n.groups, err = openGroups(set, id); err != nil {
		return nil, errors.Join(err, set.Close())
	}
	return n, nil
}

// run drives raft until ctx ends or the storage fails.
func (n *node) run(ctx context.Context) error {
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
			for _, g := range n.groups {
				g.raft.Tick()
			}
		case f := <-n.work:
			f()
		}
		// All that arrived during the last commit shares the next.
		for range len(n.work) {
			(<-n.work)()
		}
		for more := true; more; {
			var err error
			if more, err = n.handleReadys(); err != nil {
				return err
			}
		}
	}
}

// handleReadys saves every group's Ready in one commit, and only then acts on them. It reports whether there
// were any.
func (n *node) handleReadys() (bool, error) {
	var ready []*group
	var updates []etcdraft.Update
	for _, g := range n.groups {
		if g.raft.HasReady() {
			ready = append(ready, g)
			updates = append(updates, etcdraft.Update{Storage: g.storage, Ready: g.raft.Ready()})
		}
	}
	if err := etcdraft.SaveAll(updates...); err != nil {
		return false, err
	}
	for i, g := range ready {
		rd := updates[i].Ready
		if err := n.transport.send(g.number, rd.Messages); err != nil {
			return false, err
		}
		if err := g.apply(rd, n.answer); err != nil {
			return false, err
		}
		g.raft.Advance(rd)
		for _, m := range rd.Messages {
			// Raft waits to hear this. If the snapshot gets lost, the follower rejects the next append and is sent another.
			if m.GetType() == raftpb.MsgSnap {
				g.raft.ReportSnapshot(m.GetTo(), raft.SnapshotFinish)
			}
		}
		if err := g.compact(n.snapshotEvery); err != nil {
			return false, err
		}
	}
	return len(ready) > 0, nil
}

// do has run call f, and waits for that. After an error f may still be called.
func (n *node) do(ctx context.Context, f func() error) error {
	done := make(chan error, 1)
	select {
	case n.work <- func() { done <- f() }:
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// execute puts a command through its group's log, and waits until this node has applied it.
func (n *node) execute(ctx context.Context, c command) (result, error) {
	data, err := c.encode()
	if err != nil {
		return result{}, err
	}
	applied := make(chan result, 1)
	n.waiting.Store(c.ID, applied)
	defer n.waiting.Delete(c.ID)
	if err := n.do(ctx, func() error { return n.groups[groupOf(c.Key)].raft.Propose(data) }); err != nil {
		return result{}, err
	}
	select {
	case r := <-applied:
		return r, nil
	case <-ctx.Done():
		return result{}, ctx.Err()
	}
}

func (n *node) answer(id uint64, r result) {
	if applied, found := n.waiting.LoadAndDelete(id); found {
		applied.(chan result) <- r
	}
}
