// Package pool runs the life of a log's segment files: it prepares, rotates, recycles and truncates them.
package pool

import (
	"errors"
	"io/fs"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/medium"
	"github.com/pmemkit/pmem/wal/internal/segment"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// Config says how segments are made.
type Config struct {
	File fileio.Options // with Method resolved
	Mode fs.FileMode
	Size int64
	// Preallocate is the least that the segments and the free files add up to. It is a multiple of format.DataStart.
	Preallocate int64
	// Budget is the most that they add up to, or 0.
	Budget int64
	// OnPmem has each file checked for bad blocks before it takes records.
	OnPmem bool
}

// RetryableError is a want of space, descriptors or memory that harmed nothing. Any other error of
// this package is final.
type RetryableError struct{ Err error }

func (e RetryableError) Error() string { return e.Err.Error() }
func (e RetryableError) Unwrap() error { return e.Err }

// IsRetryable reports whether err is a RetryableError.
func IsRetryable(err error) bool { return errors.As(err, new(RetryableError)) }

// Range keeps a log's range of segments, in the control file and in the directory. It is safe
// for concurrent use.
type Range struct {
	catalog *segment.Catalog
	control *store.Control
	flusher medium.Flusher
	pool    *pool

	reservation reservation

	leaving    sync.Mutex // held while segments leave the range
	spare      atomic.Pointer[preparation]
	wanted     atomic.Bool // someone waits for the spare
	commitSize atomic.Int64
	written    atomic.Int64          // how much of the latest tail was filled, or is about to be
	tail       atomic.Pointer[named] // the segment in which the log ends, if it exists
}

// named is a file, and the name that it should have.
type named struct {
	path string
	info fs.FileInfo
}

// New returns the Range of a log whose Catalog ends at its checkpoint.
func New(catalog *segment.Catalog, control *store.Control, flusher medium.Flusher, config Config) *Range {
	r := &Range{catalog: catalog, control: control, flusher: flusher, pool: newPool(catalog, config, control)}
	r.watchCheckpoint()
	return r
}

// Check returns store.ErrReplaced if the log's path no longer leads to its directory, its control file or its tail.
func (r *Range) Check() error {
	if err := r.control.CheckOwn(); err != nil {
		return err
	}
	// A tail is forgotten before it is disposed of.
	if t := r.tail.Load(); t != nil && r.pool.dir.Replaced(t.path, t.info) && r.tail.Load() == t {
		return store.Replaced(t.path)
	}
	return nil
}

// watchCheckpoint has Check watch the checkpoint's segment, until a file is open in its place.
func (r *Range) watchCheckpoint() {
	r.tail.Store(nil)
	if state := r.control.State(); !state.Empty() {
		path := r.catalog.Path(state.Checkpoint.Segment)
		if info, err := r.pool.dir.Stat(path); err == nil {
			r.tail.Store(&named{path, info})
			r.catalog.SetSize(state.Checkpoint.Segment, info.Size())
		}
	}
}

// Sweep disposes of the segments that truncations have retired. Nothing else waits for it, so call it with no lock
// held.
func (r *Range) Sweep() {
	r.pool.sweep()
	if limit := r.pool.freeLimit(); r.pool.freeBytes() > limit {
		r.pool.trim(limit)
	}
}

// Preallocate takes over the free files that are in the directory, and makes those that are missing. It precedes any
// append.
func (r *Range) Preallocate() error {
	want := r.shortfall()
	r.pool.claim(0)
	if err := r.pool.adoptFree(want); err != nil {
		return err
	}
	return r.pool.fill(want)
}

// shortfall returns by how much the range is smaller than Config.Preallocate.
func (r *Range) shortfall() int64 {
	if r.pool.config.Preallocate == 0 {
		return 0
	}
	return max(0, r.pool.config.Preallocate-r.rangeBytes()) &^ (format.DataStart - 1)
}

// DropFree deletes the free files.
func (r *Range) DropFree() { r.pool.trim(0) }

// TrimUnused deletes the free files that the log will not need soon, at its rate since the last call.
func (r *Range) TrimUnused() { r.pool.trimUnused() }

// Rest leaves an idle log with just the free files that Config.Preallocate asks for.
func (r *Range) Rest() {
	want := r.shortfall()
	r.pool.trim(want)
	r.pool.forgetDemand()
	_ = r.pool.fill(want) // an append that needs the space will ask again
}

// DiskBytes returns the size of the log's segments, with those prepared or waiting for recycling.
func (r *Range) DiskBytes() int64 { return r.rangeBytes() + r.pool.freeBytes() }

func (r *Range) rangeBytes() int64 {
	total := r.catalog.DiskBytes()
	if spare := r.readySpare(); spare != nil {
		total += spare.Header.Size
	}
	return total
}

// Update durably changes the control file, and moves its checkpoint towards durable.
func (r *Range) Update(durable format.Position, change func(*format.Control)) error {
	if err := r.Check(); err != nil {
		return err
	}
	flushed := r.flusher.Flushed(durable)
	return r.control.Update(func(state *format.Control) {
		change(state)
		state.Advance(flushed)
	})
}

// classify marks the errors that a later attempt may not meet.
func (r *Range) classify(err error) error {
	scarce := vfs.IsFull(err) || vfs.OutOfDescriptors(err) || errors.Is(err, syscall.ENOMEM)
	if scarce && r.control.Err() == nil {
		return RetryableError{err}
	}
	return err
}

// Close leaves just the free files that Config.Preallocate asks for. The tail has been set aside.
func (r *Range) Close() error { return r.pool.close(r.shortfall()) }
