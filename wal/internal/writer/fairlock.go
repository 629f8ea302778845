package writer

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// While others wait, a writer's time slice ends once it has made this many commits or written this much.
	sliceCommits, sliceBytes = 128, 256 << 10
	// quantum is how long the next writer watches before it ends the slice.
	quantum = 20 * time.Microsecond
	// spinTries is how often Lock tries for the mutex before it parks.
	spinTries = 2000
)

// The steps of a wait too short to sleep for. Tests replace them, as their clock stands still while a goroutine spins.
var (
	yield = runtime.Gosched
	spin  = func() {}
)

// fairLock is a mutex that appends get in time slices, in the order in which they came. On pmem, waking a goroutine
// and moving the tail's state to its core costs many appends, so the lock does not change hands at each one.
type fairLock struct {
	mutex    sync.Mutex
	spins    bool         // it is held for whole commits; otherwise it is a plain mutex
	urgent   atomic.Int32 // how many want it at once
	sliceEnd sliceEnd     // mutex guards it
	_        [64]byte     // the running writer reads only those during its slice
	waiting  atomic.Int32
	gate     chan struct{} // lets one waiting append at a time try for the mutex
	_        [64]byte
}

// sliceEnd is the Counts at which a slice is over.
type sliceEnd struct{ commits, bytes uint64 }

// lockForAppend takes the lock, which guards done. The running writer ends its own slice, as the next may get no
// processor until it does.
func (l *fairLock) lockForAppend(done *Counts) {
	if l.urgent.Load() == 0 && l.mutex.TryLock() {
		if done.Commits < l.sliceEnd.commits && done.Bytes < l.sliceEnd.bytes || l.waiting.Load() == 0 {
			return
		}
		l.mutex.Unlock()
	}
	l.awaitSlice(done)
}

// awaitSlice takes the lock after the appends that came before.
func (l *fairLock) awaitSlice(done *Counts) {
	if !l.spins {
		l.mutex.Lock()
		return
	}
	l.waiting.Add(1)
	l.gate <- struct{}{}
	if l.waiting.Load() == 1 || !l.watch() {
		l.Lock()
	}
	l.sliceEnd = sliceEnd{done.Commits + sliceCommits, done.Bytes + sliceBytes}
	l.waiting.Add(-1)
	<-l.gate
}

// watch takes the lock if the running writer pauses within a quantum. It looks seldom, as each look slows that
// writer. It does not yield, or all appends would wait behind the program's other goroutines.
func (l *fairLock) watch() bool {
	start := time.Now()
	for next := time.Duration(0); next <= quantum; next += quantum / 8 {
		for time.Since(start) < next {
			spin()
		}
		if l.urgent.Load() == 0 && l.mutex.TryLock() {
			return true
		}
	}
	return false
}

// Lock goes ahead of the appends that wait for a slice. The wait list is served by it: if each of its appends waited
// for a round of slices, the last would wait for as many rounds as there are writers.
func (l *fairLock) Lock() {
	if l.spins {
		if l.mutex.TryLock() {
			return
		}
		l.urgent.Add(1)
		defer l.urgent.Add(-1)
		for range spinTries {
			if l.mutex.TryLock() {
				return
			}
		}
	}
	l.mutex.Lock()
}

// Unlock releases the lock, however it was taken.
func (l *fairLock) Unlock() { l.mutex.Unlock() }
