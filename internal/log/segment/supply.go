package segment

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
	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

const (
	// maxFree bounds the files that wait to be recycled.
	maxFree = 3
	// maxParked bounds the sealed segments that stay mapped until they are freed.
	maxParked = 8
)

// file is a segment open for writing.
type file struct {
	*fileio.File
	header format.SegmentHeader
}

// freeFile waits to be recycled.
type freeFile struct {
	path string
	open *fileio.File // nil unless it stayed mapped
}

// supply makes segment files, and takes them back for recycling.
type supply struct {
	catalog *Catalog
	config  Config
	starved atomic.Bool // the disk is full, and appends need room more than a backup needs its pins

	mu     sync.Mutex
	parked map[uint64]*file
	free   []freeFile
	freed  uint64 // names free files
}

// make returns a segment of the given size whose header and name are durable. It is not yet in
// the log's range, so a crash leaves it as garbage.
func (s *supply) make(ctx context.Context, sequence uint64, size int64) (*file, error) {
	path := s.catalog.Path(sequence)
	open, err := s.recycle(path, size)
	if open == nil && err == nil {
		open, err = s.create(ctx, path, size)
	}
	if s.starved.Store(vfs.IsFull(err)); err != nil {
		_ = vfs.Remove(path) // the next attempt, or Open, tries again
		return nil, err
	}
	var salt [8]byte
	_, _ = rand.Read(salt[:]) // cannot fail
	f := &file{open, format.SegmentHeader{
		Log: s.catalog.id, Sequence: sequence, Salt: format.Salt(binary.LittleEndian.Uint64(salt[:])), Size: size,
	}}
	if err = f.WriteTail(f.header.Encode(), 0); err == nil {
		err = f.Sync()
	}
	if err == nil {
		err = vfs.SyncDir(s.catalog.dir)
	}
	if err != nil {
		discard(path, open)
		return nil, err
	}
	return f, nil
}

func (s *supply) create(ctx context.Context, path string, size int64) (*fileio.File, error) {
	if err := vfs.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	raw, err := vfs.Open(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, s.config.Mode)
	if err != nil {
		return nil, err
	}
	// Overwriting zeros syncs faster than filling unwritten extents. On pmem the prefault does it.
	if err = raw.Reserve(ctx, size, s.config.File.Method != fileio.PmemDrain); err == nil {
		err = raw.Sync()
	}
	if err = errors.Join(err, raw.Close()); err != nil {
		return nil, err
	}
	return s.open(path, 0)
}

// recycle moves a free file of the given size to path, or returns nil if there is none.
func (s *supply) recycle(path string, size int64) (*fileio.File, error) {
	s.mu.Lock()
	if size != s.config.Size || len(s.free) == 0 {
		s.mu.Unlock()
		return nil, nil
	}
	f := s.free[len(s.free)-1]
	s.free = s.free[:len(s.free)-1]
	s.mu.Unlock()
	if err := vfs.Rename(f.path, path); err != nil {
		discard(f.path, f.open)
		return nil, nil
	}
	if f.open == nil {
		return s.open(path, 0)
	}
	f.open.SetName(path)
	return f.open, nil
}

// open opens a segment so that writing it from the given offset on needs no more space and
// takes no page fault. A copy of a log may have holes.
func (s *supply) open(path string, from int64) (*fileio.File, error) {
	f, err := fileio.Open(path, s.config.File)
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

// park keeps a segment that is no longer written, if a mapping of it is worth keeping.
// Otherwise it returns false, and the caller closes the file.
func (s *supply) park(f *file) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f.Mapping() == nil || len(s.parked) == maxParked {
		return false
	}
	s.parked[f.header.Sequence] = f
	return true
}

func (s *supply) unpark(sequence uint64) *file {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.parked[sequence]
	delete(s.parked, sequence)
	return f
}

// release disposes of segments that have left the range, first to last inclusive. A file that
// cannot be removed is garbage for the next Open.
func (s *supply) release(first, last uint64) {
	for sequence := first; sequence <= last; sequence++ {
		var open *fileio.File
		if f := s.unpark(sequence); f != nil {
			open = f.File
		}
		switch path := s.catalog.Path(sequence); {
		case !s.starved.Load() && pinned(path):
			unlink(path, open)
		case !s.keep(path, open):
			discard(path, open)
		}
	}
}

func (s *supply) keep(path string, open *fileio.File) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.free) == maxFree {
		return false
	}
	if info, err := vfs.Stat(path); err != nil || info.Size() != s.config.Size {
		return false
	}
	// TruncateBack gives out sequence numbers again, so a free file cannot keep its name.
	s.freed++
	freePath := filepath.Join(s.catalog.dir, s.catalog.id.FreeName(s.freed))
	if vfs.Rename(path, freePath) != nil {
		return false
	}
	s.free = append(s.free, freeFile{freePath, open})
	return true
}

func (s *supply) freeBytes() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return int64(len(s.free)) * s.config.Size
}

// dropFree deletes the free files.
func (s *supply) dropFree() {
	s.mu.Lock()
	free := s.free
	s.free = nil
	s.mu.Unlock()
	for _, f := range free {
		discard(f.path, f.open)
	}
}

func (s *supply) close() (err error) {
	s.dropFree()
	for _, f := range s.parked {
		err = errors.Join(err, f.Close())
	}
	clear(s.parked)
	return err
}

func discard(path string, open *fileio.File) {
	if open != nil {
		_ = open.Close() // its contents no longer matter
	}
	// A reader's descriptor would keep the blocks of a file that was only unlinked.
	withFile(path, os.O_WRONLY, func(f *vfs.File) { _ = f.Truncate(0) })
	_ = vfs.Remove(path)
}

// unlink is discard that leaves the contents to whoever has the file open.
func unlink(path string, open *fileio.File) {
	if open != nil {
		_ = open.Close() // all that was written is durable
	}
	_ = vfs.Remove(path)
}
