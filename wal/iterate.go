package wal

import (
	"context"
	"iter"
	"runtime"

	"github.com/pmemkit/pmem/internal/slab"
)

// Record is one record of an iteration.
type Record struct {
	Index uint64
	// Data is the caller's to keep, unless it is from Scan.
	Data []byte
}

// Records iterates from the given index to the end that the log had when the iteration began.
// Any method may be called meanwhile. An error is the last thing yielded: ErrNotFound if from is
// outside Bounds or TruncateFront overtakes the iteration, ErrTruncated if TruncateBack or Reset
// cuts the log below its position. After a *GapError or a *CorruptionError, a new iteration
// can go on from its Next.
func (l *Log) Records(from uint64) iter.Seq2[Record, error] {
	return keepable(withBallast(l.Scan(from)))
}

// Scan is Records that is faster because it reuses Data, which is valid only until the iteration goes on.
func (l *Log) Scan(from uint64) iter.Seq2[Record, error] {
	return l.iterateFrom(context.Background(), from, false)
}

// Follow is Records that waits for more, also if from is past the end. It ends with the error of
// ctx, with ErrClosed or ErrFailed, or as Records does.
func (l *Log) Follow(ctx context.Context, from uint64) iter.Seq2[Record, error] {
	return keepable(l.iterateFrom(ctx, from, true))
}

// keepable gives each record its own bytes.
func keepable(records iter.Seq2[Record, error]) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		var copies slab.Slab
		for r, err := range records {
			if err == nil {
				r.Data = copies.Copy(r.Data)
			}
			if !yield(r, err) {
				return
			}
		}
	}
}

// withBallast holds some untouched memory during a long replay. A program that is starting has so small a heap that
// the copies would otherwise set off a collection every few megabytes, which costs more than all the rest.
func withBallast(records iter.Seq2[Record, error]) iter.Seq2[Record, error] {
	const ballastSize = 8 << 20
	return func(yield func(Record, error) bool) {
		var ballast []byte
		replayed := 0
		for r, err := range records {
			replayed += len(r.Data)
			if replayed > ballastSize && ballast == nil {
				ballast = make([]byte, ballastSize)
			}
			if !yield(r, err) {
				break
			}
		}
		runtime.KeepAlive(ballast)
	}
}

func (l *Log) iterateFrom(ctx context.Context, from uint64, follows bool) iter.Seq2[Record, error] {
	return l.iterate(ctx, func(deliver func(uint64, []byte) bool) error {
		return l.reader.Iterate(ctx, from, follows, deliver)
	})
}

// iterate yields what run delivers, and then its error.
func (l *Log) iterate(ctx context.Context, run func(func(uint64, []byte) bool) error) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		if err := run(func(index uint64, data []byte) bool { return yield(Record{index, data}, nil) }); err != nil {
			yield(Record{}, l.wrapUnlessDone(ctx, "read", err))
		}
	}
}
