package pmemtest

import (
	"math/rand/v2"
	"runtime"
	"sync"
	"time"
)

const (
	defaultSchedules = 12
	// pausesPerRun is about the most pauses in one run of Work, however long it is.
	pausesPerRun = 100
	maxPause     = 500 * time.Microsecond
)

// schedule holds goroutines back at random, before and after their calls. It cannot run them one
// at a time, since it cannot see which of them wait for a mutex.
type schedule struct {
	odds float64 // of a pause at each step

	mu   sync.Mutex
	luck *rand.Rand
}

// newSchedule returns the nth schedule of a Work that makes about so many calls. Frequent pauses
// mix the goroutines finely, and rare ones let one fall far behind.
func newSchedule(n, calls int, seed uint64) *schedule {
	odds := min(1.0/4, pausesPerRun/float64(2*calls+1)) / float64(int(1)<<(n%3))
	return &schedule{odds: odds, luck: rand.New(rand.NewPCG(seed, 0))}
}

func (s *schedule) pause() {
	s.mu.Lock()
	pauses := s.luck.Float64() < s.odds
	length := time.Duration(s.luck.Int64N(int64(maxPause)))
	s.mu.Unlock()
	switch {
	case !pauses:
	case inBubble():
		runtime.Gosched() // a sleep would never end while another goroutine waits for a mutex
	default:
		time.Sleep(length)
	}
}

// inBubble reports whether the clock is that of package synctest, which has no monotonic reading.
func inBubble() bool {
	now := time.Now()
	return now == now.Round(0) //nolint:staticcheck,revive // Equal ignores that reading
}
