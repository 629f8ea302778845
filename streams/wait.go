package streams

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/pmemkit/pmem/wal"
)

// fullRetry is how often a waiting batch looks for space that another program has freed.
const fullRetry = 100 * time.Millisecond

// waiters is the calls of CommitContext. Its channels are locks that serve in order, and that a caller can give up on.
type waiters struct {
	ordering chan struct{} // held by the one goroutine that orders a batch for them
	head     chan struct{} // held by the first that waits for room
	count    atomic.Int64  // of those that wait for room
	changed  chan struct{} // closed when a batch is applied; nil if nobody waits. Set.mu guards it.
}

func (w *waiters) wake() {
	if w.changed != nil {
		close(w.changed)
		w.changed = nil
	}
}

func lock(ctx context.Context, mutex chan<- struct{}) error {
	select {
	case mutex <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// CommitContext is Commit that waits for room where Commit returns wal.ErrFull. Calls that wait are admitted in the
// order in which they came, and meanwhile Commit is wal.ErrFull for any batch that adds more than it drops.
//
// If ctx ends first, it returns the context's error. A batch that already had its place in the log is then still
// made, so use AppendAt where one may be given again.
func (s *Set) CommitContext(ctx context.Context, b *Batch) error {
	requests, err := s.checkBatch(b)
	if err != nil {
		return s.wrap("commit to", err)
	}
	if ctx.Done() != nil {
		requests = cloneRequests(requests) // the work may outlast the call
	}
	result, err := s.offer(&call{requests: requests, ctx: ctx})
	if errors.Is(err, wal.ErrFull) {
		result, err = s.awaitRoom(ctx, requests)
	}
	if err != nil {
		return err
	}
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// offer has another goroutine order c and wait for it. Its error is the context's, or wal.ErrFull.
func (s *Set) offer(c *call) (result <-chan error, err error) {
	if err := lock(c.ctx, s.waiters.ordering); err != nil {
		return nil, err
	}
	ordered, concluded := make(chan error, 1), make(chan error, 1)
	go func() {
		s.cleaner.yield()
		s.try(c)
		if errors.Is(c.err, wal.ErrFull) {
			s.makeRoom(c)
		}
		<-s.waiters.ordering
		if errors.Is(c.err, wal.ErrFull) || c.err != nil && errors.Is(c.err, c.ctx.Err()) {
			ordered <- c.err
			return
		}
		ordered <- nil
		concluded <- s.conclude(c)
	}()
	select {
	case err := <-ordered:
		return concluded, err
	case <-c.ctx.Done():
		return nil, c.ctx.Err()
	}
}

func (s *Set) awaitRoom(ctx context.Context, requests []request) (result <-chan error, err error) {
	w := &s.waiters
	w.count.Add(1)
	defer w.count.Add(-1)
	if err := lock(ctx, w.head); err != nil {
		return nil, err
	}
	defer func() { <-w.head }()
	for {
		changed := s.nextChange()
		result, err := s.offer(&call{requests: requests, ctx: ctx, heads: true})
		if !errors.Is(err, wal.ErrFull) {
			return result, err
		}
		select {
		case <-changed:
		case <-time.After(fullRetry):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (s *Set) nextChange() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiters.changed == nil {
		s.waiters.changed = make(chan struct{})
	}
	return s.waiters.changed
}
