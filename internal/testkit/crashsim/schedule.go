package crashsim

import (
	"runtime"
	"slices"
	"sync/atomic"
)

// yields is how often the Scheduler gives way before it takes the other goroutines to be blocked.
// Once is not enough, as Go now and then serves a goroutine that yielded ahead of the others.
const yields = 4

// Scheduler lets one call at a time through to its Machines, in an order that a seed picks. It
// chooses when every goroutine is blocked or waits at a call. It can tell that only with a single
// processor and no garbage collection, so the order repeats only then.
//
// synctest.Wait cannot do the telling: it waits for ever for a goroutine that wants a mutex.
type Scheduler struct {
	arrivals chan chan struct{} // each is closed when its turn comes
	stopped  chan struct{}
	over     atomic.Bool // for callers outside the synctest bubble that the channels belong to
}

// NewScheduler starts a Scheduler.
func NewScheduler(seed uint64) *Scheduler {
	s := &Scheduler{arrivals: make(chan chan struct{}), stopped: make(chan struct{})}
	go s.run(newChance(seed))
	return s
}

// Stop lets all calls through from now on.
func (s *Scheduler) Stop() {
	s.over.Store(true)
	close(s.stopped)
}

// Yield gives other goroutines a chance to go first. A nil or stopped Scheduler leaves that to Go's.
func (s *Scheduler) Yield() {
	if s == nil || s.over.Load() {
		runtime.Gosched()
		return
	}
	turn := make(chan struct{})
	select {
	case s.arrivals <- turn:
		<-turn
	case <-s.stopped:
	}
}

func (s *Scheduler) run(luck chance) {
	// Even odds alone would hardly ever hold one goroutine back for long.
	stint := 1 << luck.IntN(7)
	var waiting []chan struct{}
	for {
		if len(waiting) == 0 {
			select {
			case turn := <-s.arrivals:
				waiting = append(waiting, turn)
			case <-s.stopped:
				return
			}
		}
		waiting = s.gather(waiting)
		next := len(waiting) - 1 // most often the goroutine that had the last turn
		if next > 0 && luck.IntN(stint) == 0 {
			next = luck.IntN(len(waiting))
		}
		close(waiting[next])
		waiting = slices.Delete(waiting, next, next+1)
	}
}

// gather lets the other goroutines run until they block, and adds those that have come to a call.
func (s *Scheduler) gather(waiting []chan struct{}) []chan struct{} {
	for range yields {
		runtime.Gosched()
	}
	for {
		select {
		case turn := <-s.arrivals:
			waiting = append(waiting, turn)
		default:
			return waiting
		}
	}
}
