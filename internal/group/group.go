// Package group lets concurrent callers share one piece of work, such as a sync. Callers join the group that is
// forming, and the first of them leads it once the group before is done.
package group

import (
	"sync"
	"sync/atomic"
)

// Queue forms groups of calls. It is also the lock that a leader holds while it works. The zero value is ready.
type Queue[Call any] struct {
	working sync.Mutex

	mu      sync.Mutex // held to change forming, or its calls
	forming atomic.Pointer[group[Call]]
}

type group[Call any] struct {
	calls []Call
	done  chan struct{}
}

// Lock keeps leaders from working until Unlock.
func (q *Queue[Call]) Lock() { q.working.Lock() }

// Unlock ends a Lock, or a TryLock that succeeded.
func (q *Queue[Call]) Unlock() { q.working.Unlock() }

// TryLock takes the lock if it is free and no group waits for it. A lone caller so saves the cost of a group.
func (q *Queue[Call]) TryLock() bool { return q.forming.Load() == nil && q.working.TryLock() }

// Joined returns how many calls the forming group has.
func (q *Queue[Call]) Joined() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	g := q.forming.Load()
	if g == nil {
		return 0
	}
	return len(g.calls)
}

// Do adds call to the forming group, and returns once that group is done. Only the leader's functions run: work with
// the lock held, and then finish, unless it is nil, while the next group may already work. Both get the group's calls
// in order, and leave any result in them. No call joins a group whose work has begun.
func (q *Queue[Call]) Do(call Call, work, finish func([]Call)) {
	g, leads := q.join(call)
	if !leads {
		<-g.done
		return
	}
	defer close(g.done)
	q.lead(g, work)
	if finish != nil {
		finish(g.calls)
	}
}

func (q *Queue[Call]) join(call Call) (g *group[Call], leads bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	g = q.forming.Load()
	leads = g == nil
	if leads {
		g = &group[Call]{done: make(chan struct{})}
		q.forming.Store(g)
	}
	g.calls = append(g.calls, call)
	return g, leads
}

func (q *Queue[Call]) lead(g *group[Call], work func([]Call)) {
	q.Lock()
	defer q.Unlock()
	q.mu.Lock()
	q.forming.Store(nil)
	q.mu.Unlock()
	work(g.calls)
}
