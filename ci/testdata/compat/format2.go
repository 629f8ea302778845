//go:build go1.26

package main

import (
	"errors"
	"fmt"
	"math"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/pmemkit/pmem/etcdraft"
	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

// These stores came with format 2.
func init() {
	stores["gapped"] = openGapped
	stores["set"] = openSet
	stores["etcdraft"] = openEtcd
}

type gappedStore struct {
	plainStore
	log *wal.Log
}

func openGapped(dir string, opts *wal.Options) (store, error) {
	l, err := wal.Open(dir, opts)
	return gappedStore{plainStore{l, l.Close}, l}, err
}

func (s gappedStore) appendBatch(first uint64) error {
	if skipped(first) {
		return s.log.Skip(first + batchSize)
	}
	return s.plainStore.appendBatch(first)
}

func (s gappedStore) checkRecord(index uint64) error {
	if skipped(index) {
		_, err := s.Read(index)
		return failsWith(index, err, wal.ErrGap)
	}
	return s.plainStore.checkRecord(index)
}

// setStore keeps each record in two streams, of which only the first is truncated.
type setStore struct {
	plainStore
	whole plainStore
	set   *streams.Set
}

func openSet(dir string, opts *wal.Options) (store, error) {
	set, err := streams.Open(dir, opts)
	if err != nil {
		return nil, err
	}
	return setStore{plainStore{set.Stream("trimmed"), set.Close}, plainStore{sequence: set.Stream("whole")}, set}, nil
}

func (s setStore) appendBatch(first uint64) error {
	var batch streams.Batch
	batch.AppendAt("trimmed", first, records(first)...)
	batch.AppendAt("whole", first, records(first)...)
	// Dead bytes make the set move its live records.
	batch.Append("dead", make([]byte, 32<<10))
	batch.Delete("dead")
	return s.set.Commit(&batch)
}

func (s setStore) checkCount(count uint64) error {
	err := s.plainStore.checkCount(count)
	for index := uint64(1); index <= count && err == nil; index++ {
		err = s.whole.checkRecord(index)
	}
	return err
}

type etcdStore struct {
	*etcdraft.Storage
	set *streams.Set
}

func openEtcd(dir string, opts *wal.Options) (store, error) {
	set, err := streams.Open(dir, opts)
	if err != nil {
		return nil, err
	}
	storage, err := etcdraft.New(set, "group")
	if err != nil {
		return nil, errors.Join(err, set.Close())
	}
	return etcdStore{storage, set}, nil
}

func (s etcdStore) Close() error { return s.set.Close() }

func (s etcdStore) bounds() (first, next uint64, err error) {
	first, firstErr := s.FirstIndex()
	last, lastErr := s.LastIndex()
	return first, last + 1, errors.Join(firstErr, lastErr)
}

func (s etcdStore) appendBatch(first uint64) error {
	var batch []*raftpb.Entry
	for index := first; index < first+batchSize; index++ {
		batch = append(batch, &raftpb.Entry{Index: new(index), Term: new(termOf(index)), Data: record(index)})
	}
	return s.Append(batch)
}

func (s etcdStore) checkRecord(index uint64) error {
	entries, err := s.Entries(index, index+1, math.MaxUint64)
	if err != nil {
		return err
	}
	return errors.Join(
		equal(fmt.Sprint("term of entry ", index), entries[0].GetTerm(), termOf(index)),
		equal(fmt.Sprint("entry ", index), string(entries[0].GetData()), string(record(index))),
	)
}

func (s etcdStore) checkpoint(count uint64) error {
	applied := firstKept(count) - 1
	hardErr := s.SetHardState(&raftpb.HardState{Term: new(termOf(count)), Vote: &count, Commit: &applied})
	_, snapshotErr := s.CreateSnapshot(applied, &raftpb.ConfState{Voters: []uint64{count}}, record(count))
	return errors.Join(hardErr, snapshotErr, s.Compact(applied))
}

func (s etcdStore) checkCount(count uint64) error {
	hard, conf, stateErr := s.InitialState()
	snapshot, snapshotErr := s.Snapshot()
	return errors.Join(
		stateErr,
		snapshotErr,
		equal("term", hard.GetTerm(), termOf(count)),
		equal("vote", hard.GetVote(), count),
		equal("commit index", hard.GetCommit(), firstKept(count)-1),
		equal("voters", conf.GetVoters(), []uint64{count}),
		equal("snapshot", snapshot.GetData(), record(count)),
	)
}
