//go:build linux

package streams

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"path/filepath"
	"strconv"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
)

const barriers = "barriers"

var voters = []uint64{1, 2, 3}

type raftStore struct {
	name     string
	open     func(dir string) (raftStorage, error)
	barriers func([]*member) (uint64, error)
}

// raftRun commits entries in a group of three, from clients that each wait for theirs. A member takes
// a snapshot every so many entries, and then keeps half as many.
type raftRun struct {
	clients, entries int
	snapshotEvery    uint64
}

func compareBarriers(r *harness.Run) error {
	ours, theirs := raftStore{"raft-etcdraft", openEtcdraft, etcdraftBarriers}, raftStore{"raft-etcd", openEtcd, etcdBarriers}
	// The snapshots are as frequent as etcd's by default.
	runs := []raftRun{{clients: 1, entries: 10_000, snapshotEvery: 10_000}, {clients: 64, entries: 256_000, snapshotEvery: 10_000}}
	if r.Quick {
		runs = []raftRun{{clients: 4, entries: 100, snapshotEvery: 40}}
	}
	for _, run := range runs {
		cell := fmt.Sprintf("op=raft/clients=%d", run.clients)
		if err := r.Compare(cell, run.contender(r, ours), run.contender(r, theirs)); err != nil {
			return err
		}
		r.Report(fmt.Sprintf("etcdraft's barriers against etcd's, %d at once", run.clients), r.Ratio(cell, ours.name, theirs.name, barriers))
	}
	return nil
}

func (run raftRun) contender(r *harness.Run, s raftStore) harness.Contender {
	return harness.Contender{Name: s.name, Round: func() (harness.Sample, error) {
		dir, err := r.TempDir(r.Disk)
		if err != nil {
			return nil, err
		}
		sample, err := run.round(dir, s)
		return sample, errors.Join(err, fixture.Discard(dir, r.Quick))
	}}
}

func (run raftRun) round(dir string, s raftStore) (_ harness.Sample, err error) {
	var members []*member
	for _, id := range voters {
		storage, openErr := s.open(filepath.Join(dir, strconv.FormatUint(id, 10)))
		if openErr != nil {
			return nil, openErr
		}
		defer func() { err = errors.Join(err, storage.Close()) }()
		m, err := newMember(id, storage, run.snapshotEvery)
		if err != nil {
			return nil, err
		}
		members = append(members, m)
	}
	before, err := s.barriers(members)
	if err != nil {
		return nil, err
	}
	if err := run.commit(members); err != nil {
		return nil, err
	}
	after, err := s.barriers(members)
	return harness.Sample{barriers: float64(after - before)}, err
}

func (run raftRun) commit(members []*member) error {
	leader, data := members[0], make([]byte, recordSize)
	rand.Read(data)
	err := errors.Join(drain(members), leader.Campaign(), drain(members))
	for proposed := 0; proposed < run.entries && err == nil; proposed += run.clients {
		for range run.clients {
			err = errors.Join(err, leader.Propose(data))
		}
		err = errors.Join(err, drain(members))
	}
	for _, m := range members {
		if err == nil && m.applied != run.entries {
			return fmt.Errorf("a member has applied %d entries of %d", m.applied, run.entries)
		}
	}
	return err
}

// drain has the members take turns until none has work. With no clock and no network, every store is given the same Readys.
func drain(members []*member) error {
	for busy := true; busy; {
		busy = false
		for _, m := range members {
			if !m.HasReady() {
				continue
			}
			busy = true
			if err := m.handleReady(members); err != nil {
				return err
			}
		}
	}
	return nil
}

type member struct {
	*raft.RawNode
	storage       raftStorage
	snapshotEvery uint64
	applied       int // of the clients' entries
}

func newMember(id uint64, storage raftStorage, snapshotEvery uint64) (*member, error) {
	node, err := raft.NewRawNode(&raft.Config{
		ID: id, Storage: storage, ElectionTick: 10, HeartbeatTick: 1, MaxSizePerMsg: 1 << 20, MaxInflightMsgs: 512,
		Logger: &raft.DefaultLogger{Logger: log.New(io.Discard, "", 0)},
	})
	if err != nil {
		return nil, err
	}
	var peers []raft.Peer
	for _, id := range voters {
		peers = append(peers, raft.Peer{ID: id})
	}
	return &member{RawNode: node, storage: storage, snapshotEvery: snapshotEvery}, node.Bootstrap(peers)
}

func (m *member) handleReady(members []*member) error {
	rd := m.Ready()
	if err := m.storage.Save(rd); err != nil {
		return err
	}
	for _, message := range rd.Messages {
		if err := members[message.GetTo()-1].Step(message); err != nil {
			return err
		}
	}
	for _, entry := range rd.CommittedEntries {
		if len(entry.Data) == recordSize {
			m.applied++
		}
		if index := entry.GetIndex(); index%m.snapshotEvery == 0 {
			if _, err := m.storage.CreateSnapshot(index, &raftpb.ConfState{Voters: voters}, nil); err != nil {
				return err
			}
			if err := m.storage.Compact(index - m.snapshotEvery/2); err != nil {
				return err
			}
		}
	}
	m.Advance(rd)
	return nil
}
