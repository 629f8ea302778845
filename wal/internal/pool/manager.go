// Package pool runs the life of a log's segment files: it prepares, rotates, recycles and truncates them.
package pool

import (
	"context"
	"errors"
	"fmt"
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

// Manager keeps a log's range of segments, in the control file and in the directory. It is safe
// for concurrent use.
type Manager struct {
	catalog *segment.Catalog
	control *store.File
	flusher medium.Flusher
	pool    *pool

	reservation reservation

	rangeMu sync.Mutex // held while segments leave the range
	spare   atomic.Pointer[preparation]
	written atomic.Int64          // how much of the latest tail was filled, or is about to be
	tail    atomic.Pointer[named] // the segment in which the log ends, if it exists
}

// named is a file, and the name that it should have.
type named struct {
	path string
	info fs.FileInfo
}

// preparation is the making of the segment after the tail. On success it is in the range.
type preparation struct {
	cancel context.CancelFunc
	done   chan struct{}
	file   *file
	err    error
}

// New returns the Manager of a log whose Catalog ends at its checkpoint.
func New(catalog *segment.Catalog, controlFile *store.File, flusher medium.Flusher, config Config) *Manager {
	m := &Manager{catalog: catalog, control: controlFile, flusher: flusher, pool: newPool(catalog, config, controlFile.CheckOwn)}
	m.watchCheckpoint()
	return m
}

// Check returns store.ErrReplaced if the log's path no longer leads to its directory, its control file or its tail.
func (m *Manager) Check() error {
	if err := m.control.CheckOwn(); err != nil {
		return err
	}
	// A tail is forgotten before it is disposed of.
	if t := m.tail.Load(); t != nil && m.pool.dir.Replaced(t.path, t.info) && m.tail.Load() == t {
		return store.Replaced(t.path)
	}
	return nil
}

// watchCheckpoint has Check watch the checkpoint's segment, until a file is open in its place.
func (m *Manager) watchCheckpoint() {
	m.tail.Store(nil)
	if state := m.control.State(); !state.Empty() {
		path := m.catalog.Path(state.Checkpoint.Segment)
		if info, err := m.pool.dir.Stat(path); err == nil {
			m.tail.Store(&named{path, info})
			m.catalog.SetSize(state.Checkpoint.Segment, info.Size())
		}
	}
}

// Sweep disposes of the segments that truncations have retired. Nothing else waits for it, so call it with no lock held.
func (m *Manager) Sweep() {
	m.pool.sweep()
	if limit := m.pool.freeLimit(); m.pool.freeBytes() > limit {
		m.pool.trim(limit)
	}
}

// Preallocate takes over the free files that are in the directory, and makes those that are missing. It precedes any append.
func (m *Manager) Preallocate() error {
	want := m.shortfall()
	m.pool.claim(0)
	if err := m.pool.adoptFree(want); err != nil {
		return err
	}
	return m.pool.fill(want)
}

// shortfall returns by how much the range is smaller than Config.Preallocate.
func (m *Manager) shortfall() int64 {
	if m.pool.config.Preallocate == 0 {
		return 0
	}
	return max(0, m.pool.config.Preallocate-m.rangeBytes()) &^ (format.DataStart - 1)
}

// TrimUnused deletes the free files that the log will not need soon, at its rate since the last call.
func (m *Manager) TrimUnused() { m.pool.trimUnused() }

// Rest leaves an idle log with just the free files that Config.Preallocate asks for.
func (m *Manager) Rest() {
	want := m.shortfall()
	m.pool.trim(want)
	m.pool.forgetDemand()
	_ = m.pool.fill(want) // an append that needs the space will ask again
}

// DiskBytes returns the size of the log's segments, with those prepared or waiting for recycling.
func (m *Manager) DiskBytes() int64 { return m.rangeBytes() + m.pool.freeBytes() }

func (m *Manager) rangeBytes() int64 {
	total := m.catalog.DiskBytes()
	if spare := m.readySpare(); spare != nil {
		total += spare.header.Size
	}
	return total
}

// readySpare returns the segment after the tail, if it has been made.
func (m *Manager) readySpare() *file {
	p := m.spare.Load()
	if p == nil {
		return nil
	}
	select {
	case <-p.done:
		return p.file
	default:
		return nil
	}
}

// Update durably changes the control file, and moves its checkpoint towards durable.
func (m *Manager) Update(durable format.Position, change func(*format.Control)) error {
	if err := m.Check(); err != nil {
		return err
	}
	flushed := m.flusher.Flushed(durable)
	return m.control.Update(func(state *format.Control) {
		change(state)
		state.Advance(flushed)
	})
}

// classify marks the errors that a later attempt may not meet.
func (m *Manager) classify(err error) error {
	scarce := vfs.IsFull(err) || vfs.OutOfDescriptors(err) || errors.Is(err, syscall.ENOMEM)
	if scarce && m.control.Err() == nil {
		return RetryableError{err}
	}
	return err
}

// nextSize is twice what the last segment was given, so that a small log stays small, unless a free file suits.
func (m *Manager) nextSize() int64 {
	written, free, config := m.written.Load(), m.pool.nextFreeSize(), &m.pool.config
	if free == config.Size && (written > format.MinSegmentSize/2 || config.Preallocate > 0) || free > 0 && m.shortfall() > 0 {
		return free
	}
	return max(format.MinSegmentSize, min(2*written&^(format.DataStart-1), config.Size))
}

// prepare starts on the segment after the tail, in the background.
func (m *Manager) prepare(durable format.Position) {
	ctx, cancel := context.WithCancel(context.Background())
	p := &preparation{cancel: cancel, done: make(chan struct{})}
	if !m.spare.CompareAndSwap(nil, p) {
		cancel()
		return
	}
	size := m.nextSize()
	go func() {
		defer close(p.done)
		defer cancel()
		p.file, p.err = m.extend(ctx, size, durable, false)
	}()
}

// extend adds a segment to the end of the range. Only with draws may it take from the reserve.
func (m *Manager) extend(ctx context.Context, size int64, durable format.Position, draws bool) (*file, error) {
	state := m.control.State()
	sequence := state.LastSegment + 1
	if sequence-state.First.Segment >= format.MaxSegments {
		return nil, fmt.Errorf("%w: a log has at most %d segments", syscall.ENOSPC, format.MaxSegments)
	}
	f, err := m.makeSegment(ctx, sequence, size, draws)
	if err != nil {
		return nil, err
	}
	// The header and the name are durable before the range takes the segment in, so that inside
	// the range a missing file or a bad header is always damage.
	if err := m.Update(durable, func(state *format.Control) { state.LastSegment = sequence }); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	f.index = format.NewIndex(size)
	return f, nil
}

// takeSpare waits for the preparation, if there is one. It returns its segment, or its error if that is final.
func (m *Manager) takeSpare() (*file, error) {
	p := m.spare.Load()
	if p == nil {
		return nil, nil
	}
	<-p.done
	m.spare.Store(nil)
	if errors.Is(p.err, context.Canceled) || IsRetryable(m.classify(p.err)) {
		return nil, nil
	}
	return p.file, p.err
}

// stopPreparing leaves a spare segment, if there is one, in the range for the caller to drop.
func (m *Manager) stopPreparing() error {
	if p := m.spare.Load(); p != nil {
		p.cancel()
	}
	f, err := m.takeSpare()
	m.pool.setAside(f)
	return err
}

// nextSegment returns an empty segment of at least need bytes, the last of the range. With exact it has just that
// many, and may come from the reserve.
func (m *Manager) nextSegment(need int64, durable format.Position, exact bool) (*file, error) {
	spare, err := m.takeSpare()
	if err != nil {
		return nil, err
	}
	if spare != nil && (spare.header.Size == need || spare.header.Size > need && !exact) {
		return spare, nil
	}
	if spare != nil {
		m.pool.setAside(spare)
		sequence := spare.header.Sequence
		if err := m.control.Update(func(state *format.Control) { state.LastSegment = sequence - 1 }); err != nil {
			return nil, err
		}
		m.pool.retire(sequence, sequence)
	}
	size := need
	if !exact {
		size = max(need, m.nextSize())
	}
	// On a disk that is nearly full, a smaller segment is better than none.
	for ; ; size = max(need, size/2&^(format.DataStart-1)) {
		last := size == need && m.pool.isEmpty()
		f, err := m.extend(context.Background(), size, durable, exact)
		if !vfs.IsFull(err) || m.control.Err() != nil || last {
			return f, m.classify(err)
		}
		m.pool.sweep()
		m.pool.trim(0)
	}
}

// resume reopens the segment in which the log ends, at the given position.
func (m *Manager) resume(end format.Position) (*file, error) {
	// Indexing the tail may start in the segment before it, which must not be freed meanwhile.
	m.rangeMu.Lock()
	defer m.rangeMu.Unlock()
	header, index, err := m.catalog.Tail()
	if err != nil {
		return nil, m.classify(err)
	}
	f, path := &file{header: header, index: index}, m.catalog.Path(end.Segment)
	bad := m.pool.badPagesOnceAllocated(path, end.Offset, header.Size)
	if f.badAhead = bad.Touch(end.Offset, header.Size); f.badAhead {
		f.handle, err = m.pool.openToSeal(header, end.Offset, bad)
	} else {
		f.handle, err = m.pool.reopen(m.pool.takeMapped(end.Segment), path, end.Offset)
	}
	if err != nil {
		return nil, m.classify(err)
	}
	return f, nil
}
