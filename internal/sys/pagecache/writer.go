package pagecache

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// Cache says how a Writer treats the page cache.
type Cache int

const (
	// Drop writes through the cache, and drops each piece once it is on the device.
	Drop Cache = iota
	// Keep leaves the cache to the kernel.
	Keep
	// Bypass uses direct I/O.
	Bypass
)

const (
	// Page is the unit of a Writer's writes, unless direct I/O needs a larger one.
	Page = 4096
	// MaxSector is the largest unit that Linux allows a device.
	MaxSector = 64 << 10
	// inFlight is how much a Writer lets the device work on before it waits.
	inFlight = 4 * pieceSize
)

// Writer fills a file from front to back. What it skips in a new one reads as zeros.
type Writer struct {
	file  *vfs.File
	cache Cache
	size  int64
	unit  int // of a write

	block       []byte // stands for the file's bytes from base on
	base        int64
	start, used int // the part of block to write

	sent, retired int64 // how far write-back has been started, and has ended
}

// Create makes a file of size bytes, a multiple of Page, with blocks reserved for the given span.
// The length of block, the Writer's buffer, is a multiple of Page. For Bypass, its address and its
// capacity are multiples of MaxSector.
func Create(dir *vfs.Dir, path string, size int64, reserved vfs.Span, mode fs.FileMode, cache Cache, block []byte) (*Writer, error) {
	return open(dir, path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, size, reserved, mode, cache, block)
}

// Resume is Create for a file that exists, and that keeps what it holds before the given span.
func Resume(dir *vfs.Dir, path string, size int64, reserved vfs.Span, cache Cache, block []byte) (*Writer, error) {
	old, err := dir.Open(path, os.O_RDONLY, 0)
	if err != nil {
		return nil, err
	}
	defer old.Close() //nolint:errcheck // only read
	w, err := open(dir, path, os.O_WRONLY, size, reserved, 0, cache, block)
	if err != nil {
		return nil, err
	}
	_ = old.AdviseRandom() // only a hint
	prefix := make([]byte, reserved.Start%int64(w.unit))
	start := reserved.Start - int64(len(prefix))
	w.base = start - start%int64(len(w.block))
	w.start, w.used = int(start-w.base), int(start-w.base)
	if _, err = old.ReadAt(prefix, start); err == nil {
		err = w.Put(prefix, start)
	}
	if err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return w, nil
}

func open(dir *vfs.Dir, path string, flag int, size int64, reserved vfs.Span, mode fs.FileMode, cache Cache, block []byte) (*Writer, error) {
	if cache == Bypass {
		flag |= vfs.Direct
	}
	file, err := dir.Open(path, flag, mode)
	if cache == Bypass && errors.Is(err, syscall.EINVAL) {
		err = fmt.Errorf("the file system refuses direct I/O: %w", err)
	}
	if err != nil {
		return nil, err
	}
	w := &Writer{file: file, cache: cache, size: size, unit: Page, block: block}
	if cache == Bypass {
		err = w.fitSectors()
	}
	if err == nil {
		err = file.Truncate(size)
	}
	if err == nil {
		err = vfs.IfSupported(file.Allocate(reserved.Start, reserved.End-reserved.Start))
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return w, nil
}

// fitSectors makes each write a whole number of the device's sectors.
func (w *Writer) fitSectors() error {
	sector, err := w.file.DirectAlign()
	switch {
	case errors.Is(err, errors.ErrUnsupported): // the file takes the flag, and is cached all the same
		w.cache = Drop
	case err != nil:
		return err
	case sector > MaxSector:
		return fmt.Errorf("direct I/O in units of %d bytes: %w", sector, errors.ErrUnsupported)
	case sector > Page:
		w.unit = sector
		w.block = w.block[:w.roundUp(len(w.block))]
	}
	return nil
}

func (w *Writer) roundUp(n int) int { return (n + w.unit - 1) &^ (w.unit - 1) }

// Put writes p at off, which is not before the end of the last Put.
func (w *Writer) Put(p []byte, off int64) error {
	for len(p) > 0 {
		if size := int64(len(w.block)); off >= w.base+size {
			if err := w.writeBlock(); err != nil {
				return err
			}
			w.base = off - off%size
			w.start = int(off-w.base) &^ (w.unit - 1)
			w.used = w.start
		}
		at := int(off - w.base)
		clear(w.block[w.used:at])
		n := copy(w.block[at:], p)
		w.used, p, off = at+n, p[n:], off+int64(n)
	}
	return nil
}

func (w *Writer) writeBlock() error {
	end := w.roundUp(w.used)
	clear(w.block[w.used:end])
	if _, err := w.file.WriteAt(w.block[w.start:end], w.base+int64(w.start)); err != nil {
		return err
	}
	written := (w.base + int64(end)) &^ (pieceSize - 1)
	if w.cache != Drop || written == w.sent {
		return nil
	}
	if err := vfs.IfSupported(w.file.StartWriteback(w.sent, written-w.sent)); err != nil {
		return err
	}
	from := w.retired
	w.sent, w.retired = written, max(from, written-inFlight)
	return w.file.Evict(from, w.retired-from)
}

// Finish makes the file's contents and size durable.
func (w *Writer) Finish() error {
	if err := w.writeBlock(); err != nil {
		return err
	}
	if w.base+int64(w.roundUp(w.used)) > w.size { // the file ends inside a sector
		if err := w.file.Truncate(w.size); err != nil {
			return err
		}
	}
	if err := w.file.Datasync(); err != nil || w.cache != Drop {
		return err
	}
	return vfs.IfSupported(w.file.DropCache(0, 0))
}

// Close closes the file, finished or not.
func (w *Writer) Close() error { return w.file.Close() }
