//go:build linux

package raft

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/pmemkit/pmem/bench/internal/driver"
)

const (
	clusterNodes = 3
	logCacheSize = 512
	// raftTimeout is long, so that a stalled disk slows a round and causes no election.
	raftTimeout = 10 * time.Second
)

type raftNode struct {
	id        raft.ServerID
	store     raftStore
	transport *raft.NetworkTransport
	machine   tallyMachine
	raft      *raft.Raft
}

// raftCluster is nodes that talk over loopback, and their clients.
type raftCluster struct {
	nodes        []*raftNode
	compactor    *compactor
	size         int
	acknowledged tallyMachine
	closers      []func() error
}

func startRaftCluster(kind raftStoreKind, setup driver.Setup, size int, compactor *compactor) (raftSubject, error) {
	c := &raftCluster{compactor: compactor, size: size}
	if err := c.start(kind, setup); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *raftCluster) start(kind raftStoreKind, setup driver.Setup) (err error) {
	var members raft.Configuration
	for i := range clusterNodes {
		node := &raftNode{id: raft.ServerID(fmt.Sprint("node", i))}
		if node.store, err = kind.openAged(driver.Setup{Dir: filepath.Join(setup.Dir, string(node.id)), Quick: setup.Quick}); err != nil {
			return err
		}
		c.closers = append(c.closers, node.store.Close)
		if node.transport, err = raft.NewTCPTransport("127.0.0.1:0", nil, 3, raftTimeout, io.Discard); err != nil {
			return err
		}
		c.closers = append(c.closers, node.transport.Close)
		c.nodes = append(c.nodes, node)
		members.Servers = append(members.Servers, raft.Server{ID: node.id, Address: node.transport.LocalAddr()})
	}
	for _, node := range c.nodes {
		if err := node.start(members, c.compactor.trailing); err != nil {
			return fmt.Errorf("%s: %w", node.id, err)
		}
		c.closers = append(c.closers, func() error { return node.raft.Shutdown().Error() })
	}
	return c.elect()
}

func (n *raftNode) start(members raft.Configuration, trailing uint64) error {
	config := raft.DefaultConfig()
	config.LocalID, config.LogOutput, config.TrailingLogs = n.id, io.Discard, trailing
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = raftTimeout, raftTimeout, raftTimeout/2
	config.SnapshotInterval = time.Hour // The compactor asks for snapshots.
	logs, err := raft.NewLogCache(logCacheSize, n.store)
	if err != nil {
		return err
	}
	snapshots := raft.NewInmemSnapshotStore()
	if err := raft.BootstrapCluster(config, logs, n.store, snapshots, n.transport, members); err != nil {
		return err
	}
	n.raft, err = raft.NewRaft(config, &n.machine, logs, n.store, snapshots, n.transport)
	return err
}

func (c *raftCluster) leader() *raft.Raft { return c.nodes[0].raft }

// elect saves waiting for a timeout: a follower that has had no leader stands at once when its timeout is shortened.
func (c *raftCluster) elect() error {
	config := c.leader().ReloadableConfig()
	config.HeartbeatTimeout -= time.Millisecond
	if err := c.leader().ReloadConfig(config); err != nil {
		return err
	}
	if !soon(func() bool { return c.leader().State() == raft.Leader }) {
		return fmt.Errorf("%s was not elected in %v", c.nodes[0].id, raftTimeout)
	}
	return nil
}

func soon(holds func() bool) bool {
	for deadline := time.Now().Add(raftTimeout); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func (c *raftCluster) drive(clients int, done func() bool) ([]time.Duration, error) {
	latencies, failures := make([][]time.Duration, clients), make([]error, clients)
	var running sync.WaitGroup
	for i := range clients {
		running.Go(func() { latencies[i], failures[i] = c.client(done) })
	}
	running.Wait()
	return slices.Concat(latencies...), errors.Join(cmp.Or(failures...), c.compactor.wait())
}

func (c *raftCluster) client(done func() bool) (latencies []time.Duration, err error) {
	for {
		command := make([]byte, c.size) // The LogCache keeps it.
		_, _ = rand.Read(command)       // It never fails.
		began := time.Now()
		future := c.leader().Apply(command, raftTimeout)
		if err := future.Error(); err != nil {
			return nil, err
		}
		latencies = append(latencies, time.Since(began))
		c.acknowledged.add(future.Index(), command)
		c.compactor.add(1, c.snapshot)
		if done() {
			return latencies, nil
		}
	}
}

// snapshot makes every node compact its log.
func (c *raftCluster) snapshot() error {
	for _, node := range c.nodes {
		if err := node.raft.Snapshot().Error(); err != nil && !errors.Is(err, raft.ErrNothingNewToSnapshot) {
			return fmt.Errorf("snapshot on %s: %w", node.id, err)
		}
	}
	return nil
}

func (c *raftCluster) verify() error {
	// The barrier's entry tells the followers what is committed, sooner than raft's timer would.
	if err := c.leader().Barrier(raftTimeout).Error(); err != nil {
		return err
	}
	want := c.acknowledged.tally()
	for _, node := range c.nodes {
		if !soon(func() bool { return node.machine.tally() == want }) {
			return fmt.Errorf("%s applied %+v, but the clients were acknowledged %+v", node.id, node.machine.tally(), want)
		}
	}
	return nil
}

func (c *raftCluster) Close() (err error) {
	for _, closer := range slices.Backward(c.closers) {
		err = errors.Join(err, closer())
	}
	return err
}
