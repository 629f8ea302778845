package pmem

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"sync/atomic"

	"github.com/pmemkit/pmem/internal/sys/mapping"
)

// Region is a mapped file. It is safe for concurrent use, Close included, though
// writes that overlap may mix their bytes.
//
// Its errors name the file, and match:
//   - fs.ErrInvalid for a range outside the region, of which nothing is written;
//   - fs.ErrPermission for a write to a read-only region;
//   - syscall.EIO for a fault: the file shrank, the disk is full or the medium is bad;
//   - fs.ErrClosed after Close.
//
// A failed msync is final: the kernel may have dropped the pages, so every later write
// fails too. Reads go on, but may return bytes that the disk never got.
type Region struct {
	path     string
	size     int64
	medium   Medium
	readOnly bool
	msyncs   bool // a durable write ends in msync

	mu      sync.RWMutex     // read-held across each access but a batch's write, never across the caller's code
	mapping *mapping.Mapping // nil once closed; changed under mu and batches.mu

	syncing sync.RWMutex // read-held from before an msync until its failure is recorded
	failure atomic.Pointer[error]
	batches batches
}

// Medium returns what the region is mapped on.
func (r *Region) Medium() Medium { return r.medium }

// Size returns the region's length in bytes.
func (r *Region) Size() int64 { return r.size }

// Bytes returns the mapping itself, or nil after Close. Stores to it are durable after
// [Region.Persist]. It is unguarded: a fault, a store to a read-only region or any use
// after Close crashes the program.
func (r *Region) Bytes() []byte {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if r.mapping == nil {
		return nil
	}
	return r.mapping.Bytes()
}

// ReadAt implements io.ReaderAt: a read that reaches past the end returns io.EOF.
func (r *Region) ReadAt(p []byte, off int64) (int, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	switch {
	case r.mapping == nil:
		return 0, opError("read", r.path, fs.ErrClosed)
	case off < 0:
		return 0, opError("read", r.path, invalidf("offset %d is negative", off))
	case off > r.size:
		return 0, io.EOF
	}
	n := int(min(int64(len(p)), r.size-off))
	if err := r.mapping.ReadAt(p[:n], off); err != nil {
		return 0, packageError(err)
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// WriteAt writes p at off, and returns once it is durable. It is not atomic: a crash
// or an error before then may leave any part of p written.
func (r *Region) WriteAt(p []byte, off int64) (int, error) {
	err := r.write(off, int64(len(p)), func() error { return r.mapping.Write(p, off) })
	if err != nil {
		return 0, err
	}
	return len(p), nil
}

// WriteGather is WriteAt for several buffers, written back to back with one barrier.
func (r *Region) WriteGather(bufs [][]byte, off int64) (int, error) {
	var total int64
	for _, buf := range bufs {
		total += int64(len(buf))
	}
	if err := r.write(off, total, func() error { return r.mapping.WriteGather(bufs, off) }); err != nil {
		return 0, err
	}
	return int(total), nil
}

// StoreUint64 stores v at off, a multiple of 8, in the machine's byte order. The store
// is atomic, even across a power loss, and durable on return.
//
// It publishes earlier writes: whatever a Region method or a batch has written is
// durable before v is stored. Stores made through Bytes need Persist first.
func (r *Region) StoreUint64(off int64, v uint64) error {
	// On a file, a batch that has nothing pending may yet learn that its msync failed.
	if r.msyncs || r.batches.hasPending.Load() {
		if err := r.write(0, 0, r.persistBatches); err != nil {
			return err
		}
	}
	return r.write(off, 8, func() error {
		if off%8 != 0 {
			return r.alignmentError("write", off)
		}
		return r.mapping.StoreUint64(off, v)
	})
}

// LoadUint64 returns the word at off, a multiple of 8, in the machine's byte order. The
// load is atomic, and whoever sees a value of [Region.StoreUint64] sees the writes that
// it published. The value itself may not be durable until that call returns.
func (r *Region) LoadUint64(off int64) (uint64, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	switch {
	case r.mapping == nil:
		return 0, opError("read", r.path, fs.ErrClosed)
	case !r.contains(off, 8):
		return 0, r.rangeError("read", off, 8)
	case off%8 != 0:
		return 0, packageError(r.alignmentError("read", off))
	}
	v, err := r.mapping.LoadUint64(off)
	return v, packageError(err)
}

// Persist makes n bytes at off durable, after stores made through [Region.Bytes].
func (r *Region) Persist(off, n int64) error {
	return r.write(off, n, func() error { return r.mapping.Persist(off, n) })
}

// PersistExtents is Persist for several extents, with one barrier. They may overlap and
// come in any order, and a crash before it returns may keep any part of them. If one is
// outside the region, none is flushed. It does not allocate for up to 16.
func (r *Region) PersistExtents(extents ...Extent) error {
	ranges := make([]mapping.Range, 0, 16)
	for _, e := range extents {
		if !r.contains(e.Off, e.Len) {
			return r.rangeError("write", e.Off, e.Len)
		}
		if e.Len > 0 {
			ranges = append(ranges, mapping.Range{Off: e.Off, N: e.Len})
		}
	}
	return r.write(0, 0, func() error { return r.mapping.PersistRanges(ranges) })
}

// Close waits for the reads and writes in progress, and unmaps the region.
func (r *Region) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.batches.mu.Lock()
	defer r.batches.mu.Unlock()
	m := r.mapping
	if m == nil {
		return opError("close", r.path, fs.ErrClosed)
	}
	r.mapping = nil
	return packageError(m.Close())
}

// write runs a durable write of n bytes at off, if the region can take it.
func (r *Region) write(off, n int64, durableWrite func() error) error {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if err := r.checkWrite(off, n); err != nil {
		return err
	}
	if !r.msyncs {
		return packageError(durableWrite())
	}
	if err := r.recordingFailure(durableWrite); err != nil {
		return packageError(err)
	}
	// The kernel reports a failed writeback to only one of the msyncs that overlap it,
	// so this one's success counts only once the others have ended well too.
	r.syncing.Lock()
	defer r.syncing.Unlock()
	return r.checkFailure()
}

func (r *Region) recordingFailure(durableWrite func() error) error {
	r.syncing.RLock()
	defer r.syncing.RUnlock()
	err := durableWrite()
	if err != nil && !errors.Is(err, mapping.ErrFault) && !errors.Is(err, fs.ErrInvalid) {
		r.fail(err)
	}
	return err
}

func (r *Region) fail(cause error) {
	err := fmt.Errorf("pmem: the region takes no writes since a sync failed: %w", cause)
	r.failure.CompareAndSwap(nil, &err)
}

func (r *Region) checkFailure() error {
	if err := r.failure.Load(); err != nil {
		return *err
	}
	return nil
}

func (r *Region) checkWrite(off, n int64) error {
	switch {
	case r.mapping == nil:
		return opError("write", r.path, fs.ErrClosed)
	case r.readOnly:
		return opError("write", r.path, errReadOnly)
	case !r.contains(off, n):
		return r.rangeError("write", off, n)
	}
	return r.checkFailure()
}

func (r *Region) contains(off, n int64) bool { return off >= 0 && n >= 0 && n <= r.size-off }

func (r *Region) rangeError(op string, off, n int64) error {
	return opError(op, r.path, invalidf("%d bytes at offset %d are outside the region's %d", n, off, r.size))
}

func (r *Region) alignmentError(op string, off int64) error {
	return &fs.PathError{Op: op, Path: r.path, Err: invalidf("offset %d is not a multiple of 8", off)}
}

// An Extent is Len bytes at offset Off of a file, a device or a [Region].
type Extent struct{ Off, Len int64 }

var errReadOnly = fmt.Errorf("the region is read-only: %w", fs.ErrPermission)

// invalidf describes a bad argument.
func invalidf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), fs.ErrInvalid)
}

func opError(op, path string, err error) error {
	return packageError(&fs.PathError{Op: op, Path: path, Err: err})
}

func packageError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("pmem: %w", err)
}
