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
	// Page is the unit of a Writer's writes.
	Page = 4096
	// inFlight is how much a Writer lets the device work on before it waits.
	inFlight = 4 * pieceSize
)

// Writer fills a new file from front to back. What it skips reads as zeros.
type Writer struct {
	file  *vfs.File
	cache Cache

	block       []byte // stands for the file's bytes from base on
	base        int64
	start, used int // the part of block to write

	sent, retired int64 // how far write-back has been started, and has ended
}

// Create makes a file of size bytes, a multiple of Page, with blocks reserved for the given span.
// The length of block, the Writer's buffer, is a multiple of Page, and its address suits direct I/O.
func Create(path string, size int64, reserved vfs.Span, mode fs.FileMode, cache Cache, block []byte) (*Writer, error) {
	flag := os.O_WRONLY | os.O_CREATE | os.O_EXCL
	if cache == Bypass {
		flag |= vfs.Direct
	}
	file, err := vfs.Open(path, flag, mode)
	if cache == Bypass && errors.Is(err, syscall.EINVAL) {
		err = fmt.Errorf("the file system refuses direct I/O: %w", err)
	}
	if err != nil {
		return nil, err
	}
	if err = file.Truncate(size); err == nil {
		err = vfs.IfSupported(file.Allocate(reserved.Start, reserved.End-reserved.Start))
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &Writer{file: file, cache: cache, block: block}, nil
}

// Put writes p at off, which is not before the end of the last Put.
func (w *Writer) Put(p []byte, off int64) error {
	for len(p) > 0 {
		if size := int64(len(w.block)); off >= w.base+size {
			if err := w.writeBlock(); err != nil {
				return err
			}
			w.base = off - off%size
			w.start = int(off-w.base) &^ (Page - 1)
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
	end := (w.used + Page - 1) &^ (Page - 1)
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
	if err := w.file.Datasync(); err != nil || w.cache != Drop {
		return err
	}
	return vfs.IfSupported(w.file.DropCache(0, 0))
}

// Close closes the file, finished or not.
func (w *Writer) Close() error { return w.file.Close() }
