package segment

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync/atomic"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
)

const (
	// maxHandles bounds the readers' descriptors, and with them the heap: an index is under 200 KiB.
	maxHandles = 32
	// minHandles is how many a Catalog may keep once all of them together have a quarter of the process's descriptors.
	minHandles = 2
)

// allHandles counts those of every Catalog.
var allHandles atomic.Int64

// ErrStale reports that the View being read has been replaced. The caller takes the new one.
var ErrStale = errors.New("segment has left the log")

// handle is a segment open for reading.
type handle struct {
	file    *vfs.File
	header  format.SegmentHeader
	dataEnd int64
	index   atomic.Pointer[index] // nil until needed
	used    atomic.Bool           // since the eviction hand last passed
}

func (c *Catalog) handle(s *segment) (*handle, error) {
	if h := s.open.Load(); h != nil {
		if !h.used.Load() {
			h.used.Store(true)
		}
		return h, nil
	}
	if c.unmade(s) {
		return nil, Missing(c.Path(s.sequence))
	}
	// The file is opened outside the lock, which the writer needs for each new View.
	h, err := c.openOwned(s.sequence)
	if err != nil {
		return nil, err
	}
	limit := maxHandles
	if allHandles.Load() >= int64(vfs.MaxOpenFiles()/4) {
		limit = minHandles
	}
	c.mu.Lock()
	defer c.unlock()
	switch {
	case c.closed:
		err = fs.ErrClosed
	case s.retired:
		err = ErrStale
	}
	if other := s.open.Load(); other != nil || err != nil {
		c.evicted = append(c.evicted, h.file)
		return other, err
	}
	if len(c.opened) >= limit {
		c.evictUnused()
	}
	h.used.Store(true)
	s.open.Store(h)
	c.opened = append(c.opened, s)
	allHandles.Add(1)
	if len(c.opened) == 1 && !c.pinned {
		vfs.AddKeeper(c)
	}
	return h, nil
}

// evictUnused evicts one handle that has not been used lately.
func (c *Catalog) evictUnused() {
	for {
		c.hand = (c.hand + 1) % len(c.opened)
		if victim := c.opened[c.hand]; !victim.open.Load().used.Swap(false) {
			c.evict(victim)
			return
		}
	}
}

// CloseIdle implements vfs.Keeper.
func (c *Catalog) CloseIdle() {
	c.mu.Lock()
	defer c.unlock()
	c.evictAll()
}

func (c *Catalog) evictAll() {
	for len(c.opened) > 0 {
		c.evict(c.opened[0])
	}
}

// unlock releases c.mu, and then closes what was evicted. Nobody waits for a read in progress.
func (c *Catalog) unlock() {
	evicted := c.evicted
	c.evicted = nil
	c.mu.Unlock()
	for _, file := range evicted {
		file.Discard()
	}
}

func (c *Catalog) evict(s *segment) {
	h := s.open.Swap(nil)
	if h == nil {
		return
	}
	c.evicted = append(c.evicted, h.file)
	c.opened = slices.DeleteFunc(c.opened, func(other *segment) bool { return other == s })
	allHandles.Add(-1)
	if len(c.opened) == 0 {
		vfs.RemoveKeeper(c)
	}
}

func (c *Catalog) openOwned(sequence uint64) (*handle, error) {
	h, err := c.openHandle(sequence)
	lost := c.Guard.Check()
	if lost == nil {
		return h, err
	}
	if err == nil {
		h.file.Discard()
	}
	c.Changed.Notify()
	return nil, lost
}

func (c *Catalog) openHandle(sequence uint64) (*handle, error) {
	path := c.Path(sequence)
	file, err := c.dir.Open(path, os.O_RDONLY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, Missing(path)
	}
	if err != nil {
		return nil, err
	}
	// Cursors size their own reads. The kernel's read-ahead would fetch the blocks that the
	// writer is about to fill.
	_ = file.AdviseRandom()
	header, err := c.readHeader(file, sequence)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &handle{file: file, header: header, dataEnd: format.DataEnd(header.Size)}, nil
}

// Missing returns the damage of a segment that is in the range and not in the directory.
func Missing(path string) *format.Damage {
	return &format.Damage{Path: path, Reason: "missing segment"}
}

// Unreadable returns the damage of a place that the medium cannot read.
func Unreadable(path string, offset int64, cause error) *format.Damage {
	return &format.Damage{Path: path, Offset: offset, Reason: "unreadable bytes", Cause: cause}
}

func (c *Catalog) readHeader(file *vfs.File, sequence uint64) (format.SegmentHeader, error) {
	if header, ok := c.Headers[sequence]; ok {
		return header, nil
	}
	b := make([]byte, format.SegmentHeaderSize)
	if _, err := vfs.ReadFunc(file.ReadAt).UpToBadPage(b, 0); vfs.IsUnreadable(err) {
		return format.SegmentHeader{}, Unreadable(file.Name(), 0, err)
	} else if err != nil {
		return format.SegmentHeader{}, err
	}
	header, err := format.ParseSegmentHeader(b)
	switch {
	case errors.Is(err, format.ErrVersion):
		return header, fmt.Errorf("%s: %w", file.Name(), err)
	case err != nil:
		return header, &format.Damage{Path: file.Name(), Reason: err.Error()}
	case header.Log != c.id || header.Sequence != sequence:
		reason := fmt.Sprintf("segment %d of log %s is out of place", header.Sequence, header.Log)
		return header, &format.Damage{Path: file.Name(), Reason: reason}
	}
	return header, nil
}
