// Package streams keeps many named logs in one wal.Log, so that they share its commits: one for
// each raft group, partition or tenant. A Batch changes any number of them atomically.
//
// Memory holds where each record lies, in about 13 bytes, and all of the meta. A checkpoint of that
// index bounds what Open reads. Space comes back in the background: the few records that are still
// live in the oldest part of the log are copied to its end.
//
// Errors are those of package wal. Everything is safe for concurrent use, but for a Batch.
package streams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/pmemkit/pmem/internal/group"
	"github.com/pmemkit/pmem/internal/streams/format"
	"github.com/pmemkit/pmem/wal"
)

// MaxNameSize is the length in bytes of the longest name of a stream.
const MaxNameSize = format.MaxName

// Set is an open set of streams.
type Set struct {
	dir     string
	options wal.Options
	log     *wal.Log
	closed  atomic.Bool

	recovery      wal.Recovery
	missedChanges bool // Open found batches to be lost

	waiters waiters
	held    atomic.Int64 // the disk space that the log holds for the set, beyond that for copying a segment

	// The locks are taken in this order.
	cleaner cleaner

	order    group.Queue[*call] // held while a batch is checked and given its place in the log
	next     uint64             // the log index of the next batch
	header   []byte             // for encoding
	outlooks map[string]outlook // for resolving
	deferred deferred
	leases   leases
	logBytes atomic.Int64

	mu       sync.Mutex // never held across I/O
	index    index      // as of the batches that are durable
	inFlight []*pending // the batches after those, in order
	promised usage      // the most that they add
	failure  error
}

// Open creates the set in dir, or recovers the one that is there. A log that is not a set's is wal.ErrOwner.
// DropOldest, MaxAge, MaxDiskSize and DropConsumed are refused, as is an Owner other than this package's.
//
// The options are the log's. Some of MaxSize is kept for reclaiming space. With ReadOnly the set stays as it
// was at Open, so that suits a closed set or a backup. A set that is rolled back opens, unless RefuseRollback is set.
//
// Damage that would stop wal.Open, or that hides a change or a value of the meta, is wal.ErrCorrupt to a writer until
// wal.Salvage has dealt with it. Other damage fails only the reads of its records. A reader gets all that can still be
// known: see Recovery and Losses.
func Open(dir string, opts *wal.Options) (*Set, error) {
	s := &Set{dir: dir, waiters: waiters{ordering: make(chan struct{}, 1), head: make(chan struct{}, 1)}}
	if opts != nil {
		s.options = *opts
	}
	o := s.options
	if err := checkRetention(&o); err != nil {
		return nil, s.wrap("open", err)
	}
	o.Owner = cmp.Or(o.Owner, Owner)
	if o.Owner != Owner {
		return nil, s.wrap("open", fmt.Errorf("%w: a set's Owner is %q, and not %.64q", fs.ErrInvalid, Owner, o.Owner))
	}
	if o.MaxRecordSize >= 0 && o.MaxRecordSize <= wal.LargestRecord && o.MaxSize >= 0 { // else the log refuses them
		o.MaxRecordSize, o.MaxSize = wal.LargestRecord, 0 // the set applies both, to callers alone
	}
	s.options.SegmentSize = cmp.Or(s.options.SegmentSize, wal.DefaultSegmentSize)
	s.options.MaxRecordSize = cmp.Or(s.options.MaxRecordSize, wal.DefaultMaxRecordSize)
	var err error
	s.log, err = s.openLog(o)
	if err != nil {
		return nil, err
	}
	err = s.load()
	if err == nil && !o.ReadOnly {
		err = s.startCleaner()
	}
	if err != nil {
		return nil, errors.Join(s.wrap("open", err), s.log.Close())
	}
	return s, nil
}

// Recovery describes what Open found in the log. If it is RolledBack, any stream may be as it was at an earlier time.
func (s *Set) Recovery() wal.Recovery { return s.recovery }

// Stream returns the stream with the given name, which is 1 to 255 bytes. One that was never written is
// empty, at index 1. The result is only a name, and costs the set nothing.
func (s *Set) Stream(name string) *Stream { return &Stream{s, name} }

// Names returns the names of the streams that have been written and not deleted, sorted.
func (s *Set) Names() []string {
	names := s.names()
	slices.Sort(names)
	return names
}

func (s *Set) names() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.index.names()
}

// Stats describes a set, and the work of this Set since Open. It marshals to JSON.
type Stats struct {
	Log     wal.Stats
	Streams int
	// LiveBytes is the size of the streams' records and values, each counted as the log counts a record.
	LiveBytes int64
	// RewrittenBytes is how much of those has been copied to reclaim space.
	RewrittenBytes int64
	// CheckpointBytes is the size of the checkpoints.
	CheckpointBytes int64
	// ReserveBytes is the disk space that is held, beside the log, for reclaiming on a full disk.
	ReserveBytes int64
	// ReclaimFailure is the text of the error that ended the last attempt to reclaim space, or empty.
	ReclaimFailure string
}

// Stats returns the current figures. It never waits for I/O, and also works after Close.
func (s *Set) Stats() Stats {
	c := &s.cleaner
	stats := Stats{Log: s.log.Stats(), RewrittenBytes: c.rewritten.Load(), CheckpointBytes: c.checkpointed.Load()}
	stats.ReserveBytes = stats.Log.ReservedBytes
	s.mu.Lock()
	defer s.mu.Unlock()
	stats.Streams, stats.LiveBytes = s.index.existing, s.index.usage.live
	if c.failure != nil {
		stats.ReclaimFailure = c.failure.Error()
	}
	return stats
}

// Backup copies the set as wal.Log's does. The copy holds whole batches, and opens as a set.
// It refuses Next and History.
func (s *Set) Backup(ctx context.Context, dst string, opts *wal.BackupOptions) error {
	switch {
	case opts == nil:
	case opts.Next != 0:
		const why = "Next is an index of the log, and could cut a batch in two"
		return s.wrap("back up", fmt.Errorf("%w: %s", fs.ErrInvalid, why))
	case opts.History:
		const why = "a set can keep no History, as reclaiming drops records before a backup sees them"
		return s.wrap("back up", fmt.Errorf("%w: %s", fs.ErrInvalid, why))
	}
	return s.log.Backup(ctx, dst, opts)
}

// Close commits what is queued or deferred, writes a checkpoint and releases the set.
func (s *Set) Close() error {
	holdersErr := s.closeHolders()
	s.order.Lock()
	var err error
	for len(s.deferred.steps) > 0 && err == nil {
		s.order.Unlock()
		err = s.Commit(nil)
		s.order.Lock()
	}
	wasClosed := s.closed.Swap(true)
	s.order.Unlock()
	if wasClosed {
		return s.wrap("close", wal.ErrClosed)
	}
	if !s.options.ReadOnly {
		s.stopCleaner()
	}
	s.mu.Lock()
	s.index.wakeAll()
	s.waiters.wake()
	s.mu.Unlock()
	return errors.Join(holdersErr, err, s.log.Close())
}

// wrap puts an error in the form that callers get.
func (s *Set) wrap(op string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("streams: %s %s: %w", op, s.dir, err)
}

func checkRetention(o *wal.Options) error {
	const drops = "%w: %s would drop what the streams still need"
	switch {
	case o.DropOldest:
		return fmt.Errorf(drops, fs.ErrInvalid, "DropOldest")
	case o.MaxAge != 0:
		return fmt.Errorf(drops, fs.ErrInvalid, "MaxAge")
	case o.DropConsumed:
		return fmt.Errorf(drops, fs.ErrInvalid, "DropConsumed")
	case o.MaxDiskSize != 0:
		return fmt.Errorf("%w: MaxDiskSize would leave a set no room to reclaim space; use MaxSize", fs.ErrInvalid)
	}
	return nil
}
