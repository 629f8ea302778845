package raftstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/pmemkit/pmem/wal"
)

// read runs use on the log.
func (s *Store) read(use func(*wal.Log) error) error {
	return s.withLog(func(log *wal.Log) error {
		// This never waits. It gives what Bounds and Meta cannot: that a read-only log has been replaced.
		if err := log.WaitDurable(context.Background(), 0); err != nil {
			return err
		}
		return use(log)
	})
}

func (s *Store) withLog(use func(*wal.Log) error) error {
	s.replacing.RLock()
	defer s.replacing.RUnlock()
	if s.ended != nil {
		return s.ended
	}
	return use(s.log)
}

// change runs a call that writes. If the log has failed, now or earlier, it reopens that and tries once
// more, as raft panics when it cannot save its term.
func (s *Store) change(use func(*wal.Log) error) error {
	failure := s.tryChange(use)
	if !errors.Is(failure, wal.ErrFailed) {
		return failure
	}
	if err := s.reopen(); err != nil {
		return fmt.Errorf("raftstore: %w; on reopening: %w", failure, err)
	}
	return s.tryChange(use)
}

func (s *Store) tryChange(use func(*wal.Log) error) error {
	s.replacing.RLock()
	defer s.replacing.RUnlock()
	if err := cmp.Or(s.ended, s.failure()); err != nil {
		return err
	}
	return use(s.log)
}

// failure returns why the log must be reopened before the next change, or nil.
func (s *Store) failure() error {
	if s.failed != nil {
		return s.failed.cause
	}
	if _, err := s.log.Append(); errors.Is(err, wal.ErrFailed) { // only asks
		return err
	}
	if s.refused.Load() != 0 {
		return wal.ErrFailed
	}
	return nil
}

// failedLog is what a log was known to hold when it failed. Its files may show more, which is not durable.
type failedLog struct {
	cause   error
	next    uint64 // it cannot end before this
	meta    map[string][]byte
	unguard func()
}

// reopen goes by way of a read-only Log, which serves raft's reads for as long as the fault lasts.
func (s *Store) reopen() (err error) {
	s.replacing.Lock()
	defer s.replacing.Unlock()
	if s.ended != nil || s.failure() == nil {
		return s.ended
	}
	defer func() {
		if errors.Is(err, wal.ErrReplaced) {
			s.ended = err
		}
	}()
	if s.failed == nil {
		if err := s.switchToReader(); err != nil {
			return err
		}
	}
	writer, err := s.log.Reopen(&s.options)
	if errors.Is(err, wal.ErrRolledBack) {
		s.ended = fmt.Errorf("raftstore: reopen %s: %w", s.dir, errRolledBack)
		return s.ended
	}
	if err != nil {
		return err
	}
	first, next := writer.Bounds()
	if next < s.failed.next {
		s.ended = fmt.Errorf("raftstore: %w: the entries from %d to %d were stored, and are gone", wal.ErrCorrupt, next, s.failed.next-1)
		return errors.Join(s.ended, writer.Close())
	}
	_ = s.log.Close() // only read
	s.failed.unguard()
	cause := s.failed.cause
	s.failed, s.log, s.failedCut = nil, writer, 0
	// Raft was told that these entries were not stored, and may have others for their indexes.
	if refused := s.refused.Load(); refused != 0 {
		if err := writer.TruncateBack(max(refused, first)); err != nil {
			return err
		}
		s.refused.Store(0)
	}
	cmp.Or(s.options.Logger, slog.Default()).Warn("raftstore: reopened the log after a failed write", "error", cause)
	return nil
}

// switchToReader closes the failed log, and puts a read-only one in its place.
func (s *Store) switchToReader() error {
	readOnly := s.options
	readOnly.ReadOnly = true
	reader, err := s.log.Reopen(&readOnly)
	if err != nil {
		return err
	}
	unguard, err := guard(s.dir)
	if err != nil {
		return errors.Join(err, reader.Close())
	}
	_, next := s.log.Bounds()
	failed := &failedLog{
		cause:   s.failure(),
		next:    min(next, cmp.Or(s.refused.Load(), next), cmp.Or(s.failedCut, next)),
		meta:    map[string][]byte{},
		unguard: unguard,
	}
	for _, key := range s.log.MetaKeys() {
		failed.meta[key], _ = s.log.Meta(key)
	}
	_ = s.log.Close() // which repeats the cause
	s.failed, s.log = failed, reader
	return nil
}

// cut moves the log's end with TruncateBack or Reset. One that fails may have taken effect.
func (s *Store) cut(move func(next uint64) error, next uint64) error {
	err := move(next)
	if errors.Is(err, wal.ErrFailed) {
		s.failedCut = cmp.Or(s.failedCut, next)
	}
	return err
}
