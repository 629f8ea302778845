//go:build linux

package raft

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/pmemkit/pmem/bench/internal/driver"
)

// loneStore calls a store as a raft leader would, from one goroutine.
type loneStore struct {
	raftStore
	compactor *compactor
	data      []byte
}

func openLoneStore(kind raftStoreKind, setup driver.Setup, size int, compactor *compactor) (raftSubject, error) {
	store, err := kind.openAged(setup)
	if err != nil {
		return nil, err
	}
	data := make([]byte, size)
	_, _ = rand.Read(data) // It never fails.
	return &loneStore{store, compactor, data}, nil
}

func (s *loneStore) lastIndex() uint64 { return s.compactor.entries.Load() }

func (s *loneStore) drive(batch int, done func() bool) ([]time.Duration, error) {
	entries := make([]*raft.Log, batch)
	for i := range entries {
		entries[i] = &raft.Log{Term: 1, Data: s.data}
	}
	var latencies []time.Duration
	for {
		next, began := s.lastIndex()+1, time.Now()
		for i, entry := range entries {
			entry.Index, entry.AppendedAt = next+uint64(i), began
		}
		err := s.StoreLogs(entries)
		latencies = append(latencies, time.Since(began))
		if err == nil {
			s.compactor.add(uint64(batch), s.compact)
		}
		if err != nil || done() {
			return latencies, errors.Join(err, s.compactor.wait())
		}
	}
}

func (s *loneStore) compact() error {
	first, err := s.FirstIndex()
	last := s.lastIndex()
	if err != nil || last < first+s.compactor.trailing {
		return err
	}
	return s.DeleteRange(first, last-s.compactor.trailing)
}

func (s *loneStore) verify() error {
	first, firstErr := s.FirstIndex()
	last, lastErr := s.LastIndex()
	if err := errors.Join(firstErr, lastErr); err != nil {
		return err
	}
	least, most := s.compactor.trailing, s.compactor.trailing+s.compactor.threshold
	if kept := last - first + 1; last != s.lastIndex() || kept < least || kept > most {
		return fmt.Errorf("the store has entries %d to %d, and should have the last %d to %d of %d", first, last, least, most, s.lastIndex())
	}
	for _, index := range []uint64{first, last} {
		var entry raft.Log
		if err := s.GetLog(index, &entry); err != nil {
			return fmt.Errorf("entry %d: %w", index, err)
		}
		if entry.Index != index || !bytes.Equal(entry.Data, s.data) {
			return fmt.Errorf("entry %d is not what was stored", index)
		}
	}
	return nil
}
