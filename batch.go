package pmem

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"github.com/pmemkit/pmem/internal/sys/mapping"
)

const (
	// maxPending bounds the list of ranges to flush on pmem. An extra barrier after so
	// many costs next to nothing.
	maxPending = 1024
	// streamFrom is the length from which a batch's write to pmem bypasses the cache,
	// and so has to drain at once, on its own thread.
	streamFrom = 4096
)

// batches holds what a region's open batches have stored and not yet made durable.
// They share one list, which any goroutine can persist: the stores went through the
// cache, so it doesn't matter which CPU flushes them.
type batches struct {
	mu         sync.Mutex
	open       int
	pending    []mapping.Range
	hasPending atomic.Bool // pending is not empty
}

// Batch calls fn with a writer for scattered writes, and makes them all durable with
// one barrier when fn returns. It is not atomic: the writes stay even if fn fails,
// and a crash before Batch returns may keep any of them.
//
// fn may call any of the region's methods, and share w among goroutines. w must not
// be used after fn returns.
func (r *Region) Batch(fn func(w io.WriterAt) error) (err error) {
	if fn == nil {
		return opError("write", r.path, invalidf("the batch function is nil"))
	}
	r.mu.RLock()
	err = r.checkWrite(0, 0)
	r.mu.RUnlock()
	if err != nil {
		return err
	}
	r.batches.addOpen(1)
	defer func() {
		r.batches.addOpen(-1)
		persistErr := r.write(0, 0, r.persistBatches)
		if persistErr != nil && !errors.Is(err, persistErr) {
			err = errors.Join(err, persistErr)
		}
	}()
	return fn((*batchWriter)(r))
}

func (b *batches) addOpen(n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.open += n
}

// batchWriter is a Region whose WriteAt leaves the barrier for later.
type batchWriter Region

func (w *batchWriter) WriteAt(p []byte, off int64) (int, error) {
	r := (*Region)(w)
	r.batches.mu.Lock() // which keeps Close out too
	defer r.batches.mu.Unlock()
	if err := r.checkWrite(off, int64(len(p))); err != nil {
		return 0, err
	}
	if r.batches.open == 0 {
		return 0, opError("write", r.path, invalidf("the batch has ended"))
	}
	if err := r.storeInBatch(p, off); err != nil {
		return 0, packageError(err)
	}
	return len(p), nil
}

func (r *Region) storeInBatch(p []byte, off int64) error {
	if len(p) == 0 || !r.msyncs && len(p) >= streamFrom {
		return r.mapping.Write(p, off)
	}
	if err := r.mapping.Copy(p, off); err != nil {
		return err
	}
	b := &r.batches
	stored := mapping.Range{Off: off, N: int64(len(p))}
	if len(b.pending) == 0 {
		b.hasPending.Store(true)
	} else {
		last := &b.pending[len(b.pending)-1]
		if r.medium == MediumFile || last.Off+last.N == off {
			*last = last.Union(stored) // msync skips the clean pages in between
			return nil
		}
	}
	b.pending = append(b.pending, stored)
	if len(b.pending) == maxPending {
		return r.persistPending()
	}
	return nil
}

func (r *Region) persistBatches() error {
	r.batches.mu.Lock()
	defer r.batches.mu.Unlock()
	return r.persistPending()
}

// persistPending needs batches.mu.
func (r *Region) persistPending() error {
	b := &r.batches
	// On failure the list stays, so every batch that has a range in it gets an error.
	if err := r.mapping.PersistRanges(b.pending); err != nil {
		r.fail(err)
		return err
	}
	b.pending = b.pending[:0]
	b.hasPending.Store(false)
	return nil
}
