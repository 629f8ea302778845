package writer

import (
	"sync"
	"sync/atomic"
	"time"
)

// alarm runs ring once for any number of calls of set. It holds no goroutine meanwhile.
type alarm struct {
	ring    func()
	pending atomic.Bool

	mu      sync.Mutex
	timer   *time.Timer
	stopped bool
}

// set has ring run after wait, unless it is already due to.
func (a *alarm) set(wait time.Duration) {
	if !a.pending.Load() && a.pending.CompareAndSwap(false, true) {
		a.reset(wait)
	}
}

// reset has ring run after wait, and not before.
func (a *alarm) reset(wait time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.pending.Store(true)
	switch {
	case a.stopped:
	case a.timer != nil:
		a.timer.Reset(wait)
	default:
		a.timer = time.AfterFunc(wait, func() {
			a.pending.Store(false)
			a.ring()
		})
	}
}

// stop is final.
func (a *alarm) stop() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stopped = true
	if a.timer != nil {
		a.timer.Stop()
	}
}
