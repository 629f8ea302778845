package manager

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"

	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/internal/log/segment"
	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

const (
	// maxFree bounds the files that wait to be recycled.
	maxFree = 3
	// maxMapped bounds the sealed segments that stay mapped until they are freed.
	maxMapped = 8
)

// file is a segment open for writing.
type file struct {
	*fileio.File
	header format.SegmentHeader
	index  *format.Index
}

// freeFile waits to be recycled.
type freeFile struct {
	path string
	open *fileio.File // nil unless it stayed mapped
}

// pool makes segment files, and takes them back for recycling. It is safe for concurrent use.
type pool struct {
	catalog *segment.Catalog
	dir     *vfs.Dir
	log     format.LogID
	config  Config
	// owned fails if the directory may hold another copy of the log, whose segments have the same names.
	owned   func() error
	starved atomic.Bool   // the disk is full, and appends need room more than a backup needs its pins
	freed   atomic.Uint64 // names free files

	mu       sync.Mutex // never held across I/O
	changed  sync.Cond  // of closing, dropping and disposed
	mapped   map[uint64]*fileio.File
	free     []freeFile
	closing  bool   // a file that was set aside is being closed
	dropping bool   // free files are being deleted
	retired  []span // segments that have left the range, and are still in the directory
	disposed uint64 // the one that is being disposed of, or 0
}

func newPool(catalog *segment.Catalog, config Config, owned func() error) *pool {
	p := &pool{catalog: catalog, dir: catalog.Dir(), log: catalog.View().State.Log, config: config, owned: owned, mapped: map[uint64]*fileio.File{}}
	p.changed.L = &p.mu
	return p
}

// make returns a segment of the given size whose header and name are durable. It is not yet in
// the log's range, so a crash leaves it as garbage.
func (p *pool) make(ctx context.Context, sequence uint64, size int64) (*file, error) {
	if err := p.owned(); err != nil {
		return nil, err
	}
	p.vacate(sequence)
	path := p.catalog.Path(sequence)
	open, err := p.recycle(path, size)
	if open == nil && err == nil {
		open, err = p.create(ctx, path, size)
	}
	if p.starved.Store(vfs.IsFull(err)); err != nil {
		p.discard(path, nil) // the next attempt, or Open, tries again
		return nil, err
	}
	var salt [8]byte
	_, _ = rand.Read(salt[:]) // cannot fail
	f := &file{File: open, header: format.SegmentHeader{
		Log: p.log, Sequence: sequence, Salt: format.Salt(binary.LittleEndian.Uint64(salt[:])), Size: size,
	}}
	if err = f.WriteTail(f.header.Encode(), 0); err == nil {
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

func (p *pool) create(ctx context.Context, path string, size int64) (*fileio.File, error) {
	if err := p.dir.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	raw, err := p.dir.Open(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, p.config.Mode)
	if err != nil {
		return nil, err
	}
	// Overwriting zeros syncs faster than filling unwritten extents. On pmem the prefault does it.
	if err = raw.Reserve(ctx, size, p.config.File.Method != fileio.PmemDrain); err == nil {
		err = raw.Sync()
	}
	if err = errors.Join(err, raw.Close()); err != nil {
		return nil, err
	}
	return p.open(path, 0)
}

// recycle moves a free file of the given size to path, or returns nil if there is none.
func (p *pool) recycle(path string, size int64) (*fileio.File, error) {
	p.mu.Lock()
	if size != p.config.Size || len(p.free) == 0 {
		p.mu.Unlock()
		return nil, nil
	}
	f := p.free[len(p.free)-1]
	p.free = p.free[:len(p.free)-1]
	p.mu.Unlock()
	if !p.recyclable(f.path) || f.open != nil && p.lostName(f.path, f.open) || p.dir.Rename(f.path, path) != nil {
		p.discard(f.path, f.open)
		return nil, nil
	}
	if f.open == nil {
		return p.open(path, 0)
	}
	f.open.SetName(path)
	return f.open, nil
}

// recyclable reports whether the file has the full size and no other name, under which it would be expected to stay as it is.
func (p *pool) recyclable(path string) bool {
	info, err := p.dir.Stat(path)
	return err == nil && info.Size() == p.config.Size && vfs.Identify(info).Links <= 1
}

// lostName reports whether path is known not to name the open file.
func (p *pool) lostName(path string, open *fileio.File) bool {
	info, err := open.Handle().Stat()
	return err == nil && p.dir.Replaced(path, info)
}

// open opens a segment so that writing it from the given offset on needs no more space and
// takes no page fault. A copy of a log may have holes.
func (p *pool) open(path string, from int64) (*fileio.File, error) {
	f, err := fileio.Open(path, p.config.File)
	if err != nil {
		return nil, err
	}
	from &^= format.DataStart - 1
	err = vfs.IfSupported(f.Handle().Allocate(from, f.Size()-from))
	if m := f.Mapping(); m != nil && err == nil {
		err = m.Prefault(from, f.Size()-from)
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// setAside takes a segment that is no longer written, or nil. It keeps it mapped if that is worth it.
func (p *pool) setAside(f *file) {
	if f == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if f.Mapping() != nil && len(p.mapped) < maxMapped {
		p.mapped[f.header.Sequence] = f.File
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

func (p *pool) takeMapped(sequence uint64) *fileio.File {
	p.mu.Lock()
	defer p.mu.Unlock()
	f := p.mapped[sequence]
	delete(p.mapped, sequence)
	return f
}

func (p *pool) freeBytes() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return int64(len(p.free)) * p.config.Size
}

// isEmpty reports whether the pool has no file to give up.
func (p *pool) isEmpty() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.free) == 0 && len(p.retired) == 0 && p.disposed == 0 && !p.dropping
}

// dropFree returns once the free files are deleted, also those that another call has begun on.
func (p *pool) dropFree() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.dropping {
		p.changed.Wait()
	}
	free := p.free
	p.free, p.dropping = nil, true
	p.mu.Unlock()
	for _, f := range free {
		p.discard(f.path, f.open)
	}
	p.mu.Lock()
	p.dropping = false
	p.changed.Broadcast()
}

func (p *pool) close() (err error) {
	p.sweep()
	p.dropFree()
	p.mu.Lock()
	mapped := p.mapped
	p.mapped = nil
	p.mu.Unlock()
	for _, f := range mapped {
		err = errors.Join(err, f.Close())
	}
	return err
}
