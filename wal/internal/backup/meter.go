package backup

import (
	"context"
	"sync"
	"time"
)

// meter reports progress and keeps to a rate, for all workers together.
type meter struct {
	rate     int64 // bytes a second; 0 is no limit
	progress func(done, total int64)
	reports  chan report

	done, total int64 // only the backup's own goroutine uses these

	mu        sync.Mutex
	paidUntil time.Time
}

// report tells the backup's own goroutine what a worker has copied.
type report struct {
	bytes int64
	heard chan struct{}
}

// watch runs work in another goroutine, and reports its progress on this one. So a panic or a
// runtime.Goexit in the callback unwinds the caller, once stop has ended the work.
func (m *meter) watch(work, stop func()) {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		work()
	}()
	defer func() {
		stop()
		<-ended
	}()
	for {
		select {
		case r := <-m.reports:
			m.report(r.bytes)
			close(r.heard)
		case <-ended:
			return
		}
	}
}

// tell has watch report n bytes, and waits until it has.
func (m *meter) tell(ctx context.Context, n int64) {
	r := report{n, make(chan struct{})}
	select {
	case m.reports <- r:
	case <-ctx.Done():
	}
	select {
	case <-r.heard:
	case <-ctx.Done():
	}
}

// step returns how many bytes a worker may copy between two payments.
func (m *meter) step() int64 {
	const most = 1 << 20
	if m.rate == 0 {
		return most
	}
	return min(m.rate/16, most)
}

func (m *meter) restart(done, total int64) {
	m.done, m.total = done, total
	m.report(0)
}

// report adds n bytes to the progress, as far as the total, which counts no seals.
func (m *meter) report(n int64) {
	m.done += min(n, m.total-m.done)
	if m.progress != nil {
		m.progress(m.done, m.total)
	}
}

// pay reports n bytes, and waits until the rate allows for them.
func (m *meter) pay(ctx context.Context, n int64) error {
	if m.progress != nil {
		m.tell(ctx, n)
	}
	if m.rate == 0 {
		return ctx.Err()
	}
	select {
	case <-time.After(m.book(n)):
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (m *meter) book(n int64) time.Duration {
	// Time spent copying counts towards the wait, but a stall earns no more of a burst than this.
	const credit = 100 * time.Millisecond
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	switch {
	case m.paidUntil.IsZero():
		m.paidUntil = now
	case now.Sub(m.paidUntil) > credit:
		m.paidUntil = now.Add(-credit)
	}
	m.paidUntil = m.paidUntil.Add(time.Duration(float64(n) / float64(m.rate) * float64(time.Second)))
	return m.paidUntil.Sub(now)
}
