package segment

import (
	"cmp"
	"container/heap"
	"context"
	"sync"
	"sync/atomic"
)

// Signal wakes the goroutines that wait for a record to be durable, or for any other change to a
// log. It is safe for concurrent use.
//
// A commit takes no lock and wakes at most one waiter, which wakes the others that are due.
type Signal struct {
	view    *atomic.Pointer[View]
	version atomic.Uint64
	first   atomic.Pointer[waiter] // the next to be due; nil if there is none, or it has been woken

	mu      sync.Mutex
	waiters waiterHeap
}

type waiter struct {
	version, index uint64
	wake           chan bool // true if it has been taken out of the heap
	place          int       // in the heap, or -1
	next           *waiter   // of those that are due together
}

func (w *waiter) signal(removed bool) {
	select {
	case w.wake <- removed:
	default:
	}
}

// Version counts the calls of Notify. Read it before testing the condition that leads to a Wait.
func (s *Signal) Version() uint64 { return s.version.Load() }

// Notify wakes every waiter.
func (s *Signal) Notify() {
	s.version.Add(1)
	if w := s.first.Swap(nil); w != nil {
		w.signal(false)
	}
}

// reach wakes the waiters for records before end, which the View already shows.
func (s *Signal) reach(end uint64) {
	if w := s.first.Load(); w != nil && w.index < end && s.first.CompareAndSwap(w, nil) {
		w.signal(false)
	}
}

// Wait returns once the record with the given index is durable, version is out of date or ctx ends.
// The caller must test its condition again.
func (s *Signal) Wait(ctx context.Context, version, index uint64) {
	w := &waiter{version: version, index: index, wake: make(chan bool, 1)}
	s.mu.Lock()
	heap.Push(&s.waiters, w)
	s.unlockAndWake()

	select {
	case removed := <-w.wake:
		if removed {
			return
		}
	case <-ctx.Done():
	}
	// Whatever ended the wait, a commit may count on w to wake the others.
	s.mu.Lock()
	if w.place >= 0 {
		heap.Remove(&s.waiters, w.place)
	}
	s.unlockAndWake()
}

// unlockAndWake releases s.mu, and wakes the waiters that are due.
func (s *Signal) unlockAndWake() {
	var due *waiter
	for last := &due; ; last = &(*last).next {
		*last = s.popDue()
		if *last == nil {
			break
		}
	}
	s.mu.Unlock()
	for w := due; w != nil; w = w.next {
		w.signal(true)
	}
}

// popDue removes a waiter that is due. If there is none it returns nil, with s.first up to date.
func (s *Signal) popDue() *waiter {
	if len(s.waiters) == 0 {
		s.first.Store(nil)
		s.waiters = nil // an idle log keeps nothing of a crowd
		return nil
	}
	if w := s.waiters[0]; !s.isDue(w) {
		// A change is made before s.first is read. So either it finds w, or the second test finds it.
		s.first.Store(w)
		if !s.isDue(w) {
			return nil
		}
	}
	return heap.Pop(&s.waiters).(*waiter)
}

func (s *Signal) isDue(w *waiter) bool {
	return w.version != s.Version() || w.index < s.view.Load().End().Index
}

// waiterHeap is a heap.Interface that orders waiters as they become due.
type waiterHeap []*waiter

func (h waiterHeap) Len() int { return len(h) }

func (h waiterHeap) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(h[i].version, h[j].version), cmp.Compare(h[i].index, h[j].index)) < 0
}

func (h waiterHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].place, h[j].place = i, j
}

func (h *waiterHeap) Push(x any) {
	w := x.(*waiter)
	w.place, *h = len(*h), append(*h, w)
}

func (h *waiterHeap) Pop() any {
	last := len(*h) - 1
	w := (*h)[last]
	(*h)[last], w.place = nil, -1
	*h = (*h)[:last]
	return w
}
