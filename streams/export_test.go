package streams

import "github.com/pmemkit/pmem/wal"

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

func (s *Set) Log() *wal.Log { return s.log }
