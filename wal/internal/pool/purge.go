package pool

import (
	"context"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/segment"
)

// BeginPurge has each segment that is disposed of erased or deleted, until end is called.
func (r *Range) BeginPurge() (end func()) {
	r.pool.purges.Add(1)
	return func() { r.pool.purges.Add(-1) }
}

// EraseIdle erases the free files and the reserve, which keep their space. Call it with no lock held.
func (r *Range) EraseIdle(ctx context.Context) error { return r.pool.eraseIdle(ctx) }

// EraseSealed erases the dead spans of a sealed segment. No truncation may run meanwhile.
func (r *Range) EraseSealed(ctx context.Context, sequence uint64, dead []vfs.Span, patches []segment.Patch) error {
	// Readers may stay with a file that is replaced: only a cut changes the new one, and that begins an epoch.
	replaced, err := r.pool.erase(ctx, r.catalog.Path(sequence), dead, patches...)
	if replaced {
		r.ForgetFile(sequence)
	}
	return err
}

// ForgetFile closes what is open of a segment whose file has been replaced.
func (r *Range) ForgetFile(sequence uint64) {
	r.pool.closeMapped(sequence)
	r.catalog.CloseIdle()
}

// EraseTail erases the tail's dead spans, and a piece that lies after the log's end. It reports whether no more follows
// that, and whether a copy has taken the file's place.
func (r *Range) EraseTail(
	ctx context.Context, sequence uint64, dead []vfs.Span, piece vfs.Span, patches []segment.Patch,
) (done, replaced bool, err error) {
	path := r.catalog.Path(sequence)
	info, err := r.pool.dir.Stat(path)
	if err != nil {
		return false, false, harmless(err)
	}
	if r.pool.isShared(path) || len(patches) > 0 { // so that it is copied only once
		piece.End = max(piece.End, info.Size())
	}
	watched := r.tail.Swap(nil)
	replaced, err = r.pool.erase(ctx, path, append(dead, piece), patches...)
	if !replaced {
		r.tail.Store(watched)
	}
	return piece.End >= info.Size(), replaced, err
}

// RemoveStrays removes the files that a failure or a crash has left outside the range and the pool.
// No truncation may run meanwhile.
func (r *Range) RemoveStrays(ctx context.Context) (err error) {
	if err := r.AwaitSpare(ctx); err != nil {
		return err
	}
	r.pool.sweep()
	r.pool.resize(func() { err = r.pool.removeStrays(r.control.State()) })
	return harmless(err)
}
