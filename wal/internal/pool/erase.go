package pool

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/segment"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// unused is the dead part of a file that holds no live record.
var unused = []vfs.Span{{Start: format.DataStart, End: format.MaxSegmentSize}}

var errNotZero = errors.New("not zero")

// harmless marks an error, if there is one, as one after which the log goes on.
func harmless(err error) error {
	if err == nil {
		return nil
	}
	return RetryableError{err}
}

// isShared reports whether someone else counts on the file staying as it is.
func (p *pool) isShared(path string) bool {
	return store.Shared(p.dir, path) || isSymlink(path) || p.catalog.Pinned(path)
}

// erase durably zeroes the dead spans of a file, which are in order. If the file is shared and they are not zero yet,
// it puts a copy without them in the file's place. So it does for patches, which a crash could tear in place.
func (p *pool) erase(
	ctx context.Context, path string, dead []vfs.Span, patches ...segment.Patch,
) (replaced bool, err error) {
	if err := p.control.CheckOwn(); err != nil {
		return false, err
	}
	shared := p.isShared(path)
	file, err := p.dir.Open(path, os.O_RDWR, 0)
	if err != nil {
		return false, harmless(err)
	}
	defer file.Close() //nolint:errcheck // it is synced if it is written
	if len(patches) > 0 {
		size := p.charge(path)
		if err := p.budget.take(size); err != nil {
			return false, harmless(err)
		}
		defer p.budget.used.Add(-size)
		return p.replace(ctx, file, dead, patches)
	}
	for _, span := range dead {
		if shared && store.Zero(ctx, span, file.ReadAt, func([]byte, int64) error { return errNotZero }) != nil {
			return p.replace(ctx, file, dead, nil)
		}
	}
	err = store.Erase(ctx, file, dead)
	if errors.Is(err, ctx.Err()) {
		return false, harmless(err)
	}
	return false, err
}

func (p *pool) replace(
	ctx context.Context, old *vfs.File, dead []vfs.Span, patches []segment.Patch,
) (replaced bool, err error) {
	size, err := old.Size()
	if err != nil {
		return false, harmless(err)
	}
	// Open deletes a free file or takes it over, should this one be left.
	err = store.WriteWhole(p.dir, p.newFreePath(), old.Name(), p.config.Mode, func(file *vfs.File) error {
		if err := file.Reserve(ctx, size, p.zeroes()); err != nil {
			return err
		}
		var live int64
		for _, span := range dead {
			if err := store.CopyReadable(ctx, file, old.ReadAt, live, span.Start); err != nil {
				return err
			}
			live = span.End
		}
		err := store.CopyReadable(ctx, file, old.ReadAt, live, size)
		for i := 0; i < len(patches) && err == nil; i++ {
			_, err = file.WriteAt(patches[i].Bytes, patches[i].Offset)
		}
		return err
	})
	if err != nil {
		return false, harmless(fmt.Errorf("%s is linked, being backed up or has a pack to rewrite, and must be copied: %w",
			old.Name(), err))
	}
	// The name is durable before the copy can take a record that the old file lacks.
	return true, p.dir.SyncDir(p.dir.Path())
}

// mayKeep reports whether a retired segment may become a free file or part of the reserve. While a purge
// runs it must be erased for that, or it would carry dropped bytes to where the purge has already been.
func (p *pool) mayKeep(path string) bool {
	if p.purges.Load() == 0 {
		return true
	}
	if store.Shared(p.dir, path) || isSymlink(path) {
		return false
	}
	file, err := p.dir.Open(path, os.O_RDWR, 0)
	if err != nil {
		return false
	}
	return errors.Join(store.Erase(context.Background(), file, unused), file.Close()) == nil
}

// eraseFree erases a free file, unless it has left the pool. It runs in resize.
func (p *pool) eraseFree(ctx context.Context, path string) error {
	f, ok := p.takeFreeAt(path)
	if !ok {
		return nil
	}
	replaced, err := p.erase(ctx, path, unused)
	if err != nil && !IsRetryable(err) {
		p.discard(path, f.open)
		return err
	}
	if replaced && f.open != nil {
		_ = f.open.Close() // its contents no longer matter
		f.open = nil
	}
	p.addFree(f)
	return err
}

func (p *pool) takeFreeAt(path string) (f freeFile, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	at := slices.IndexFunc(p.free, func(f freeFile) bool { return f.path == path })
	if at < 0 {
		return f, false
	}
	f = p.free[at]
	p.free, p.freeSize = slices.Delete(p.free, at, at+1), p.freeSize-f.size
	return f, true
}

// eraseReserved erases a file of the reserve, whether or not this Log has taken those over.
func (p *pool) eraseReserved(ctx context.Context, path string) error {
	p.reserve.mu.Lock()
	defer p.reserve.mu.Unlock()
	_, err := p.erase(ctx, path, unused)
	return err
}

// eraseIdle erases the free files and the reserve, one file at a time.
func (p *pool) eraseIdle(ctx context.Context) error {
	names, err := p.dir.ReadDir(p.dir.Path())
	if err != nil {
		return harmless(err)
	}
	for _, name := range names {
		// Close waits for a resize, so no file is written once another writer may have it.
		p.resize(func() {
			n, reserved := format.ReserveNumber(name)
			switch {
			case p.isClosed():
			case p.log.IsFree(name):
				err = p.eraseFree(ctx, p.dir.Join(name))
			case reserved && n > 0: // the first never was a segment
				err = p.eraseReserved(ctx, p.dir.Join(name))
			}
		})
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// removeStrays removes the log's files that are in neither the range nor the pool. No segment may be retired, or
// in the making. It runs in resize.
func (p *pool) removeStrays(state *format.Control) error {
	names, err := p.dir.ReadDir(p.dir.Path())
	if err != nil {
		return err
	}
	for _, name := range names {
		path := p.dir.Join(name)
		sequence, isSegment := p.log.Sequence(name)
		outside := isSegment && !state.InRange(sequence)
		if outside || name == format.NewControlName || p.log.IsFree(name) && !p.holdsFree(path) {
			err = errors.Join(err, p.remove(path))
		}
	}
	return err
}

func (p *pool) holdsFree(path string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(p.free, func(f freeFile) bool { return f.path == path })
}
