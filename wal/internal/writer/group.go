package writer

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/wal/internal/format"
)

const (
	// maxQueued is the size at which a group takes no more batches. It bounds the queue.
	maxQueued = 4 << 20
	// maxGather is the longest that a leader yields for more writers.
	maxGather = 200 * time.Microsecond
	// maxBackoff is the most commits that go by between two attempts to gather.
	maxBackoff = 64
)

// group is the batches that share one write and one sync.
type group struct {
	buf        []byte
	start, end format.Position
	batches    int
	size       int64
	waiters    int // the batches that block, and so will probably come again
	wanted     int // the number of them that makes the group ready

	done chan struct{}
	err  error

	_     [64]byte // the leader polls ready while writers change the rest
	ready atomic.Bool
}

func (g *group) addWaiter() {
	if g.waiters++; g.waiters == g.wanted {
		g.ready.Store(true)
	}
}

// roomFor returns the group's buffer, which starts with the block prefix, with room for a batch of size bytes.
func (g *group) roomFor(size int64) []byte {
	buf, used := g.buf, max(len(g.buf), fileio.BlockPrefix(g.start.Offset))
	if need := used + int(size) + format.Line; need > cap(buf) {
		buf = append(fileio.NewBuffer(max(need, min(2*cap(buf), 2*maxQueued))), buf...)
	}
	return buf[:used]
}

// groups holds the group being committed and the one that forms meanwhile.
type groups struct {
	mu      sync.Mutex
	forming *group
	latest  *group   // the last one made, until it is done
	buffers [][]byte // of finished groups
	counts  Counts
	full    atomic.Bool // the forming group takes no more batches

	// turn is held by the leader that gathers or writes. It guards the rest.
	turn     sync.Mutex
	expected int           // how many writers there seem to be
	took     time.Duration // by the last commit
	skip     int           // commits to go without gathering
	backoff  int
	checked  time.Time // when the log's files last were
}

func (s *groups) isFull() bool { return s.full.Load() }

// join adds a batch to the forming group, and says whether the caller must see to its commit.
// The caller holds q.mu.
func (q *Queue) join(records [][]byte, size int64, mode Mode) (g *group, leads bool) {
	s := &q.groups
	s.mu.Lock()
	defer s.mu.Unlock()
	if g = s.forming; g == nil {
		g, leads = &group{start: q.env.Encoder.Next, done: make(chan struct{})}, true
		if n := len(s.buffers); n > 0 {
			g.buf, s.buffers = s.buffers[n-1], s.buffers[:n-1]
		}
		s.forming, s.latest = g, g
	}
	g.buf = q.env.Encoder.AppendForDevice(g.roomFor(size), g.start.Index, records, size)
	g.end = q.env.Encoder.Next
	g.batches++
	g.size += size
	if mode != Async {
		g.addWaiter()
	}
	q.given.Store(g.end.Index)
	if len(g.buf) >= maxQueued {
		s.full.Store(true)
		g.ready.Store(true)
	}
	return g, leads
}

// AwaitQueued waits, if index is in the latest group, until that is done or ctx ends. Leaders then
// gather the caller as they do one that waits in Append.
func (q *Queue) AwaitQueued(ctx context.Context, index uint64) {
	s := &q.groups
	s.mu.Lock()
	g := s.latest
	queued := g != nil && g.start.Index <= index && index < g.end.Index
	if queued && g.waiters < g.batches {
		g.addWaiter()
	}
	s.mu.Unlock()
	if queued {
		select {
		case <-g.done:
		case <-ctx.Done():
		}
	}
}

func (q *Queue) await(ctx context.Context, g *group, leads bool, mode Mode, last uint64) (uint64, error) {
	switch {
	case leads && mode != Async && ctx.Done() == nil:
		q.lead(g)
	case leads:
		go q.lead(g)
	}
	switch mode {
	case Async:
		return last, nil
	case Watch:
		select {
		case <-g.done:
		case <-ctx.Done():
			return last, ctx.Err()
		}
	default:
		<-g.done
	}
	if g.err != nil {
		return 0, g.err
	}
	return last, nil
}

// lead commits g, once the group before it is durable.
func (q *Queue) lead(g *group) {
	s := &q.groups
	s.turn.Lock()
	s.gather(g, q.limits.Delay)
	s.mu.Lock()
	s.forming = nil
	wasFull := s.full.Swap(false)
	s.mu.Unlock()
	if wasFull {
		q.Wake()
	}

	start := time.Now()
	if g.err = q.Err(); g.err == nil {
		if err := q.commit(g, start); err != nil {
			g.err = q.Fail(err)
		}
	}
	s.took = time.Since(start)
	s.finish(g)
	s.turn.Unlock()
	close(g.done)
}

// commit counts g before publishing it, so that whoever finds a record durable finds it counted.
func (q *Queue) commit(g *group, start time.Time) error {
	if err := q.env.Sink.Commit(g.buf, g.start.Offset, g.end); err != nil {
		return err
	}
	now := time.Now()
	if err := q.checkAfterGroup(now); err != nil {
		return err
	}
	q.groups.count(g, now.Sub(start))
	q.env.Cache.AddCommit(g.buf, g.start.Offset, g.end.Offset)
	return q.env.Publish(g.end)
}

func (s *groups) count(g *group, took time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counts.add(g.batches, int(g.end.Index-g.start.Index), g.size)
	s.counts.Latency.observe(took)
}

func (s *groups) finish(g *group) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expected = g.waiters
	if s.forming != nil {
		s.expected += s.forming.waiters
	}
	if s.latest == g {
		s.latest = nil
	}
	if cap(g.buf) <= 2*maxQueued {
		s.buffers = append(s.buffers, g.buf[:0])
	}
	g.buf = nil
}

// gather waits for the writers that the last commit released. Without it they fall into two
// groups that take turns, each half the size. A lone writer is all that is expected, and never
// waits; writers that do not come back make the leader stop trying for a while.
func (s *groups) gather(g *group, delay time.Duration) {
	present := s.want(g, s.expected)
	if present >= s.expected || present == 0 {
		return
	}
	if s.skip > 0 {
		s.skip--
		return
	}
	if delay == 0 {
		delay = min(s.took/2, maxGather)
	}
	for start := time.Now(); !g.ready.Load(); {
		switch waited := time.Since(start); {
		case waited >= delay:
			if 2*(s.want(g, 0)-present) < s.expected-present {
				s.backoff = min(2*s.backoff+1, maxBackoff)
				s.skip = s.backoff
			}
			return
		case waited < maxGather:
			yield()
		default:
			time.Sleep(min(delay-waited, time.Millisecond))
		}
	}
	s.backoff /= 2
}

// want sets how many waiters make g ready, and returns how many it has.
func (s *groups) want(g *group, waiters int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	g.wanted = waiters
	return g.waiters
}

// hurry returns the last group that is not done, if there is one, and ends its gathering.
func (s *groups) hurry() *group {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.latest != nil {
		s.latest.ready.Store(true)
	}
	return s.latest
}
