package segment

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync/atomic"

	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// maxHandles bounds the readers' descriptors, and with them the heap: an index is under 200 KiB.
const maxHandles = 32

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
	for len(c.opened) == maxHandles {
		c.hand = (c.hand + 1) % maxHandles
		if victim := c.opened[c.hand]; !victim.open.Load().used.Swap(false) {
			c.evict(victim)
		}
	}
	h.used.Store(true)
	s.open.Store(h)
	c.opened = append(c.opened, s)
	return h, nil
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
	if h := s.open.Swap(nil); h != nil {
		c.evicted = append(c.evicted, h.file)
		c.opened = slices.DeleteFunc(c.opened, func(other *segment) bool { return other == s })
	}
}

func (c *Catalog) openOwned(sequence uint64) (*handle, error) {
	h, err := c.openHandle(sequence)
	if c.Owned == nil {
		return h, err
	}
	if lost := c.Owned(); lost != nil {
		if err == nil {
			h.file.Discard()
		}
		return nil, lost
	}
	return h, err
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
