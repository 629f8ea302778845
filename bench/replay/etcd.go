//go:build linux

package replay

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log"
	"runtime"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/pmemkit/pmem/bench/internal/fixture"
	"github.com/pmemkit/pmem/bench/internal/harness"
	"github.com/pmemkit/pmem/etcdraft"
	"github.com/pmemkit/pmem/wal"
)

// messageSize is etcd's limit on the entries of a message.
const messageSize = 1 << 20

type storage interface {
	raft.Storage
	Append([]*raftpb.Entry) error
}

var etcdraftLog = source{"etcdraft", func(s fixture.Log) error {
	store, set, err := openEtcdraft(s, wal.Options{})
	if err != nil {
		return err
	}
	return errors.Join(fillStorage(s, store), set.Close())
}}

func openEtcdraft(s fixture.Log, options wal.Options) (storage, io.Closer, error) {
	set, err := etcdraft.OpenSet(s.Dir, quiet(options))
	if err != nil {
		return nil, nil, err
	}
	store, err := etcdraft.New(set, "group")
	if err != nil {
		return nil, nil, errors.Join(err, set.Close())
	}
	return store, set, nil
}

func fillStorage(s fixture.Log, store storage) error {
	return fill(s, func(first uint64, records [][]byte) error {
		var entries []*raftpb.Entry
		for i, record := range records {
			entry := &raftpb.Entry{Index: new(first + uint64(i)), Term: new(uint64(1)), Data: bytes.Clone(record)}
			entries = append(entries, entry)
		}
		return store.Append(entries)
	})
}

func getEntries(s fixture.Log, options wal.Options) (pass, io.Closer, error) {
	store, set, err := openEtcdraft(s, options)
	var entries []*raftpb.Entry
	return eachIndex(s, func(index uint64) (data []byte, err error) {
		if len(entries) == 0 {
			entries, err = store.Entries(index, s.Records+1, messageSize)
			if err != nil {
				return nil, err
			}
		}
		data, entries = entries[0].Data, entries[1:]
		return data, nil
	}), set, err
}

func (s *suite) memoryCatchUp() (harness.Sample, error) {
	records := fixture.Log{Size: recordSize, Records: s.records}
	store := raft.NewMemoryStorage()
	if err := fillStorage(records, store); err != nil {
		return nil, err
	}
	runtime.GC()
	return exchange(records, store)
}

func (s *suite) etcdraftCatchUp() (harness.Sample, error) {
	records, err := s.prepare(etcdraftLog)
	if err != nil {
		return nil, err
	}
	store, set, err := openEtcdraft(records, wal.Options{})
	if err != nil {
		return nil, err
	}
	sample, err := exchange(records, store)
	return sample, errors.Join(err, set.Close())
}

// member starts with its whole log committed and applied, in a group of one voter and one learner.
type member struct {
	storage
	*raft.RawNode
	last, term uint64
}

func (m *member) InitialState() (*raftpb.HardState, *raftpb.ConfState, error) {
	group := &raftpb.ConfState{Voters: []uint64{1}, Learners: []uint64{2}}
	return &raftpb.HardState{Term: &m.term, Commit: &m.last}, group, nil
}

func newMember(id uint64, store storage) (m *member, err error) {
	m = &member{storage: store}
	m.last, err = store.LastIndex()
	if err != nil {
		return nil, err
	}
	m.term, err = store.Term(m.last)
	if err != nil {
		return nil, err
	}
	m.RawNode, err = raft.NewRawNode(&raft.Config{
		ID: id, Storage: m, Applied: m.last, ElectionTick: 10, HeartbeatTick: 1,
		MaxSizePerMsg: messageSize, MaxInflightMsgs: 512,
		Logger: &raft.DefaultLogger{Logger: log.New(io.Discard, "", 0)},
	})
	return m, err
}

// turn stores what is ready, sends its messages to peer, and returns the entries to apply.
func (m *member) turn(peer *member) ([]*raftpb.Entry, error) {
	ready := m.Ready()
	err := m.Append(ready.Entries)
	for _, message := range ready.Messages {
		err = errors.Join(err, peer.Step(message))
	}
	m.Advance(ready)
	return ready.CommittedEntries, err
}

// exchange times a new follower, whose storage is in memory, until it has applied all of the leader's records.
func exchange(s fixture.Log, store storage) (harness.Sample, error) {
	leader, err := newMember(1, store)
	if err != nil {
		return nil, err
	}
	follower, err := newMember(2, raft.NewMemoryStorage())
	if err != nil {
		return nil, err
	}
	if err := leader.Campaign(); err != nil {
		return nil, err
	}
	var applied uint64
	start := time.Now()
	for leader.HasReady() || follower.HasReady() {
		if _, err := leader.turn(follower); err != nil {
			return nil, err
		}
		entries, err := follower.turn(leader)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			applied++
			if err := s.Check(applied, entry.Data); err != nil {
				return nil, err
			}
			if applied == s.Records {
				return rateSince(start, applied), nil
			}
		}
	}
	return nil, fmt.Errorf("the follower stopped after %d of %d entries", applied, s.Records)
}
