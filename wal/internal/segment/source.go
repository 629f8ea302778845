package segment

import (
	"errors"
	"io"
	"io/fs"
)

// A Source has the bytes of a log's segments. It is safe for concurrent use.
type Source interface {
	// ReadAt fills p from the given offset of a segment. It may take from f what it does not hold
	// itself. At the end of a file that has shrunk it returns what there is, and no error.
	ReadAt(f Stored, p []byte, offset int64) (int, error)
	// InFile reports whether f itself is known to hold the durable bytes before end.
	InFile(f Stored, end int64) bool
}

// Files is the Source that only reads the segments' files.
var Files Source = files{}

type files struct{}

func (files) ReadAt(f Stored, p []byte, offset int64) (int, error) { return f.ReadAt(p, offset) }
func (files) InFile(Stored, int64) bool                            { return true }

// Stored is one segment's file, for a Source to read.
type Stored struct {
	catalog *Catalog
	segment *segment
}

// Sequence returns the segment's number.
func (f Stored) Sequence() uint64 { return f.segment.sequence }

// ReadAt reads as a Source does, and opens the file again if its handle is evicted meanwhile.
func (f Stored) ReadAt(p []byte, offset int64) (int, error) {
	for {
		h, err := f.catalog.handle(f.segment)
		if err != nil {
			return 0, err
		}
		n, err := h.file.ReadAt(p, offset)
		if err == nil || errors.Is(err, io.EOF) {
			return n, nil
		}
		if !errors.Is(err, fs.ErrClosed) {
			return 0, err
		}
	}
}
