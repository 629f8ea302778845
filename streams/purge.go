package streams

import (
	"cmp"
	"context"
)

// Purge erases what has been dropped, as wal.Log's does: when it returns, no file of the set holds a byte of a record,
// key, value or stream name that was dropped before the call. It copies all that is live, while batches go on.
// A live record that is damaged stops it, until that is dropped or salvaged.
func (s *Set) Purge(ctx context.Context) error {
	if err := s.Commit(nil); err != nil { // what is deferred may drop something
		return err
	}
	if err := s.rewriteAll(ctx); err != nil {
		return s.wrap("purge", err)
	}
	return s.log.Purge(ctx)
}

// rewriteAll reclaims all that the log has now. The checkpoint that this takes knows only what is live.
func (s *Set) rewriteAll(ctx context.Context) (err error) {
	s.order.Lock()
	end := s.next
	s.order.Unlock()
	err = s.await(end - 1)
	for done := false; !done && err == nil; {
		s.cleaner.mu.Lock()
		err = cmp.Or(ctx.Err(), s.writable())
		done = s.cleaner.first >= end
		if !done && err == nil {
			err = s.reclaim(s.plan(false))
		}
		s.cleaner.mu.Unlock()
	}
	return err
}
