package streams

import "sync"

// crowd is callers that found Set.order taken. The first does the work of all, so that the others
// sleep only once, and the index stays in one core's cache.
type crowd struct {
	calls []*call
	done  chan struct{}
}

// lobby holds the crowd that is forming.
type lobby struct {
	mu      sync.Mutex
	forming *crowd
}

// enter adds c to the forming crowd. If there is none and order is free, it takes that and returns nil.
func (l *lobby) enter(c *call, order *sync.Mutex) (joined *crowd, leads bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if leads = l.forming == nil; leads {
		if order.TryLock() {
			return nil, false
		}
		l.forming = &crowd{done: make(chan struct{})}
	}
	l.forming.calls = append(l.forming.calls, c)
	return l.forming, leads
}

// submit orders c, alone or in a crowd.
func (s *Set) submit(c *call) {
	switch joined, leads := s.lobby.enter(c, &s.order); {
	case joined == nil:
		defer s.order.Unlock()
		s.orderCall(c)
	case leads:
		s.lead(joined)
	default:
		<-joined.done
	}
}

func (s *Set) lead(g *crowd) {
	defer close(g.done)
	s.order.Lock()
	s.lobby.mu.Lock()
	s.lobby.forming = nil
	s.lobby.mu.Unlock()
	var through uint64
	for _, c := range g.calls {
		s.orderCall(c)
		through = max(through, c.through)
	}
	s.order.Unlock()
	// After a failure each caller finds out for itself, as the earlier batches may be durable.
	awaited := s.await(through) == nil
	for _, c := range g.calls {
		c.awaited = awaited
	}
}
