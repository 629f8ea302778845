package walfile

import (
	"fmt"
	"io/fs"

	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// growthUnit is what GrowFor rounds a size up to: the largest common page.
const growthUnit = 64 << 10

// Grow makes the file size bytes long, up to MaxSize. The new bytes are zero, and the size is durable
// when Grow returns. It never shrinks the file, and other calls may go on meanwhile.
//
// If there is no room, the File keeps its size and goes on working. If another writer has lengthened the file,
// Grow keeps its bytes; that writer must not write past the file's end while Grow runs.
func (f *File) Grow(size int64) error {
	if size < 0 || size > MaxSize {
		err := fmt.Errorf("size %d is not between 0 and %d: %w", size, MaxSize, fs.ErrInvalid)
		return &fs.PathError{Op: "grow", Path: f.file.Name(), Err: err}
	}
	return f.file.Grow(size)
}

// GrowFor makes room for a write that ends at end, and costs nothing if there is room already. It adds half
// the file's size to spare, so that a run of appends seldom waits, or less if the device is nearly full.
func (f *File) GrowFor(end int64) error {
	size := f.Size()
	if end <= size {
		return nil
	}
	for spare := max(size/2, growthUnit); end <= MaxSize && spare >= growthUnit; spare /= 2 {
		if err := f.Grow(min((end+spare+growthUnit-1)/growthUnit*growthUnit, MaxSize)); !vfs.IsFull(err) {
			return err
		}
	}
	return f.Grow(end)
}
