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
	"github.com/pmemkit/pmem/wal/internal/pack"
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
	staged     *staged         // its records until they are packed, if they are
	before     <-chan struct{} // closed once the group before it is done
	filled     chan struct{}   // closed if it has taken all that it can
	start, end format.Position
	batches    int
	size       int64
	waiters    int // the batches that block, and so will probably come again
	wanted     int // the number of them that makes the group ready

	done chan struct{} // made for the first that waits for the leader
	err  error

	_     [64]byte // the leader polls ready while writers change the rest
	ready atomic.Bool
}

// whenDone returns a channel that is closed once g is done. The caller holds the committer's lock.
func (g *commitGroup) whenDone() <-chan struct{} {
	if g.done == nil {
		g.done = make(chan struct{})
	}
	return g.done
}

func (g *commitGroup) addWaiter() {
	g.waiters++
	if g.waiters == g.wanted {
		g.ready.Store(true)
	}
}

// roomFor returns the group's buffer, which starts with the block prefix, with room for a batch of size bytes.
func (g *commitGroup) roomFor(start, size int64) []byte {
	buf, used := g.buf, max(len(g.buf), fileio.BlockPrefix(start))
	if need := used + int(size) + format.Line; need > cap(buf) {
		buf = append(fileio.NewBuffer(max(need, min(2*cap(buf), 2*maxQueued))), buf...)
	}
	return buf[:used]
}

// groupCommitter commits one group while the next forms.
type groupCommitter struct {
	*pipeline
	order *format.Encoder
	packs bool
	delay time.Duration // the longest that a leader gathers; 0 adapts
	given atomic.Uint64 // the index after the last one queued, since the last cut

	mu      sync.Mutex
	forming *commitGroup
	durable format.Position // where the last commit or slow step ended, if records are packed
	latest  *commitGroup    // the last one made, until it is done
	unseen  *commitGroup    // a finished one that only its leader knew, for a lone writer to use again
	buffers [][]byte        // of finished groups
	counts  Counts
	// full is set while the forming group takes no more batches, and closed once its leader has taken it.
	full atomic.Pointer[chan struct{}]

	// leading is held by the leader that gathers or writes. It guards the rest.
	leading  sync.Mutex
	expected int           // how many writers there seem to be
	took     time.Duration // by the last commit
	skip     int           // commits to go without gathering
	backoff  int
	opened   time.Time
	checked  time.Duration // how long after that the log's files last were
}

// join adds a batch to the forming group, and says whether the caller must see to its commit.
// The caller holds the queue's lock.
func (c *groupCommitter) join(records [][]byte, size int64, mode Mode) (g *commitGroup, leads bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	g = c.forming
	if g == nil {
		g, leads = c.form(), true
	}
	if mode == Watch || mode == Lead && !leads {
		g.whenDone()
	}
	if next := &c.order.Next; c.packs {
		g.staged.add(records, size, c.order.Stamp)
		next.Offset, next.Index, next.Logical = next.Offset+packedRoom(size), next.Index+uint64(len(records)), next.Logical+uint64(size)
	} else {
		g.buf = c.encoder.AppendForDevice(g.roomFor(g.start.Offset, size), g.start.Index, records, size)
	}
	g.end = c.order.Next
	g.batches++
	g.size += size
	if mode != Async {
		g.addWaiter()
	}
	c.given.Store(g.end.Index)
	if g.size >= maxQueued {
		if g.filled != nil {
			close(g.filled)
		}
		taken := make(chan struct{})
		c.full.Store(&taken)
		g.ready.Store(true)
	}
	return g, leads
}

// form begins the next group. The caller holds c.mu.
func (c *groupCommitter) form() *commitGroup {
	g := c.unseen
	if g == nil {
		g = new(commitGroup)
	}
	*g = commitGroup{start: c.order.Next}
	if n := len(c.buffers); n > 0 {
		g.buf, c.buffers = c.buffers[n-1], c.buffers[:n-1]
	}
	if c.packs {
		g.staged = stagingAreas.Get().(*staged)
	}
	if c.packs && c.latest != nil {
		g.before, g.filled = c.latest.whenDone(), make(chan struct{})
	}
	c.forming, c.latest, c.unseen = g, g, nil
	return g
}

// has reports whether index has been queued. Durable ones may not be counted.
func (c *groupCommitter) has(index uint64) bool { return index < c.given.Load() }

// awaitQueued waits, if index is in the latest group, until that is done or ctx ends. Leaders then
// gather the caller as they do one that waits in Append.
func (c *groupCommitter) awaitQueued(ctx context.Context, index uint64) {
	c.mu.Lock()
	g := c.latest
	if g == nil || index < g.start.Index || index >= g.end.Index {
		c.mu.Unlock()
		return
	}
	if g.waiters < g.batches {
		g.addWaiter()
	}
	done := g.whenDone()
	c.mu.Unlock()
	select {
	case <-done:
	case <-ctx.Done():
	}
}

func (c *groupCommitter) await(
	ctx context.Context, g *commitGroup, leads bool, mode Mode, last uint64,
) (uint64, error) {
	if leads && (mode == Lead || mode == Watch && ctx.Done() == nil) {
		if err := c.lead(g); err != nil {
			return 0, err
		}
		return last, nil
	}
	if leads {
		go c.lead(g) //nolint:errcheck // it is in g.err, and has failed the log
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
func (c *groupCommitter) lead(g *commitGroup) error {
	if g.filled != nil {
		select {
		case <-g.before:
		case <-g.filled:
			c.encode(g) // while the group before is written
		}
	}
	c.leading.Lock()
	c.gather(g)
	c.mu.Lock()
	c.forming = nil
	if taken := c.full.Swap(nil); taken != nil {
		close(*taken)
	}
	c.mu.Unlock()

	err := c.Err()
	if err == nil {
		err = c.fail(c.commit(g))
	}
	g.err = err
	done := c.finish(g)
	c.leading.Unlock()
	if done != nil {
		close(done)
	}
	return err
}

// commit counts g before publishing it, so that whoever finds a record durable finds it counted.
func (c *groupCommitter) commit(g *commitGroup) error {
	invariant.Check(c.catalog.View().End().Index == g.start.Index, "a group follows the one before")
	offset, end := g.start.Offset, g.end
	if c.packs {
		defer g.staged.release()
		c.encode(g)
		offset = c.encoder.Next.Offset
		g.buf = g.staged.place(c.encoder, g.roomFor(offset, g.staged.size()), c.padding())
		invariant.Check(c.encoder.Next.Offset-offset <= end.Offset-g.start.Offset+format.Line,
			"packs stay in their room")
		end = c.encoder.Next
	}
	start := time.Since(c.opened) // which reads one clock, and time.Now two
	if err := c.medium.Commit(g.buf, offset, end); err != nil {
		return err
	}
	now := time.Since(c.opened)
	c.took = now - start
	if err := c.checkFiles(now); err != nil {
		return err
	}
	c.count(g, c.took)
	if !c.packs {
		c.cache.AddCommit(g.buf, offset, end.Offset)
		return c.space.publish(end)
	}
	c.cache.AddPacked(c.encoder.Epoch, g.start.Index, g.staged.table, g.staged.data)
	defer c.setDurable(end)
	return c.space.publish(end)
}

// encode needs only what a slow step alone can change.
func (c *groupCommitter) encode(g *commitGroup) {
	log := c.catalog.View().State.Log
	g.staged.encode(c.codec, pack.Place{Log: log, Salt: c.encoder.Salt, Index: g.start.Index, Epoch: c.encoder.Epoch})
}

// padding has a commit to pmem end on a line, as non-temporal stores write whole ones fastest.
func (c *groupCommitter) padding() format.Flags {
	if c.medium.MaxInline() > 0 {
		return format.Padded
	}
	return 0
}

func (c *groupCommitter) setDurable(at format.Position) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.durable = at
}

func (c *groupCommitter) lastDurable() format.Position {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.durable
}

func (c *groupCommitter) count(g *commitGroup, took time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counts.add(g.batches, int(g.end.Index-g.start.Index), g.size)
	c.counts.Latency.observe(took)
}

// finish returns g's channel, if anyone waits for it. Otherwise g is free for the next group.
func (c *groupCommitter) finish(g *commitGroup) (done chan struct{}) {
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
	g.buf, g.staged = nil, nil
	if g.done == nil {
		c.unseen = g
	}
	return g.done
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
	return c.latest.whenDone()
}

var alreadyDone = func() chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}()
