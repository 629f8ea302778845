package commit

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// quantum is how long a writer in a crowd keeps pmem to itself.
	quantum = 20 * time.Microsecond
	// grabs is how often a contender tries for q.mu before it parks.
	grabs = 2000
)

// contenders are the appends that found q.mu taken.
type contenders struct {
	due   atomic.Bool // the running writer's turn is over
	_     [64]byte    // the running writer reads only that
	count atomic.Int32
	gate  sync.Mutex // lets one at a time try for q.mu
	_     [64]byte
}

// lock takes q.mu.
func (q *Queue) lock() {
	if q.contenders.due.Load() || !q.mu.TryLock() {
		q.contend()
	}
}

// contend takes q.mu. On pmem, waking a goroutine and moving the tail's state to its core costs
// many appends, so a crowd takes turns of a quantum each instead of an append each.
func (q *Queue) contend() {
	c := &q.contenders
	if q.maxUngrouped == 0 {
		q.mu.Lock()
		return
	}
	c.count.Add(1)
	defer c.count.Add(-1)
	c.gate.Lock()
	defer c.gate.Unlock()
	if c.count.Load() > 1 {
		q.letRun()
	}
	c.due.Store(true)
	defer c.due.Store(false)
	for range grabs {
		if q.mu.TryLock() {
			return
		}
	}
	q.mu.Lock()
}

// yield is one step of a wait too short to sleep for. Tests replace it, as their clock stands still while a goroutine spins.
var yield = runtime.Gosched

// letRun waits for a quantum, or until the running writer stops appending.
func (q *Queue) letRun() {
	const poll = quantum / 8
	start, seen := time.Now(), q.env.Catalog.View().End()
	for due := poll; due <= quantum; due += poll {
		for time.Since(start) < due {
			yield()
		}
		end := q.env.Catalog.View().End()
		if end == seen {
			return
		}
		seen = end
	}
}
