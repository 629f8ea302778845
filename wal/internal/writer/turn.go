package writer

import (
	"runtime"
	"sync/atomic"
	"time"
)

const (
	// While others wait, a writer gives way once it has made this many commits or written this much.
	turnCommits, turnBytes = 128, 256 << 10
	// quantum is how long the next writer of a crowd watches before it ends the turn.
	quantum = 20 * time.Microsecond
	// grabs is how often a contender tries for q.mu before it parks.
	grabs = 2000
)

// The steps of a wait too short to sleep for. Tests replace them, as their clock stands still while a goroutine spins.
var (
	yield = runtime.Gosched
	spin  = func() {}
)

// contenders are the appends that wait for a turn. On pmem, waking a goroutine and moving the
// tail's state to its core costs many appends, so a crowd does not change writers at each one.
type contenders struct {
	due     atomic.Int32 // how many want q.mu at once
	turnEnd turnEnd      // q.mu guards it
	_       [64]byte     // the running writer reads only those during its turn
	count   atomic.Int32
	gate    chan struct{} // lets one at a time try for q.mu; unlike a mutex, in the order in which they came
	_       [64]byte
}

// turnEnd is the Counts at which a turn is over.
type turnEnd struct{ commits, bytes uint64 }

// lock takes q.mu for a new append. The running writer ends its own turn, as the next may get no processor until it does.
func (q *Queue) lock() {
	c := &q.contenders
	if c.due.Load() == 0 && q.mu.TryLock() {
		if q.counts.Commits < c.turnEnd.commits && q.counts.Bytes < c.turnEnd.bytes || c.count.Load() == 0 {
			return
		}
		q.mu.Unlock()
	}
	q.contend()
}

// contend takes q.mu after the contenders that came before, and starts a turn.
func (q *Queue) contend() {
	c := &q.contenders
	if q.maxUngrouped == 0 {
		q.mu.Lock()
		return
	}
	c.count.Add(1)
	c.gate <- struct{}{}
	if c.count.Load() == 1 || !q.watch() {
		q.seize()
	}
	c.turnEnd = turnEnd{q.counts.Commits + turnCommits, q.counts.Bytes + turnBytes}
	c.count.Add(-1)
	<-c.gate
}

// watch takes q.mu if the running writer pauses within a quantum. It looks seldom, as each look slows
// that writer. It does not yield, or the whole crowd would wait behind the program's other goroutines.
func (q *Queue) watch() bool {
	start := time.Now()
	for next := time.Duration(0); next <= quantum; next += quantum / 8 {
		for time.Since(start) < next {
			spin()
		}
		if q.contenders.due.Load() == 0 && q.mu.TryLock() {
			return true
		}
	}
	return false
}

// seize takes q.mu ahead of the contenders. The line is served by it: if each of its
// appends waited for a round of turns, the last would wait for as many rounds as there are writers.
func (q *Queue) seize() {
	if q.maxUngrouped > 0 {
		q.contenders.due.Add(1)
		defer q.contenders.due.Add(-1)
		for range grabs {
			if q.mu.TryLock() {
				return
			}
		}
	}
	q.mu.Lock()
}
