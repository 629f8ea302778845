// Cluster runs three raft nodes on raftstore, as a user's module would: through a follower's
// absence, its catching up by snapshot, and a restart of all three.
package main

import (
	"fmt"
	"io"
	"log"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/pmemkit/pmem/raftstore"
)

var names = []string{"a", "b", "c"}

// counter is a state machine that counts its entries.
type counter struct{ atomic.Int64 }

func (c *counter) Apply(*raft.Log) any                 { return c.Add(1) }
func (c *counter) Snapshot() (raft.FSMSnapshot, error) { return count(c.Load()), nil }

func (c *counter) Restore(r io.ReadCloser) error {
	var n int64
	_, err := fmt.Fscan(r, &n)
	c.Store(n)
	return err
}

type count int64

func (c count) Release() {}

func (c count) Persist(sink raft.SnapshotSink) error {
	_, err := fmt.Fprintln(sink, int64(c))
	return err
}

type node struct {
	*raft.Raft
	state     counter
	store     *raftstore.Store
	transport *raft.InmemTransport
}

type cluster map[string]*node

func (c cluster) start(name string) {
	n, config := new(node), raft.DefaultConfig()
	config.LocalID, config.LogOutput, config.TrailingLogs = raft.ServerID(name), io.Discard, 5
	snapshots, err := raft.NewFileSnapshotStore(name, 2, io.Discard)
	check(err)
	n.store, err = raftstore.Open(filepath.Join(name, "wal"), nil)
	check(err)
	_, n.transport = raft.NewInmemTransportWithTimeout(raft.ServerAddress(name), 2*time.Second)
	for _, other := range c {
		other.transport.Connect(n.transport.LocalAddr(), n.transport)
		n.transport.Connect(other.transport.LocalAddr(), other.transport)
	}
	used, err := raft.HasExistingState(n.store, n.store, snapshots)
	if check(err); !used {
		var members raft.Configuration
		for _, name := range names {
			members.Servers = append(members.Servers, raft.Server{ID: raft.ServerID(name), Address: raft.ServerAddress(name)})
		}
		check(raft.BootstrapCluster(config, n.store, n.store, snapshots, n.transport, members))
	}
	n.Raft, err = raft.NewRaft(config, &n.state, n.store, n.store, snapshots, n.transport)
	check(err)
	c[name] = n
}

func (c cluster) stop(name string) {
	n := c[name]
	delete(c, name)
	for _, other := range c {
		other.transport.Disconnect(n.transport.LocalAddr())
	}
	check(n.Shutdown().Error())
	check(n.store.Close())
}

// countTo has the leader apply entries until every node has counted to want. A barrier settles a write whose fate is unknown.
func (c cluster) countTo(want int64) {
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		agree := true
		for _, n := range c {
			for n.Barrier(0).Error() == nil && n.state.Load() < want {
				_ = n.Apply(nil, 0).Error()
			}
			agree = agree && n.state.Load() == want
		}
		if agree {
			return
		}
	}
	log.Fatalf("the nodes did not all count to %d", want)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	c := cluster{}
	for _, name := range names {
		c.start(name)
	}
	c.countTo(10)
	c.stop("c")
	c.countTo(50)
	for _, n := range c {
		check(n.Snapshot().Error())
	}
	c.start("c")
	c.countTo(60)
	if c["c"].Stats()["last_snapshot_index"] == "0" {
		log.Fatal("the follower caught up without a snapshot")
	}
	for _, name := range names {
		c.stop(name)
	}
	for _, name := range names {
		c.start(name)
	}
	c.countTo(60)
	fmt.Println(len(c), "nodes hold", c["c"].state.Load())
}
