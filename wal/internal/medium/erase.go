package medium

import (
	"context"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// erase durably zeroes a part of a ring that holds no record which counts.
func (r *Ring) erase(span vfs.Span) error {
	span.End = min(span.End, r.capacity)
	read := func(p []byte, offset int64) (int, error) { return len(p), r.ReadAt(p, offset) }
	write := func(p []byte, offset int64) error { return r.Write(p, offset) }
	return store.Zero(context.Background(), span, read, write)
}

// Erase empties the ring, which holds records up to end, and zeroes a part of it. Nothing may be committed meanwhile.
func (f *flusher) Erase(end format.Position, span vfs.Span) error {
	if err := f.Flush(end); err != nil {
		return err
	}
	return f.ring.erase(span)
}
