package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
)

// reserve is disk space that only StartSegment may use, in files that hold nothing of value. Space passes between it
// and the segments by renaming where it can, as another program may take whatever the file system gets back.
// It is safe for concurrent use.
type reserve struct {
	dir  *vfs.Dir
	mode fs.FileMode

	size   atomic.Int64
	target atomic.Int64 // 0 unless the log has a reserve

	mu       sync.Mutex    // held across I/O
	files    []reserveFile // the first is the one that grows, and the others were segments
	lastName uint64
}

type reserveFile struct {
	path string
	size int64
}

func (r *reserve) isShort() bool { return r.size.Load() < r.target.Load() }

// resize takes as much of target as the disk has.
func (r *reserve) resize(target int64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.files == nil {
		if err := r.adopt(); err != nil {
			return err
		}
	}
	r.target.Store(target)
	return r.settle()
}

// adopt takes over the files that an earlier Log left. In a copy they may have lost their blocks, or have other names.
func (r *reserve) adopt() error {
	names, err := r.dir.ReadDir(r.dir.Path())
	if err != nil {
		return err
	}
	r.files = []reserveFile{{path: r.dir.Join(format.ReserveName(0))}}
	for _, name := range names {
		n, ours := format.ReserveNumber(name)
		if !ours {
			continue
		}
		path := r.dir.Join(name)
		r.lastName = max(r.lastName, n)
		size, ok := r.soleName(path)
		if !ok || r.change(path, func(f *vfs.File) error { return vfs.IfSupported(f.Allocate(0, size)) }) != nil {
			_ = r.dir.Remove(path) // making it again reports what is wrong
			continue
		}
		r.size.Add(size)
		if n == 0 {
			r.files[0].size = size
		} else {
			r.files = append(r.files, reserveFile{path, size})
		}
	}
	return nil
}

// soleName reports whether path is the only name of a file.
func (r *reserve) soleName(path string) (size int64, ok bool) {
	info, err := r.dir.Stat(path)
	if err != nil {
		return 0, false
	}
	return info.Size(), vfs.Identify(info).Links <= 1 && !isSymlink(path)
}

func (r *reserve) open(path string) (*vfs.File, error) {
	// Only a file that is known to be new takes after the control file.
	file, err := r.dir.Open(path, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return r.dir.Open(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, r.mode)
	}
	return file, err
}

func (r *reserve) change(path string, change func(*vfs.File) error) error {
	file, err := r.open(path)
	if err != nil {
		return err
	}
	return errors.Join(change(file), file.Close())
}

// settle brings the size as near to the target as the disk allows. The caller holds mu.
func (r *reserve) settle() error {
	lack := r.target.Load() - r.size.Load()
	if lack <= 0 {
		return r.release(-lack)
	}
	first := &r.files[0]
	err := r.change(first.path, func(file *vfs.File) error {
		for more := lack; lack > 0 && more > 0; {
			more = min(more, lack)
			err := file.Extend(first.size, first.size+more)
			if err == nil {
				first.size, lack = first.size+more, lack-more
				r.size.Add(more)
				continue
			}
			if !vfs.IsFull(err) {
				return err
			}
			if err := file.Truncate(first.size); err != nil {
				return err
			}
			more = more / 2 &^ (format.DataStart - 1)
		}
		return nil
	})
	if vfs.IsFull(err) {
		return nil
	}
	return err
}

// release gives up to n bytes to the file system. The caller holds mu.
func (r *reserve) release(n int64) error {
	// The larger of the files that were segments are likelier to be drawn as they are.
	slices.SortFunc(r.files[1:], func(a, b reserveFile) int { return cmp.Compare(a.size, b.size) })
	for at := 0; n > 0 && at < len(r.files); at++ {
		f := &r.files[at]
		less := min(n, f.size)
		if less == 0 {
			continue
		}
		if err := r.change(f.path, func(file *vfs.File) error { return file.Truncate(f.size - less) }); err != nil {
			return err
		}
		f.size, n = f.size-less, n-less
		r.size.Add(-less)
	}
	r.files = slices.DeleteFunc(r.files, func(f reserveFile) bool {
		return f.size == 0 && f.path != r.files[0].path && r.dir.Remove(f.path) == nil
	})
	return nil
}

// absorb makes a retired segment part of the reserve, and reports whether it could.
func (r *reserve) absorb(path string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	size, ok := r.soleName(path)
	// A copy of a log may have holes.
	if !ok || r.change(path, func(f *vfs.File) error { return vfs.IfSupported(f.Allocate(0, size)) }) != nil {
		return false
	}
	r.lastName++
	to := r.dir.Join(format.ReserveName(r.lastName))
	if r.dir.Rename(path, to) != nil {
		return false
	}
	r.files = append(r.files, reserveFile{to, size})
	r.size.Add(size)
	return true
}

// refill takes back what the reserve lacks, if the disk has it.
func (r *reserve) refill() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.files != nil {
		_ = r.settle() // the next resize reports a failure that lasts
	}
}

// draw makes a file at path out of the reserve. refill must follow, whatever the result.
func (r *reserve) draw(ctx context.Context, path string, size int64) (*vfs.File, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.size.Load() == 0 {
		return nil, fmt.Errorf("nothing is left of the reserve: %w", syscall.ENOSPC)
	}
	have := r.takeNearest(path, size)
	if err := r.release(size - have); err != nil {
		return nil, err
	}
	for {
		file, err := r.openSized(ctx, path, size)
		if !vfs.IsFull(err) || r.size.Load() == 0 {
			return file, err
		}
		// The file system needs some blocks for itself.
		if err := r.release(format.MinSegmentSize); err != nil {
			return nil, err
		}
	}
}

// takeNearest renames to path the file that is nearest in size, unless an empty one would be nearer. It returns its
// size.
func (r *reserve) takeNearest(path string, size int64) (have int64) {
	distance := func(n int64) int64 { return max(n-size, size-n) }
	nearest := -1
	for at, f := range r.files {
		if distance(f.size) < distance(have) {
			nearest, have = at, f.size
		}
	}
	if nearest < 0 {
		return 0
	}
	if _, ok := r.soleName(r.files[nearest].path); !ok || r.dir.Rename(r.files[nearest].path, path) != nil {
		return 0
	}
	r.size.Add(-have)
	r.files[nearest].size = 0
	if nearest > 0 {
		r.files = slices.Delete(r.files, nearest, nearest+1)
	}
	return have
}

func (r *reserve) openSized(ctx context.Context, path string, size int64) (*vfs.File, error) {
	file, err := r.open(path)
	if err != nil {
		return nil, err
	}
	if err = file.Reserve(ctx, size, false); err == nil {
		err = file.Truncate(size)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// reservation is what decides the size of a Range's reserve.
type reservation struct {
	mu     sync.Mutex // held until the reserve has that size
	extra  int64      // what Reserve was last given, or 0
	newest int64      // the size of the latest segment, which may not be in the View yet
}

// Reserve has the log hold extra bytes beyond what copying any one of its segments takes, and returns how many it does.
func (r *Range) Reserve(extra int64) (held int64, err error) {
	held, err = r.reserveExtra(extra)
	if err == nil && held < extra && !r.pool.isEmpty() {
		r.pool.sweep()
		r.pool.trim(0)
		return r.reserveExtra(extra)
	}
	return held, err
}

func (r *Range) reserveExtra(extra int64) (held int64, err error) {
	r.reservation.mu.Lock()
	defer r.reservation.mu.Unlock()
	r.reservation.extra = (max(extra, 1) + format.DataStart - 1) &^ (format.DataStart - 1)
	return r.resizeReserve()
}

// resizeReserve makes room to copy the largest segment. It adds a block for each segment, by which its copy may be
// rounded up. The caller holds reservation.mu.
func (r *Range) resizeReserve() (held int64, err error) {
	largest, count := r.catalog.Largest()
	forCopy := max(largest, r.reservation.newest, format.MinSegmentSize) + int64(count+1)*format.DataStart
	err = r.pool.reserve.resize(forCopy + r.reservation.extra)
	return r.ReservedBytes() - forCopy, err
}

// reserveFor fits the reserve, if there is one, to a log with a new segment of the given size, or with none if that
// is 0. It fails with ENOSPC if the disk lacks the room.
func (r *Range) reserveFor(size int64) error {
	r.reservation.mu.Lock()
	defer r.reservation.mu.Unlock()
	r.reservation.newest = size
	if r.reservation.extra == 0 {
		return nil
	}
	held, err := r.resizeReserve()
	if err == nil && held < r.reservation.extra {
		return fmt.Errorf("only the log's reserve is left: %w", syscall.ENOSPC)
	}
	return err
}

// makeSegment is the pool's make. Without draws, it leaves the reserve whole.
func (r *Range) makeSegment(ctx context.Context, sequence uint64, o order) (f *Segment, err error) {
	if err = r.reserveFor(o.size); err == nil || o.draws && vfs.IsFull(err) {
		f, err = r.pool.make(ctx, sequence, o)
	}
	if err != nil {
		_ = r.reserveFor(0) // it only gives back what was taken for this segment
	}
	return f, err
}

// ReservedBytes returns the size of the reserve.
func (r *Range) ReservedBytes() int64 { return r.pool.reserve.size.Load() }

// Reserves reports whether the log holds a reserve.
func (r *Range) Reserves() bool { return r.pool.reserve.target.Load() > 0 }
