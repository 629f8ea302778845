package writer

import (
	"fmt"
	"sync/atomic"

	"github.com/pmemkit/pmem/wal/internal/format"
)

// Retention says how much a log keeps.
type Retention struct {
	MaxSize    int64 // 0 is no cap
	DropOldest bool
}

// retention is the one policy by which a log refuses records or drops them unasked.
type retention struct {
	Retention
	writer  *Writer
	dropped atomic.Uint64
}

// check fails if a log of live bytes has no room for size more.
func (r *retention) check(live, size int64) error {
	if live+size <= r.MaxSize {
		return nil
	}
	return fmt.Errorf("%w: it holds %d bytes, the batch needs %d and MaxSize is %d; truncate it",
		ErrFull, live, size, r.MaxSize)
}

// dropOldest makes room under the cap for size bytes, and for an eighth of the cap more, so that the next appends
// need not.
func (r *retention) dropOldest(size int64) error {
	w := r.writer
	return w.swept(w.afterAppends(func(durable format.Position) error {
		v := w.Catalog.View()
		if r.check(int64(durable.Logical-v.State.First.Logical), size) == nil {
			return nil
		}
		floor := durable.Logical + uint64(size) - uint64(r.MaxSize)
		at, records, err := w.Catalog.FindLogical(v, floor, floor+uint64(r.MaxSize/8), durable)
		if err == nil {
			err = w.startAt(v, at, durable)
		}
		if err == nil {
			r.dropped.Add(records)
		}
		return err
	}))
}
