package raftstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/pmemkit/pmem/wal"
)

// read runs use on the log.
func (s *Store) read(use func(*wal.Log) error) error {
	s.replacing.RLock()
	defer s.replacing.RUnlock()
	if s.ended != nil {
		return s.ended
	}
	// This never waits. It gives what Bounds and Meta cannot: that a read-only log has been replaced.
	if err := s.log.WaitDurable(context.Background(), 0); err != nil {
		return err
	}
	return use(s.log)
}

// change is read for a call that writes. If a write has failed, it first reopens the log.
func (s *Store) change(use func(*wal.Log) error) error {
	var broken bool
	err := s.read(func(log *wal.Log) error {
		if broken = s.broken(); broken {
			return nil
		}
		return use(log)
	})
	if !broken {
		return err
	}
	if err := s.reopen(); err != nil {
		return err
	}
	return s.read(use)
}

func (s *Store) broken() bool {
	_, err := s.log.Append() // only asks
	return s.failure != nil || s.refused.Load() != 0 || errors.Is(err, wal.ErrFailed)
}

// reopen goes by way of a read-only Log, which serves raft's reads for as long as the fault lasts.
func (s *Store) reopen() (err error) {
	s.replacing.Lock()
	defer s.replacing.Unlock()
	if s.ended != nil || !s.broken() {
		return s.ended
	}
	defer func() {
		if errors.Is(err, wal.ErrReplaced) {
			s.ended = err
		}
	}()
	if s.failure == nil {
		readOnly := s.options
		readOnly.ReadOnly = true
		reader, err := s.log.Reopen(&readOnly)
		if err != nil {
			return err
		}
		s.failure, s.log = cmp.Or(s.log.Close(), wal.ErrFailed), reader
	}
	writer, err := s.log.Reopen(&s.options)
	if err != nil {
		return fmt.Errorf("raftstore: %w: %w", wal.ErrFailed, err)
	}
	_ = s.log.Close() // only read
	s.failure, s.log = nil, writer
	// Raft was told that these entries were not stored, and may have others for their indexes.
	if refused := s.refused.Load(); refused != 0 {
		first, _ := writer.Bounds()
		if err := writer.TruncateBack(max(refused, first)); err != nil {
			return err
		}
		s.refused.Store(0)
	}
	return nil
}
