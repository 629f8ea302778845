package vfs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"
)

// MaxFolio is the page cache's largest unit. The kernel drops only the units that a range covers whole.
const MaxFolio = 2 << 20

// zeros is never written, so it takes no memory of its own.
var zeros [MaxFolio]byte

// Reserve gives the new file f, opened without direct I/O, size bytes of real
// blocks. It allocates first, so that a full disk fails at once. It then writes
// zeros if the file system cannot allocate, or if zero is set: overwriting such
// blocks changes no metadata, and so syncs faster. It does not sync.
func (f *File) Reserve(ctx context.Context, size int64, zero bool) error {
	if size <= 0 {
		return pathError("reserve", f.name, fmt.Errorf("size %d is not positive: %w", size, fs.ErrInvalid))
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	have, err := f.Size()
	if err != nil {
		return err
	}
	return f.reserve(ctx, 0, size, size-have, zero)
}

// Extend is Reserve for a file whose first keep bytes hold data. Where the file system cannot
// allocate, holes among those bytes stay holes.
func (f *File) Extend(keep, size int64) error {
	return f.reserve(context.Background(), keep, size, size-keep, false)
}

func (f *File) reserve(ctx context.Context, keep, size, growth int64, zero bool) error {
	if err := f.CheckRoom(max(growth, 0)); err != nil {
		return err
	}
	if err := f.Allocate(0, size); !errors.Is(err, errors.ErrUnsupported) && (err != nil || !zero) {
		return err
	}
	return f.writeZeros(ctx, keep, size)
}

// CheckRoom fails with ENOSPC if the file system clearly lacks room for n more bytes.
// Finding that out by allocating would fill the disk first, for everyone.
func (f *File) CheckRoom(n int64) error {
	return f.doRange("allocate", 0, n, func(h Handle) error {
		native, ok := h.(*osHandle)
		if !ok {
			return nil
		}
		if free, known := freeBytes(native.file); known && uint64(n) > free {
			return fmt.Errorf("%d bytes are needed and %d are free: %w", n, free, syscall.ENOSPC)
		}
		return nil
	})
}

// WriteZeros zeroes [off, end) and waits for the writes, which counts as AwaitWriteback does. It does not sync.
func (f *File) WriteZeros(off, end int64) error { return f.writeZeros(context.Background(), off, end) }

// writeZeros fills one piece while the one before goes to the device, so at most two are dirty.
// None stays cached: the zeros sit in large folios, which each later sync would write whole.
func (f *File) writeZeros(ctx context.Context, off, end int64) error {
	var n int64 // the length of the piece at off, which is on its way
	for off+n < end {
		if err := ctx.Err(); err != nil {
			return err
		}
		next := off + n
		piece := zeros[:min(MaxFolio-next%MaxFolio, end-next)]
		if _, err := f.WriteAt(piece, next); err != nil {
			return err
		}
		if err := IfSupported(f.StartWriteback(next, int64(len(piece)))); err != nil {
			return err
		}
		if err := f.Evict(off, n); err != nil {
			return err
		}
		off, n = next, int64(len(piece))
	}
	return f.Evict(off, n)
}

// Evict waits until the n bytes at off are clean, and drops them from the page cache.
func (f *File) Evict(off, n int64) error {
	if n == 0 {
		return nil
	}
	// The wait consumes any write-back error, which a later sync would not repeat.
	if err := IfSupported(f.AwaitWriteback(off, n)); err != nil {
		return err
	}
	return IfSupported(f.DropCache(off, n))
}

// IfSupported returns err, unless it only says that the system lacks the call.
func IfSupported(err error) error {
	if errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}
