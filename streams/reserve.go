package streams

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal"
)

const (
	reserveName     = "reserve"
	smallestSegment = 64 << 10
	// reserveMargin is two of the smallest segments: one for the steps that drop records, and one for the cleaner.
	reserveMargin = 2 * smallestSegment
)

var errDiskFull = fmt.Errorf("%w: %w, but for what is kept for reclaiming; truncate a stream or free some space", wal.ErrFull, syscall.ENOSPC)

// reserve is a file that only takes up space. Dropping records has to be written down too, so a full disk needs some to give.
type reserve struct {
	file  *vfs.File
	size  atomic.Int64
	limit atomic.Int64 // of the log's size, for callers' batches
}

func (r *reserve) open(path string, mode fs.FileMode) error {
	dir, err := vfs.OpenDir(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close() //nolint:errcheck // only read
	// Only a file that is known to be new takes after the log's others.
	dir.Imitate(dir.Join("control"), mode == 0)
	if r.file, err = dir.Open(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, cmp.Or(mode, 0o600)); errors.Is(err, fs.ErrExist) {
		r.file, err = dir.Open(path, os.O_RDWR, 0)
	}
	if err != nil {
		return err
	}
	size, err := r.file.Size()
	r.size.Store(size)
	return err
}

// resize takes as much of want as the disk has.
func (r *reserve) resize(want int64) error {
	have := r.size.Load()
	if have > want {
		r.size.Store(want)
		return r.file.Truncate(want)
	}
	for more := want - have; have < want && more > 0; {
		more = min(more, want-have)
		err := r.file.Extend(have, have+more)
		if err == nil {
			have += more
			r.size.Store(have)
			continue
		}
		if !vfs.IsFull(err) {
			return err
		}
		if err := r.file.Truncate(have); err != nil {
			return err
		}
		more = more / 2 &^ (minReclaim - 1)
	}
	return nil
}

// release gives the space to the log, and reports whether there was any.
func (r *reserve) release() bool {
	r.limit.Store(0)
	return r.size.Swap(0) > 0 && r.file.Truncate(0) == nil
}

func (r *reserve) close() error {
	if r.file == nil {
		return nil
	}
	return r.file.Close()
}

// adjustReserve sizes the reserve for what must be written before a segment can go: what is live
// there, and checkpoints. It allows for the growth until the next call. The caller holds cleaner.mu.
func (s *Set) adjustReserve() error {
	c := &s.cleaner
	s.mu.Lock()
	c.reservedAt = s.index.liveBytes
	want := min(s.options.SegmentSize, c.reservedAt+c.reservedAt/2) + 2*c.checkpoint.size + reserveMargin
	s.mu.Unlock()
	err := c.reserve.resize(want)
	limit := int64(math.MaxInt64)
	if lack := want - c.reserve.size.Load(); lack > 0 { // callers must leave that free in the log's own files
		limit = s.logBytes.Load() + (s.roomInLog()-lack)/8*7
	}
	c.reserve.limit.Store(max(limit, 0))
	return err
}

// checkFrontFits fails if the disk is short of room for what is live in the log's first segment. Copying only part of
// that would free nothing, and use up what a batch needs in order to drop records. The caller holds cleaner.mu.
func (s *Set) checkFrontFits() error {
	r := &s.cleaner.reserve
	if r.limit.Load() == math.MaxInt64 {
		return nil
	}
	if live, _ := s.front(); live > r.size.Load()/smallestSegment*smallestSegment+max(s.roomInLog(), 0) {
		return fmt.Errorf("%d bytes must be copied before the oldest segment can go, and there is no room for them: %w", live, syscall.ENOSPC)
	}
	return nil
}

// front returns how much of the log's first segment is live, and its size. The caller holds cleaner.mu.
func (s *Set) front() (live, size int64) {
	segments := s.log.Segments()
	if len(segments) == 0 {
		return 0, 0
	}
	for _, v := range s.survivors(segments[0].Next) {
		live += recordSize(v.Size)
	}
	return live, segments[0].Size
}

// roomInLog estimates how much of the log's files is free: those that wait to be used, and the end of the last.
func (s *Set) roomInLog() int64 {
	stats := s.log.Stats()
	room := stats.DiskBytes
	for _, file := range s.log.Segments() {
		used := file.Size
		if records := stats.Next - stats.First; !file.Sealed && records > 0 {
			used = min(used, int64(file.Next-file.First)*(stats.LiveBytes/int64(records)))
		}
		room -= used
	}
	return room
}
