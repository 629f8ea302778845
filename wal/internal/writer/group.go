package writer

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pmemkit/pmem/internal/invariant"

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

// commitGroup is the batches that share one write and one sync.
type commitGroup struct {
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

func (g *commitGroup) addWaiter() {
	g.waiters++
	if g.waiters == g.wanted {
		g.ready.Store(true)
	}
}

// roomFor returns the group's buffer, which starts with the block prefix, with room for a batch of size bytes.
func (g *commitGroup) roomFor(size int64) []byte {
	buf, used := g.buf, max(len(g.buf), fileio.BlockPrefix(g.start.Offset))
	if need := used + int(size) + format.Line; need > cap(buf) {
		buf = append(fileio.NewBuffer(max(need, min(2*cap(buf), 2*maxQueued))), buf...)
	}
	return buf[:used]
}

// groupCommitter commits one group while the next forms.
type groupCommitter struct {
	*pipeline
	delay time.Duration // the longest that a leader gathers; 0 adapts
	given atomic.Uint64 // the index after the last one queued, since the last cut

	mu      sync.Mutex
	forming *commitGroup
	latest  *commitGroup // the last one made, until it is done
	buffers [][]byte     // of finished groups
	counts  Counts
	// full is set while the forming group takes no more batches, and closed once its leader has taken it.
	full atomic.Pointer[chan struct{}]

	// leading is held by the leader that gathers or writes. It guards the rest.
	leading  sync.Mutex
	expected int           // how many writers there seem to be
	took     time.Duration // by the last commit
	skip     int           // commits to go without gathering
	backoff  int
	checked  time.Time // when the log's files last were
}

// join adds a batch to the forming group, and says whether the caller must see to its commit.
// The caller holds the queue's lock.
func (c *groupCommitter) join(records [][]byte, size int64, mode Mode) (g *commitGroup, leads bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	g = c.forming
	if g == nil {
		g, leads = &commitGroup{start: c.encoder.Next, done: make(chan struct{})}, true
		if n := len(c.buffers); n > 0 {
			g.buf, c.buffers = c.buffers[n-1], c.buffers[:n-1]
		}
		c.forming, c.latest = g, g
	}
	g.buf = c.encoder.AppendForDevice(g.roomFor(size), g.start.Index, records, size)
	g.end = c.encoder.Next
	g.batches++
	g.size += size
	if mode != Async {
		g.addWaiter()
	}
	c.given.Store(g.end.Index)
	if len(g.buf) >= maxQueued {
		taken := make(chan struct{})
		c.full.Store(&taken)
		g.ready.Store(true)
	}
	return g, leads
}

// has reports whether index has been queued. Durable ones may not be counted.
func (c *groupCommitter) has(index uint64) bool { return index < c.given.Load() }

// awaitQueued waits, if index is in the latest group, until that is done or ctx ends. Leaders then
// gather the caller as they do one that waits in Append.
func (c *groupCommitter) awaitQueued(ctx context.Context, index uint64) {
	c.mu.Lock()
	g := c.latest
	queued := g != nil && g.start.Index <= index && index < g.end.Index
	if queued && g.waiters < g.batches {
		g.addWaiter()
	}
	c.mu.Unlock()
	if queued {
		select {
		case <-g.done:
		case <-ctx.Done():
		}
	}
}

func (c *groupCommitter) await(
	ctx context.Context, g *commitGroup, leads bool, mode Mode, last uint64,
) (uint64, error) {
	switch {
	case leads && mode != Async && ctx.Done() == nil:
		c.lead(g)
	case leads:
		go c.lead(g)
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
func (c *groupCommitter) lead(g *commitGroup) {
	c.leading.Lock()
	c.gather(g)
	c.mu.Lock()
	c.forming = nil
	if taken := c.full.Swap(nil); taken != nil {
		close(*taken)
	}
	c.mu.Unlock()

	start := time.Now()
	g.err = c.Err()
	if g.err == nil {
		g.err = c.fail(c.commit(g, start))
	}
	c.took = time.Since(start)
	c.finish(g)
	c.leading.Unlock()
	close(g.done)
}

// commit counts g before publishing it, so that whoever finds a record durable finds it counted.
func (c *groupCommitter) commit(g *commitGroup, start time.Time) error {
	invariant.Check(c.catalog.View().End().Index == g.start.Index, "a group follows the one before")
	if err := c.medium.Commit(g.buf, g.start.Offset, g.end); err != nil {
		return err
	}
	now := time.Now()
	if err := c.checkFiles(now); err != nil {
		return err
	}
	c.count(g, now.Sub(start))
	c.cache.AddCommit(g.buf, g.start.Offset, g.end.Offset)
	return c.space.publish(g.end)
}

func (c *groupCommitter) count(g *commitGroup, took time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counts.add(g.batches, int(g.end.Index-g.start.Index), g.size)
	c.counts.Latency.observe(took)
}

func (c *groupCommitter) finish(g *commitGroup) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.expected = g.waiters
	if c.forming != nil {
		c.expected += c.forming.waiters
	}
	if c.latest == g {
		c.latest = nil
	}
	if cap(g.buf) <= 2*maxQueued {
		c.buffers = append(c.buffers, g.buf[:0])
	}
	g.buf = nil
}

// gather waits for the writers that the last commit released. Without it they fall into two
// groups that take turns, each half the size. A lone writer is all that is expected, and never
// waits; writers that do not come back make the leader stop trying for a while.
func (c *groupCommitter) gather(g *commitGroup) {
	present := c.want(g, c.expected)
	if present >= c.expected || present == 0 {
		return
	}
	if c.skip > 0 {
		c.skip--
		return
	}
	delay := cmp.Or(c.delay, min(c.took/2, maxGather))
	for start := time.Now(); !g.ready.Load(); {
		switch waited := time.Since(start); {
		case waited >= delay:
			if 2*(c.want(g, 0)-present) < c.expected-present {
				c.backoff = min(2*c.backoff+1, maxBackoff)
				c.skip = c.backoff
			}
			return
		case waited < maxGather:
			yield()
		default:
			time.Sleep(min(delay-waited, time.Millisecond))
		}
	}
	c.backoff /= 2
}

// want sets how many waiters make g ready, and returns how many it has.
func (c *groupCommitter) want(g *commitGroup, waiters int) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	g.wanted = waiters
	return g.waiters
}

// hurry ends the gathering of the last group, and returns a channel that is closed once all groups are done.
func (c *groupCommitter) hurry() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.latest == nil {
		return alreadyDone
	}
	c.latest.ready.Store(true)
	return c.latest.done
}

var alreadyDone = func() chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}()
