package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/pmemkit/pmem/raftstore"
	"github.com/pmemkit/pmem/wal"
)

type raftStore struct{ *raftstore.Store }

func openRaft(dir string, opts *wal.Options) (store, error) {
	s, err := raftstore.Open(dir, opts)
	return raftStore{s}, err
}

func entry(index uint64) *raft.Log {
	return &raft.Log{
		Index:      index,
		Term:       termOf(index),
		Type:       raft.LogType(index % 6),
		Data:       record(index),
		Extensions: record(index / 3),
		AppendedAt: time.Unix(1e9+int64(index), int64(index)).UTC(),
	}
}

func (s raftStore) bounds() (first, next uint64, err error) {
	first, firstErr := s.FirstIndex()
	last, lastErr := s.LastIndex()
	return first, last + 1, errors.Join(firstErr, lastErr)
}

func (s raftStore) appendBatch(first uint64) error {
	if skipped(first) {
		return nil
	}
	// The code of format 1 has no such method.
	if tracker, ok := raft.LogStore(s.Store).(interface{ StageCommitIndex(uint64) error }); ok {
		if err := tracker.StageCommitIndex(first); err != nil {
			return err
		}
	}
	var batch []*raft.Log
	for index := first; index < first+batchSize; index++ {
		batch = append(batch, entry(index))
	}
	return s.StoreLogs(batch)
}

func (s raftStore) checkRecord(index uint64) error {
	var got raft.Log
	err := s.GetLog(index, &got)
	if skipped(index) {
		return failsWith(index, err, raft.ErrLogNotFound)
	}
	if err != nil {
		return err
	}
	got.AppendedAt = got.AppendedAt.UTC()
	return equal(fmt.Sprint("entry ", index), got, *entry(index))
}

func (s raftStore) checkpoint(count uint64) error {
	return errors.Join(
		s.DeleteRange(1, firstKept(count)-1),
		s.SetUint64([]byte(countKey), count),
		s.Set([]byte("vote"), record(count)),
	)
}

func (s raftStore) checkCount(count uint64) error {
	number, numberErr := s.GetUint64([]byte(countKey))
	vote, voteErr := s.Get([]byte("vote"))
	return errors.Join(
		numberErr,
		voteErr,
		equal("stable number", number, count),
		equal("stable value", vote, record(count)),
	)
}
