package pool

import (
	"context"
	"time"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
)

// A commit into blocks that have never been written also commits the file system's journal, which takes two or three
// times as long. Zeroing a segment first spares its commits that, but writes every byte twice.
const (
	// largeCommit is the size from which the bytes cost more than the journal does.
	largeCommit = 128 << 10
	// zeroPiece is how much is zeroed at a time, and so the most that a commit queues behind.
	zeroPiece = 256 << 10
	// zeroRest is how many times as long as a piece took the device is left alone, unless the log needs it sooner.
	zeroRest = 7
)

// A filling gives a new file, which has its blocks, zeros or leaves it as it is.
type filling func(ctx context.Context, file *vfs.File, size int64) error

func leaveUnwritten(context.Context, *vfs.File, int64) error { return nil }

func zeroAll(ctx context.Context, file *vfs.File, size int64) error {
	return file.Reserve(ctx, size, true)
}

// zeroTrailer spares the rotation, for which appends wait, a commit of the journal.
func zeroTrailer(_ context.Context, file *vfs.File, size int64) error {
	return file.WriteZeros(format.DataEnd(size)&^(format.DataStart-1), size)
}

// PrepareAt returns the offset in a tail of the given size at which work on the next segment starts. Zeroing a large
// one at the pace of the log takes nearly all the time that there is.
func (r *Range) PrepareAt(size int64) int64 {
	if r.pool.zeroes() && size >= 16*zeroPiece {
		return size / 16
	}
	return size / 2
}

// NoteCommits says how large the log's latest commits were, on average.
func (r *Range) NoteCommits(size int64) { r.commitSize.Store(size) }

// fillingFor chooses how a segment of the given size is filled. With waits, an append is waiting for it.
func (r *Range) fillingFor(size int64, waits bool) filling {
	large := r.commitSize.Load() >= min(largeCommit, size/8)
	switch {
	case !r.pool.zeroes() || large && (waits || size <= zeroPiece):
		return leaveUnwritten
	case large:
		return zeroTrailer
	case size <= zeroPiece:
		return zeroAll
	case waits:
		return leaveUnwritten
	}
	return r.zeroAtPace(r.catalog.View().End().Offset, r.written.Load())
}

// zeroAtPace keeps just ahead of a log that has reached from, in a tail of the given size. What is left when the tail
// is nearly full stays unwritten, so no append waits for zeros.
func (r *Range) zeroAtPace(from, tail int64) filling {
	last := max(tail-tail/32, from+1)
	return func(ctx context.Context, file *vfs.File, size int64) error {
		for at := int64(0); at < size && !r.wanted.Load(); at += zeroPiece {
			start := time.Now()
			if err := file.WriteZeros(at, min(at+zeroPiece, size)); err != nil {
				return err
			}
			took := time.Since(start)
			for rest := zeroRest; ; rest-- {
				progress := float64(r.catalog.View().End().Offset-from) / float64(last-from)
				if progress >= 1 || ctx.Err() != nil {
					return ctx.Err()
				}
				if rest == 0 || float64(at) < 1.05*progress*float64(size) {
					break
				}
				time.Sleep(took)
			}
		}
		return nil
	}
}
