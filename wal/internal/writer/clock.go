package writer

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/pmemkit/pmem/wal/internal/format"
)

const (
	// stampLife is how long appends share one reading of the clock.
	stampLife = 200 * time.Millisecond
	// leastStep is the least change in the wall clock that counts as a step.
	leastStep = 250 * time.Millisecond
)

// clock spares appends reading the time, and remembers how the wall clock has been stepped. It is safe for concurrent
// use.
type clock struct {
	wall   func() time.Time
	memory time.Duration // how long steps are remembered
	fresh  atomic.Bool   // the last reading is recent

	mu      sync.Mutex
	expiry  *time.Timer
	started time.Time
	periods []period // between steps
}

// period is a time in which the wall clock was not stepped. It began so long after the clock started.
type period struct {
	began time.Duration
	wall  time.Time // then
}

func (p period) at(elapsed time.Duration) time.Time { return p.wall.Add(elapsed - p.began) }

func newClock(wall func() time.Time, memory time.Duration) *clock {
	c := &clock{wall: wall, memory: memory, started: time.Now()}
	c.periods = []period{{0, wall().Round(0)}}
	c.expiry = time.AfterFunc(stampLife, func() { c.fresh.Store(false) })
	c.expiry.Stop()
	return c
}

// stamp returns the time, which is fresh for stampLife.
func (c *clock) stamp() format.Stamp {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fresh.Store(true)
	c.expiry.Reset(stampLife)
	now, _ := c.read()
	return format.StampOf(now)
}

func (c *clock) read() (wall time.Time, elapsed time.Duration) {
	wall, elapsed = c.wall().Round(0), time.Since(c.started)
	if wall.Sub(c.periods[len(c.periods)-1].at(elapsed)).Abs() >= leastStep {
		c.periods = append(c.periods, period{elapsed, wall})
	}
	for len(c.periods) > 1 && c.periods[1].began <= elapsed-c.memory {
		c.periods = c.periods[1:]
	}
	return wall, elapsed
}

// horizon returns the earliest time that the wall clock has shown within its memory. A record from before that is
// older than memory, however the clock has been stepped meanwhile.
func (c *clock) horizon() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, elapsed := c.read()
	earliest := c.periods[0].at(elapsed - c.memory)
	for _, p := range c.periods[1:] {
		if p.wall.Before(earliest) {
			earliest = p.wall
		}
	}
	return earliest
}
