package streams

import "github.com/pmemkit/pmem/wal"

// Checkpoint and Reclaim do a step of the cleaner's work now.
func (s *Set) Checkpoint() error { return s.asCleaner(s.checkpoint) }
func (s *Set) Reclaim() error    { return s.asCleaner(s.reclaim) }

func (s *Set) asCleaner(step func() error) error {
	s.cleaner.mu.Lock()
	defer s.cleaner.mu.Unlock()
	return step()
}

func (s *Set) Log() *wal.Log { return s.log }
