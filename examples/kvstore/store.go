package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"sync"

	"github.com/pmemkit/pmem/wal"
)

// Store is a map whose changes survive crashes. It is safe for concurrent use,
// and one process has it open at a time.
type Store struct {
	log           *wal.Log
	snapshotPath  string
	snapshotAfter int64

	// appendMu makes the order of pending that of the log. It is not mu because
	// an append can block, and readers should not wait for that.
	appendMu sync.Mutex

	mu      sync.RWMutex
	data    map[string]string
	applied uint64          // index of the last change in data
	pending []pendingChange // appended and not yet applied
	size    int64           // bytes of the keys and values in data
	backlog int64           // bytes of the changes since the last snapshot began

	wake        chan struct{} // a snapshot is due
	stop        context.CancelFunc
	snapshotter sync.WaitGroup
	snapshotErr error // of the latest snapshot; Close reads it once snapshotter is done
}

type pendingChange struct {
	index uint64
	change
}

// Open recovers the store in dir, or creates one unless opts has MustExist. It
// takes a snapshot each time the changes since the last outgrow both
// snapshotAfter bytes and the data, so snapshots cost in proportion to writes.
func Open(dir string, snapshotAfter int64, opts wal.Options) (*Store, error) {
	return openPaths(filepath.Join(dir, "log"), filepath.Join(dir, "snapshot"), snapshotAfter, opts)
}

// openPaths lets a test put the log on a simulated device, which package os cannot reach.
func openPaths(logDir, snapshotPath string, snapshotAfter int64, opts wal.Options) (*Store, error) {
	s := &Store{
		snapshotPath:  snapshotPath,
		snapshotAfter: snapshotAfter,
		data:          make(map[string]string),
		wake:          make(chan struct{}, 1),
	}
	if _, err := os.Stat(s.snapshotPath); err == nil {
		opts.MustExist = true // a new log would hide the loss of the old one
	}
	// The log comes first, because its lock guards the snapshot too.
	var err error
	if s.log, err = wal.Open(logDir, &opts); err != nil {
		return nil, err
	}
	if err := s.restore(); err != nil {
		return nil, errors.Join(fmt.Errorf("recovering %s: %w", filepath.Dir(logDir), err), s.log.Close())
	}
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.snapshotter.Go(func() { s.takeSnapshots(ctx) })
	return s, nil
}

// restore loads the snapshot, if there is one, and replays the log after it.
func (s *Store) restore() error {
	snap, err := readSnapshot(s.snapshotPath)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case snap.logID != s.log.Stats().ID:
		return fmt.Errorf("%s belongs to another log", s.snapshotPath)
	default:
		s.data, s.applied = snap.data, snap.index
		for key, value := range s.data {
			s.size += int64(len(key) + len(value))
		}
	}
	// A crash before a truncation leaves an overlap, which is skipped. No crash leaves a gap.
	if first, next := s.log.Bounds(); s.applied+1 < first || s.applied+1 > next {
		return fmt.Errorf("the log holds indexes [%d, %d) but replay must start at %d: "+
			"the snapshot is missing, or it and the log are from different times", first, next, s.applied+1)
	}
	for record, err := range s.log.Scan(s.applied + 1) {
		if err != nil {
			return err
		}
		c, err := decodeChange(record.Data)
		if err != nil {
			return fmt.Errorf("record %d: %w", record.Index, err)
		}
		s.apply(record.Index, c)
	}
	return nil
}

// Get returns the value of key, and whether it has one. It sees only durable changes.
func (s *Store) Get(key string) (string, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	value, ok := s.data[key]
	return value, ok
}

// All returns a copy of the data.
func (s *Store) All() map[string]string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return maps.Clone(s.data)
}

// Set returns once key has value, durably and for every reader. After
// wal.ErrFailed, only opening the store again tells whether it took effect.
func (s *Store) Set(key, value string) error {
	return s.write(change{op: opSet, key: key, value: value})
}

// Delete removes key, if it is there, with the guarantees of Set.
func (s *Store) Delete(key string) error {
	return s.write(change{op: opDelete, key: key})
}

func (s *Store) write(c change) error {
	index, err := s.enqueue(c)
	if err != nil {
		return err
	}
	// No lock is held during the wait, so concurrent writers share a commit.
	if err := s.log.WaitDurable(context.Background(), index); err != nil {
		return err
	}
	// Writers wake in any order. If each applied only its own change, memory could
	// differ from a replay, so each applies all up to its own: those are durable too.
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.applied < index {
		s.apply(s.pending[0].index, s.pending[0].change)
		s.pending[0] = pendingChange{} // lets go of its strings
		s.pending = s.pending[1:]
	}
	return nil
}

// enqueue gives c its place in the log, without waiting for a commit.
func (s *Store) enqueue(c change) (uint64, error) {
	record := c.encode()
	s.appendMu.Lock()
	defer s.appendMu.Unlock()
	index, err := s.log.AppendAsync(record)
	if err != nil {
		return 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending = append(s.pending, pendingChange{index, c})
	return index, nil
}

// apply makes a durable change visible. The caller has s to itself, or holds mu.
func (s *Store) apply(index uint64, c change) {
	if old, ok := s.data[c.key]; ok {
		s.size -= int64(len(c.key) + len(old))
	}
	if c.op == opDelete {
		delete(s.data, c.key)
	} else {
		s.data[c.key] = c.value
		s.size += int64(len(c.key) + len(c.value))
	}
	s.applied = index

	const recordHeader = 32 // what the log adds, so that tiny changes count too
	s.backlog += int64(recordHeader + len(c.key) + len(c.value))
	if s.snapshotDue() {
		select {
		case s.wake <- struct{}{}:
		default:
		}
	}
}

func (s *Store) snapshotDue() bool { return s.backlog > max(s.snapshotAfter, s.size) }

func (s *Store) takeSnapshots(ctx context.Context) {
	for {
		select {
		case <-s.wake:
			s.snapshotIfDue()
		case <-ctx.Done():
			s.snapshotIfDue() // or a run of short-lived processes might never take one
			return
		}
	}
}

// snapshotIfDue saves the data and drops the records that led to it. Writers wait
// only while the map is copied.
func (s *Store) snapshotIfDue() {
	s.mu.Lock()
	if !s.snapshotDue() {
		s.mu.Unlock()
		return
	}
	snap := snapshot{logID: s.log.Stats().ID, index: s.applied, data: maps.Clone(s.data)}
	s.backlog = 0
	s.mu.Unlock()

	// The snapshot is durable before any record goes, so every change is always in
	// one or the other.
	if s.snapshotErr = writeSnapshot(s.snapshotPath, snap); s.snapshotErr == nil {
		s.snapshotErr = s.log.TruncateFront(snap.index + 1)
	}
	if s.snapshotErr != nil {
		slog.Warn("snapshot failed; the log grows until one succeeds", "error", s.snapshotErr)
	}
}

// Close finishes a snapshot that is due and releases the store. If the latest
// snapshot failed it returns that error; the changes are still in the log.
func (s *Store) Close() error {
	s.stop()
	s.snapshotter.Wait()
	return errors.Join(s.snapshotErr, s.log.Close())
}
