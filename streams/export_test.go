package streams

import (
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/pmemkit/pmem/wal"
)

// Checkpoint and Reclaim do a step of the cleaner's work now.
func (s *Set) Checkpoint() error { return s.asCleaner(func() error { return s.checkpoint(false) }) }
func (s *Set) Reclaim() error    { return s.asCleaner(func() error { return s.reclaim(s.plan(false)) }) }

// ReclaimSegments is Reclaim as on a full disk.
func (s *Set) ReclaimSegments() error {
	return s.asCleaner(func() error { return s.reclaim(s.plan(true)) })
}

// MoveAround copies all that is live, and calls between once it has chosen what that is.
func (s *Set) MoveAround(between func()) error {
	return s.asCleaner(func() error {
		_, end := s.log.Bounds()
		survivors := s.survivors(end)
		between()
		return s.rewrite(survivors, s.pieceSize(), false)
	})
}

func (s *Set) asCleaner(step func() error) error {
	s.cleaner.mu.Lock()
	defer s.cleaner.mu.Unlock()
	return step()
}

// InOneGroup starts each call once the one before has joined a group, and returns their errors.
func (s *Set) InOneGroup(calls ...func() error) []error {
	var callers sync.WaitGroup
	errs := make([]error, len(calls))
	s.order.Lock()
	for i, call := range calls {
		callers.Go(func() { errs[i] = call() })
		for joined := false; !joined; runtime.Gosched() {
			joined = s.order.Joined() > i
		}
	}
	s.order.Unlock()
	callers.Wait()
	return errs
}

func (s *Set) Log() *wal.Log { return s.log }

// Settle waits until the cleaner has nothing to do.
func (s *Set) Settle() {
	for running := true; running; time.Sleep(50 * time.Microsecond) {
		s.mu.Lock()
		running = s.cleaner.running
		s.mu.Unlock()
	}
}

// CheckFloor fails if a pass of reclaiming might not have the disk space that it needs. The cleaner must have settled.
func (s *Set) CheckFloor() error {
	return s.asCleaner(func() error {
		// The checkpoint of a pass that is under way has been taken out of it.
		if held := s.held.Load(); held < 0 {
			return fmt.Errorf("the reserve lacks %d bytes", -held)
		}
		return nil
	})
}

// CheckUsage fails if the counts that the index keeps differ from a count afresh, or a checkpoint would pass its bound.
func (s *Set) CheckUsage() error {
	s.mu.Lock()
	fresh := newIndex()
	for name, st := range s.index.streams {
		copied := fresh.hold(name)
		fresh.replace(copied, st.first, st.records)
		fresh.setExists(copied, st.exists)
		for key, v := range st.meta {
			fresh.setMeta(copied, key, v)
		}
	}
	kept := s.index.usage
	s.mu.Unlock()
	var piece []byte
	for _, name := range s.Names() {
		piece = s.snapshot(piece, name)
	}
	if kept != fresh.usage || int64(len(piece)) > kept.checkpoint() {
		return fmt.Errorf("the usage is %+v and not %+v, or a checkpoint of %d bytes passes it", kept, fresh.usage, len(piece))
	}
	return nil
}
