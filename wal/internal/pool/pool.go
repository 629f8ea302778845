package pool

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/segment"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// Segment is a segment that is open for writing.
type Segment struct {
	*handle
	Header format.SegmentHeader
	Index  *format.Index
	// BadAhead says that it has bad blocks after the log's end, and so takes only its seal.
	BadAhead bool
}

// pool makes segment files, and takes them back for recycling. It is safe for concurrent use.
type pool struct {
	catalog *segment.Catalog
	dir     *vfs.Dir
	log     format.LogID
	config  Config
	// control's CheckOwn fails if the directory may hold another copy of the log, whose segments have the same names.
	control *store.Control
	starved atomic.Bool   // the disk is full, and appends need room more than a backup needs its pins
	freed   atomic.Uint64 // names free files
	purges  atomic.Int32  // how many are running
	reserve reserve
	budget  budget

	mu       sync.Mutex // never held across I/O
	changed  sync.Cond  // of closing, resizing and disposed
	demand   demand
	claimed  int                // of the process's shared mappings
	mapped   map[uint64]*handle // sealed segments, since mapping a file afresh costs more than filling it
	free     []freeFile
	freeSize int64
	closed   bool
	closing  bool   // a file that was set aside is being closed
	resizing bool   // free files are being made or deleted
	retired  []span // segments that have left the range, and are still in the directory
	disposed uint64 // the one that is being disposed of, or 0
}

func newPool(catalog *segment.Catalog, config Config, control *store.Control) *pool {
	p := &pool{catalog: catalog, dir: catalog.Dir(), log: control.State().Log, config: config, control: control}
	p.budget.limit = config.Budget
	p.mapped = map[uint64]*handle{}
	p.changed.L, p.reserve.dir, p.reserve.mode = &p.mu, p.dir, config.Mode
	if config.File.Method == fileio.PmemDrain {
		vfs.AddKeeper(p)
	}
	return p
}

// make returns a segment of the given size whose header and name are durable. It is not yet in
// the log's range, so a crash leaves it as garbage.
func (p *pool) make(ctx context.Context, sequence uint64, o order) (*Segment, error) {
	if err := p.control.CheckOwn(); err != nil {
		return nil, err
	}
	if o.draws {
		defer p.reserve.refill()
	}
	p.vacate(sequence)
	path := p.catalog.Path(sequence)
	open, err := p.recycle(path, o.size)
	if open == nil && err == nil {
		open, err = p.createOpen(ctx, path, o)
	}
	p.starved.Store(vfs.IsFull(err) && !errors.Is(err, ErrCapped))
	if err != nil {
		p.discard(path, nil) // the next attempt, or Open, tries again
		return nil, err
	}
	f := &Segment{handle: open, Header: format.SegmentHeader{
		Log: p.log, Sequence: sequence, Salt: format.Salt(p.dir.Random()), Size: o.size,
	}}
	if err = f.WriteTail(f.Header.Encode(p.catalog.View().State.Owner), 0); err == nil {
		err = f.Sync()
	}
	if err == nil {
		err = p.dir.SyncDir(p.dir.Path())
	}
	if err != nil {
		p.discard(path, open)
		return nil, err
	}
	return f, nil
}

func (p *pool) createOpen(ctx context.Context, path string, o order) (*handle, error) {
	if err := p.create(ctx, path, o, o.size); err != nil {
		return nil, err
	}
	f, err := fileio.Open(path, p.config.File)
	if err != nil {
		return nil, err
	}
	return p.reopen(newHandle(f), path, 0)
}

// create makes a file of the given size without bad blocks, if the disk has room for needed bytes.
func (p *pool) create(ctx context.Context, path string, o order, needed int64) error {
	for range createAttempts {
		raw, err := p.allocate(ctx, path, o.size, needed)
		if o.draws && vfs.IsFull(err) {
			p.discard(path, nil)
			raw, err = p.reserve.draw(ctx, path, o.size)
		}
		if err != nil {
			return err
		}
		if err := o.fill(ctx, raw, o.size); err != nil {
			return errors.Join(err, raw.Close())
		}
		if !p.config.OnPmem || store.Clear(raw, 0, o.size) {
			return errors.Join(raw.Sync(), raw.Close())
		}
		// While it is open it keeps its blocks, so the next attempt gets others.
		defer raw.Close() //nolint:errcheck,gocritic // it holds nothing
	}
	return fmt.Errorf("each of %d files made for %s had bad blocks; clear them with `ndctl clear-errors`, "+
		"or move the log: %w", createAttempts, path, syscall.ENOSPC)
}

// allocate replaces the file at path by one that has all its blocks.
func (p *pool) allocate(ctx context.Context, path string, size, needed int64) (*vfs.File, error) {
	if err := p.remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if err := p.budget.take(size); err != nil {
		return nil, err
	}
	defer func() { p.budget.used.Add(p.charge(path) - size) }() // after a failure it may be shorter
	raw, err := p.dir.Open(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, p.config.Mode)
	if err != nil {
		return nil, err
	}
	if needed > size {
		err = raw.CheckRoom(needed)
	}
	if err == nil {
		err = raw.Reserve(ctx, size, false)
	}
	if err != nil {
		return nil, errors.Join(err, raw.Close())
	}
	return raw, nil
}

// zeroes reports whether new files can gain from zeros. On pmem, populating writes them.
func (p *pool) zeroes() bool { return p.config.File.Method != fileio.PmemDrain }

// recycle moves a free file of the given size to path, or returns nil if there is none.
func (p *pool) recycle(path string, size int64) (*handle, error) {
	f, ok := p.takeFree(size)
	if !ok {
		return nil, nil
	}
	now, ok := p.recyclable(f.path)
	if ok && (f.open == nil || f.open.from > 0) {
		ok = !p.badPagesOnceAllocated(f.path, 0, now).Touch(0, now)
	}
	if !ok || now != size || f.open != nil && p.lostName(f.path, f.open) || p.dir.Rename(f.path, path) != nil {
		p.discard(f.path, f.open)
		return nil, nil
	}
	return p.reopen(f.open, path, 0)
}

// recyclable reports whether the file has a size that suits a segment, no bad block, and no other
// name, under which it would be expected to stay as it is.
func (p *pool) recyclable(path string) (size int64, ok bool) {
	info, err := p.dir.Stat(path)
	if err != nil {
		return 0, false
	}
	size = info.Size()
	return size, format.MinSegmentSize <= size && size <= p.config.Size && size%format.DataStart == 0 &&
		vfs.Identify(info).Links <= 1 &&
		!p.badPages(path).Touch(0, size)
}

// lostName reports whether path is known not to name the open file.
func (p *pool) lostName(path string, open *handle) bool {
	info, err := open.Handle().Stat()
	return err == nil && p.dir.Replaced(path, info)
}

// open is openAllocated that also begins to populate the segment.
func (p *pool) open(path string, from int64) (*handle, error) {
	h, err := p.openAllocated(path, from)
	if err != nil {
		return nil, err
	}
	return p.reopen(h, path, from)
}

// openAllocated opens a segment so that writing it from the given offset on needs no more space.
// A copy of a log may have holes.
func (p *pool) openAllocated(path string, from int64) (*handle, error) {
	f, err := fileio.Open(path, p.config.File)
	if err != nil {
		return nil, err
	}
	from &^= format.DataStart - 1
	if err := vfs.IfSupported(f.Handle().Allocate(from, f.Size()-from)); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return newHandle(f), nil
}

// reopen is open for a file that may have stayed mapped, as h.
func (p *pool) reopen(h *handle, path string, from int64) (*handle, error) {
	if h == nil {
		return p.open(path, from)
	}
	if from < h.from { // it was opened further on, so this part may have holes
		_ = h.Close() // all that was written is durable
		return p.open(path, from)
	}
	h.SetName(path)
	if err := h.populateFrom(from); err != nil {
		return nil, errors.Join(err, h.Close())
	}
	return h, nil
}

// setAside takes a segment that is no longer written, or nil. It keeps it mapped if that is worth it.
func (p *pool) setAside(f *Segment) {
	if f == nil {
		return
	}
	f.StopPopulating()
	p.mu.Lock()
	defer p.mu.Unlock()
	if f.Mapping() != nil && !f.BadAhead && p.spareMappings() > 0 {
		p.mapped[f.Header.Sequence] = f.handle
		return
	}
	for p.closing {
		p.changed.Wait()
	}
	// Unmapping takes milliseconds. All that was written is durable, so Close has no news.
	p.closing = true
	go func() {
		_ = f.Close()
		p.mu.Lock()
		defer p.mu.Unlock()
		p.closing = false
		p.changed.Broadcast()
	}()
}

func (p *pool) takeMapped(sequence uint64) *handle {
	p.mu.Lock()
	defer p.mu.Unlock()
	f := p.mapped[sequence]
	delete(p.mapped, sequence)
	return f
}

func (p *pool) closeMapped(sequence uint64) {
	if h := p.takeMapped(sequence); h != nil {
		_ = h.Close() // all that was written is durable
	}
}

// isEmpty reports whether the pool has no file to give up.
func (p *pool) isEmpty() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.free) == 0 && len(p.retired) == 0 && p.disposed == 0 && !p.resizing
}

// close leaves at most keep bytes of free files.
func (p *pool) close(keep int64) (err error) {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.sweep()
	p.trim(keep)
	p.claim(0)
	vfs.RemoveKeeper(p)
	err = p.unmapAll()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free = nil
	return err
}

// CloseIdle implements vfs.Keeper. All that was written is durable, so an error is no news.
func (p *pool) CloseIdle() { _ = p.unmapAll() }

// unmapAll closes the sealed segments and the free files that have stayed mapped.
func (p *pool) unmapAll() (err error) {
	p.mu.Lock()
	open := slices.Collect(maps.Values(p.mapped))
	clear(p.mapped)
	for i, f := range p.free {
		if f.open != nil {
			open, p.free[i].open = append(open, f.open), nil
		}
	}
	p.mu.Unlock()
	for _, h := range open {
		err = errors.Join(err, h.Close())
	}
	return err
}
