package streams

import (
	"errors"
	"fmt"
	"io/fs"
	"math"

	"github.com/pmemkit/pmem/internal/streams/format"
	"github.com/pmemkit/pmem/wal"
)

// ErrConflict means that AppendAt named an index which is not its stream's next. Nothing was changed.
var ErrConflict = errors.New("index is not the stream's next")

// ConflictError is ErrConflict with its place.
type ConflictError struct {
	Stream string
	// Next is the index that the append would have had, after the steps before it in its batch.
	Next uint64
}

func (e *ConflictError) Error() string { return fmt.Sprintf("%v, which is %d", ErrConflict, e.Next) }
func (e *ConflictError) Unwrap() error { return ErrConflict }

// bounds is a stream's first index, and the one after its last.
type bounds struct{ first, next uint64 }

var unwritten = bounds{1, 1}

func (b bounds) outside(index uint64) error {
	if b.first == b.next {
		return fmt.Errorf("%w: asked for %d, and the stream is empty at %d", wal.ErrNotFound, index, b.next)
	}
	return fmt.Errorf("%w: asked for %d, and the stream holds %d to %d", wal.ErrNotFound, index, b.first, b.next-1)
}

// extent is all that decides whether a step is valid.
type extent struct {
	bounds
	exists bool
}

// after returns the extent that follows a step.
func (e extent) after(step *format.Step) (extent, error) {
	old := e
	index := step.Index
	switch step.Kind {
	case format.Append:
		if index != e.next {
			return old, fmt.Errorf("asked for %d: %w", index, &ConflictError{step.Stream, e.next})
		}
		if step.Records() > math.MaxUint64-e.next {
			return old, fmt.Errorf("the next index, %d, is %w: no more can be given out until Reset",
				e.next, wal.ErrTooLarge)
		}
		e.next += step.Records()
	case format.TruncateFront:
		e.first = max(e.first, index)
	case format.TruncateBack:
		e.next = min(e.next, index)
	case format.Reset:
		if index == 0 {
			return old, fmt.Errorf("%w: indexes start at 1, not 0", fs.ErrInvalid)
		}
		e.bounds = bounds{index, index}
	case format.SetMeta:
		e.exists = true
	case format.Delete:
		return extent{bounds: unwritten}, nil
	default:
	}
	if e.first > e.next {
		return old, old.outside(step.Index)
	}
	e.exists = e.exists || e.bounds != unwritten
	return e, nil
}
