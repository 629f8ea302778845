//go:build linux

package replay

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"

	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/raftstore"
	"github.com/pmemkit/pmem/wal"
)

const catchUpLimit = 2 * time.Minute

type logStore interface {
	raft.LogStore
	raft.StableStore
	io.Closer
}

var (
	raftstoreLog = source{"raftstore", buildLogStore(openRaftstore)}
	boltLog      = source{"bolt", buildLogStore(openBolt)}
)

func openRaftstore(dir string) (logStore, error) { return raftstore.Open(dir, quiet(wal.Options{})) }

func openBolt(dir string) (logStore, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	return raftboltdb.NewBoltStore(filepath.Join(dir, "raft.db"))
}

func buildLogStore(open func(string) (logStore, error)) func(fixture.Log) error {
	return func(s fixture.Log) error {
		store, err := open(s.Dir)
		if err != nil {
			return err
		}
		err = fill(s, func(first uint64, records [][]byte) error {
			var entries []*raft.Log
			for i, record := range records {
				entries = append(entries, &raft.Log{Index: first + uint64(i), Term: 1, Data: record})
			}
			return store.StoreLogs(entries)
		})
		return errors.Join(err, store.Close())
	}
}

func getLogs(s fixture.Log, options wal.Options) (pass, io.Closer, error) {
	store, err := raftstore.Open(s.Dir, quiet(options))
	var entry raft.Log
	return eachIndex(s, func(index uint64) ([]byte, error) {
		err := store.GetLog(index, &entry)
		return entry.Data, err
	}), store, err
}

func (s *suite) compareCatchUps() error {
	err := s.compare("op=catch-up/raft=hashicorp", "raft-boltdb",
		s.hashicorpCatchUp("catchup-boltdb", boltLog, openBolt),
		s.hashicorpCatchUp("catchup-raftstore", raftstoreLog, openRaftstore))
	if err != nil {
		return err
	}
	return s.compare("op=catch-up/raft=etcd", "MemoryStorage",
		harness.Contender{Name: "catchup-memory", Round: s.memoryCatchUp},
		harness.Contender{Name: "catchup-etcdraft", Round: s.etcdraftCatchUp})
}

// checker is a state machine that checks the records. Its outcome is the first fault, or nil after the last record.
type checker struct {
	raft.FSM // Nothing takes a snapshot.
	log      fixture.Log
	applied  uint64
	outcome  chan error
}

func (c *checker) Apply(entry *raft.Log) any {
	c.applied++
	err := c.log.Check(c.applied, entry.Data)
	if err != nil || c.applied == c.log.Records {
		select {
		case c.outcome <- err:
		default:
		}
	}
	return nil
}

func (s *suite) hashicorpCatchUp(name string, from source, open func(string) (logStore, error)) harness.Contender {
	return harness.Contender{Name: name, Round: func() (harness.Sample, error) {
		log, err := s.prepare(from)
		if err != nil {
			return nil, err
		}
		store, err := open(log.Dir)
		if err != nil {
			return nil, err
		}
		sample, err := replicate(log, store)
		return sample, errors.Join(err, store.Close())
	}}
}

// replicate times a new follower, whose store is in memory, until it has applied all of the leader's records.
func replicate(log fixture.Log, store logStore) (_ harness.Sample, err error) {
	_, leaderLink := raft.NewInmemTransportWithTimeout("leader", catchUpLimit)
	_, followerLink := raft.NewInmemTransportWithTimeout("follower", catchUpLimit)
	leaderLink.Connect("follower", followerLink)
	snapshots, err := snapshotAtEnd(store, leaderLink)
	if err != nil {
		return nil, err
	}
	leader, err := raft.NewRaft(nodeConfig("leader"), &checker{}, store, store, snapshots, leaderLink)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, leader.Shutdown().Error()) }()
	machine := &checker{log: log, outcome: make(chan error, 1)}
	memory := raft.NewInmemStore()
	noSnapshots := raft.NewInmemSnapshotStore()
	follower, err := raft.NewRaft(nodeConfig("follower"), machine, memory, memory, noSnapshots, followerLink)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, follower.Shutdown().Error()) }()
	timeout := time.After(catchUpLimit)
	select {
	case <-leader.LeaderCh():
	case <-timeout:
		return nil, fmt.Errorf("no leader in %v", catchUpLimit)
	}
	start := time.Now()
	if err := leader.AddNonvoter("follower", "follower", 0, 0).Error(); err != nil {
		return nil, err
	}
	select {
	case err := <-machine.outcome:
		return rateSince(start, log.Records), err
	case <-timeout:
		return nil, fmt.Errorf("the follower did not catch up in %v", catchUpLimit)
	}
}

func nodeConfig(id raft.ServerID) *raft.Config {
	const timeout = 50 * time.Millisecond // The leader is the only voter, so this only hastens its election.
	config := raft.DefaultConfig()
	config.LocalID = id
	config.LogOutput = io.Discard
	config.NoSnapshotRestoreOnStart = true
	config.SnapshotInterval = time.Hour
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = timeout, timeout, timeout
	return config
}

// snapshotAtEnd spares the leader from reading its log for itself.
func snapshotAtEnd(store logStore, link raft.Transport) (raft.SnapshotStore, error) {
	index, err := store.LastIndex()
	var last raft.Log
	if err := errors.Join(err, store.GetLog(index, &last)); err != nil {
		return nil, err
	}
	snapshots := raft.NewInmemSnapshotStore()
	alone := raft.Configuration{Servers: []raft.Server{{ID: "leader", Address: "leader"}}}
	sink, err := snapshots.Create(raft.SnapshotVersionMax, last.Index, last.Term, alone, last.Index, link)
	if err != nil {
		return nil, err
	}
	return snapshots, sink.Close()
}
