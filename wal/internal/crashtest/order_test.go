package crashtest

import (
	"cmp"
	"runtime"
	"runtime/debug"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pmemkit/pmem/internal/testkit/crashsim"
)

// isCrowded reports whether a seed's history has concurrent writers. Those spin on the clock, so it
// runs in real time and on every core, and does not replay. The divisor shares no factor with the
// number of scripts, so that each script runs that way too.
func isCrowded(seed uint64) bool { return seed%5 == 0 }

// processors is held alone by a history that runs in order, and shared by all other work.
var processors sync.RWMutex

// inOrder runs a script under a Scheduler, with a clock that moves only when all goroutines wait.
func (r *run) inOrder(t *testing.T, seed uint64, script func()) (v *violation) {
	processors.Lock()
	defer processors.Unlock()
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	leak := r.attempt(func() {
		synctest.Test(t, func(*testing.T) {
			r.scheduler = crashsim.NewScheduler(seed)
			defer r.scheduler.Stop()
			v = r.attempt(script)
			synctest.Wait()
		})
	})
	return cmp.Or(v, leak)
}

// freely runs a step beside any others that need no order.
func (r *run) freely(step func()) *violation {
	processors.RLock()
	defer processors.RUnlock()
	return r.attempt(step)
}

// await waits for the background to get something done. It yields before it sleeps, since in a
// history that runs in order a sleep lasts until the background has nothing left to do.
func (r *run) await(what string, done func() bool) {
	const yields = 100
	deadline := time.Now().Add(time.Minute)
	for round := 0; !done(); round++ {
		r.require(time.Now().Before(deadline), "waited in vain for %s", what)
		if round < yields {
			r.scheduler.Yield()
		} else {
			time.Sleep(time.Millisecond)
		}
	}
}
