package manager

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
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
	log     format.LogID
	config  Config
	starved atomic.Bool // the disk is full, and appends need room more than a backup needs its pins

	mu      sync.Mutex
	mapped  map[uint64]*fileio.File
	free    []freeFile
	freed   uint64        // names free files
	closing chan struct{} // closed once the latest file that was set aside is
}

func newPool(catalog *segment.Catalog, config Config) *pool {
	p := &pool{catalog: catalog, log: catalog.View().State.Log, config: config, mapped: map[uint64]*fileio.File{}, closing: make(chan struct{})}
	close(p.closing)
	return p
}

// make returns a segment of the given size whose header and name are durable. It is not yet in
// the log's range, so a crash leaves it as garbage.
func (p *pool) make(ctx context.Context, sequence uint64, size int64) (*file, error) {
	path := p.catalog.Path(sequence)
	open, err := p.recycle(path, size)
	if open == nil && err == nil {
		open, err = p.create(ctx, path, size)
	}
	if p.starved.Store(vfs.IsFull(err)); err != nil {
		_ = vfs.Remove(path) // the next attempt, or Open, tries again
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
		err = vfs.SyncDir(p.catalog.Dir())
	}
	if err != nil {
		discard(path, open)
		return nil, err
	}
	return f, nil
}

func (p *pool) create(ctx context.Context, path string, size int64) (*fileio.File, error) {
	if err := vfs.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	raw, err := vfs.Open(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, p.config.Mode)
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
	if err := vfs.Rename(f.path, path); err != nil {
		discard(f.path, f.open)
		return nil, nil
	}
	if f.open == nil {
		return p.open(path, 0)
	}
	f.open.SetName(path)
	return f.open, nil
}

// open opens a segment so that writing it from the given offset on needs no more space and
// takes no page fault. A copy of a log may have holes.
func (p *pool) open(path string, from int64) (*fileio.File, error) {
	f, err := fileio.Open(path, p.config.File)
	if err != nil {
		return nil, err
	}
	from &^= format.DataStart - 1
	if err = f.Handle().Allocate(from, f.Size()-from); errors.Is(err, errors.ErrUnsupported) {
		err = nil
	}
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
	p.awaitClosing() // one at a time
	p.mu.Lock()
	defer p.mu.Unlock()
	if f.Mapping() != nil && len(p.mapped) < maxMapped {
		p.mapped[f.header.Sequence] = f.File
		return
	}
	// Unmapping takes milliseconds. All that was written is durable, so Close has no news.
	done := make(chan struct{})
	p.closing = done
	go func() {
		defer close(done)
		_ = f.Close()
	}()
}

func (p *pool) awaitClosing() {
	p.mu.Lock()
	closing := p.closing
	p.mu.Unlock()
	<-closing
}

func (p *pool) takeMapped(sequence uint64) *fileio.File {
	p.mu.Lock()
	defer p.mu.Unlock()
	f := p.mapped[sequence]
	delete(p.mapped, sequence)
	return f
}

// release disposes of segments that have left the range, first to last inclusive. A file that
// cannot be removed is garbage for the next Open.
func (p *pool) release(first, last uint64) {
	p.awaitClosing() // a file that is still mapped can be neither renamed nor removed everywhere
	for sequence := first; sequence <= last; sequence++ {
		open := p.takeMapped(sequence)
		switch path := p.catalog.Path(sequence); {
		case !p.starved.Load() && segment.Pinned(path):
			unlink(path, open)
		case !p.keep(path, open):
			discard(path, open)
		}
	}
}

func (p *pool) keep(path string, open *fileio.File) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.free) == maxFree {
		return false
	}
	if info, err := vfs.Stat(path); err != nil || info.Size() != p.config.Size {
		return false
	}
	// TruncateBack gives out sequence numbers again, so a free file cannot keep its name.
	p.freed++
	freePath := filepath.Join(p.catalog.Dir(), p.log.FreeName(p.freed))
	if vfs.Rename(path, freePath) != nil {
		return false
	}
	p.free = append(p.free, freeFile{freePath, open})
	return true
}

func (p *pool) freeBytes() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return int64(len(p.free)) * p.config.Size
}

// dropFree deletes the free files.
func (p *pool) dropFree() {
	p.mu.Lock()
	free := p.free
	p.free = nil
	p.mu.Unlock()
	for _, f := range free {
		discard(f.path, f.open)
	}
}

func (p *pool) close() (err error) {
	p.awaitClosing()
	p.dropFree()
	for _, f := range p.mapped {
		err = errors.Join(err, f.Close())
	}
	clear(p.mapped)
	return err
}

func discard(path string, open *fileio.File) {
	if open != nil {
		_ = open.Close() // its contents no longer matter
	}
	// A reader's descriptor would keep the blocks of a file that was only unlinked.
	segment.WithFile(path, os.O_WRONLY, func(f *vfs.File) { _ = f.Truncate(0) })
	_ = vfs.Remove(path)
}

// unlink is discard that leaves the contents to whoever has the file open.
func unlink(path string, open *fileio.File) {
	if open != nil {
		_ = open.Close() // all that was written is durable
	}
	_ = vfs.Remove(path)
}
