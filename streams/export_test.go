package streams

import (
	"runtime"
	"sync"

	"github.com/pmemkit/pmem/wal"
)

// Checkpoint and Reclaim do a step of the cleaner's work now.
func (s *Set) Checkpoint() error { return s.asCleaner(s.checkpoint) }
func (s *Set) Reclaim() error    { return s.asCleaner(s.reclaim) }

// MoveAround copies all that is live, and calls between once it has chosen what that is.
func (s *Set) MoveAround(between func()) error {
	return s.asCleaner(func() error {
		_, end := s.log.Bounds()
		survivors := s.survivors(end)
		between()
		return s.rewrite(survivors)
	})
}

func (s *Set) asCleaner(step func() error) error {
	s.cleaner.mu.Lock()
	defer s.cleaner.mu.Unlock()
	return step()
}

// InOneCrowd starts each call once the one before has joined a crowd, and returns their errors.
func (s *Set) InOneCrowd(calls ...func() error) []error {
	var callers sync.WaitGroup
	errs := make([]error, len(calls))
	s.order.Lock()
	for i, call := range calls {
		callers.Go(func() { errs[i] = call() })
		for joined := false; !joined; runtime.Gosched() {
			s.lobby.mu.Lock()
			joined = s.lobby.forming != nil && len(s.lobby.forming.calls) > i
			s.lobby.mu.Unlock()
		}
	}
	s.order.Unlock()
	callers.Wait()
	return errs
}

func (s *Set) Log() *wal.Log { return s.log }
