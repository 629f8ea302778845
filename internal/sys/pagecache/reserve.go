// Package pagecache makes large sequential reads and writes that leave no page cache behind.
package pagecache

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/pmemkit/pmem/internal/sys/vfs"
)

// pieceSize is the page cache's largest unit, so that dropping a piece leaves none of it.
const pieceSize = 2 << 20

// zeros is never written, so it takes no memory of its own.
var zeros [pieceSize]byte

// Reserve gives the new file f, opened without direct I/O, size bytes of real
// blocks. It allocates first, so that a full disk fails at once. It then writes
// zeros if the file system cannot allocate, or if zero is set: overwriting such
// blocks changes no metadata, and so syncs faster. It does not sync.
func Reserve(ctx context.Context, f *vfs.File, size int64, zero bool) error {
	if size <= 0 {
		return &fs.PathError{Op: "reserve", Path: f.Name(), Err: fmt.Errorf("size %d is not positive: %w", size, fs.ErrInvalid)}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	have, err := f.Size()
	if err != nil {
		return err
	}
	if err := f.CheckRoom(max(size-have, 0)); err != nil {
		return err
	}
	if err := f.Allocate(0, size); !errors.Is(err, errors.ErrUnsupported) && (err != nil || !zero) {
		return err
	}
	return writeZeros(ctx, f, size)
}

// writeZeros fills one piece while the one before goes to the device, so at most two are dirty.
func writeZeros(ctx context.Context, f *vfs.File, size int64) error {
	var off, n int64 // the piece on its way
	for off+n < size {
		if err := ctx.Err(); err != nil {
			return err
		}
		next := off + n
		piece := zeros[:min(pieceSize, size-next)]
		if _, err := f.WriteAt(piece, next); err != nil {
			return err
		}
		if err := ifSupported(f.StartWriteback(next, int64(len(piece)))); err != nil {
			return err
		}
		if err := retire(f, off, n); err != nil {
			return err
		}
		off, n = next, int64(len(piece))
	}
	return retire(f, off, n)
}

// retire waits until a piece is clean, and drops it from the page cache.
func retire(f *vfs.File, off, n int64) error {
	if n == 0 {
		return nil
	}
	// The wait consumes any write-back error, which a later sync would not repeat.
	if err := ifSupported(f.AwaitWriteback(off, n)); err != nil {
		return err
	}
	return ifSupported(f.DropCache(off, n))
}

func ifSupported(err error) error {
	if errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}
