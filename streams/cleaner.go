package streams

import (
	"cmp"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pmemkit/pmem/internal/streams/format"
	"github.com/pmemkit/pmem/wal"
)

const (
	// minReclaim is the least that is worth a step of reclaiming in the background.
	minReclaim = 4 << 10
	// idlePeriod is how long a sparse set goes without a batch before it gives its files back.
	idlePeriod = 15 * time.Second
	// reserveRetry is how often a set that lacks some of its reserve asks for it.
	reserveRetry = time.Second
)

// cleaner writes checkpoints and reclaims space, on a goroutine that runs only while there is work.
type cleaner struct {
	mu      sync.Mutex // held for each step of work, which a caller that finds no room does too
	anchor  format.Anchor
	retryAt [growing + 1]int64 // for each claim, the changedBytes below which reclaiming is known to be in vain
	worker  sync.WaitGroup

	rewritten, checkpointed atomic.Int64
	outrun                  atomic.Bool // the log has grown by a segment since reclaiming fell due

	// Set.mu guards the rest. The first two change only under mu too.
	first           uint64 // the log's
	checkpoint      checkpointInfo
	sinceCheckpoint int64 // bytes of other batches
	changedBytes    int64 // what callers have written and dropped since Open
	asked, askedAt  int64 // how much was last reserved, and changedBytes at that time
	running         bool
	failure         error
	pausedUntil     int64 // after a failure, the log's size at which to try again
	pausedAbove     int64 // or the live bytes below which to do so, as the obstacle may have been dropped
	dueAt           int64 // the log's size when reclaiming fell due, or 0 if it is not

	timer  *time.Timer // set while time alone may bring work
	rung   work        // what the timer has brought
	idleAt int64       // changedBytes when the set was last looked at for being sparse, or -1
}

// work is a thing that the cleaner has to do.
type work int

const (
	nothing work = iota
	holding
	checkpointing
	reclaiming
	shrinking
)

func (s *Set) startCleaner() error {
	if err := s.holdEnough(usage{}); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleaner.idleAt = -1
	s.wakeCleaner()
	return nil
}

// stopCleaner follows the last batch of any caller. It ends with a checkpoint, so that the next Open has nothing to
// replay. Without one, or if the set cannot shrink, nothing is lost.
func (s *Set) stopCleaner() {
	c := &s.cleaner
	err := s.awaitAll() // the log's Close reports a failure
	s.mu.Lock()
	if c.timer != nil {
		c.timer.Stop()
	}
	s.mu.Unlock()
	c.worker.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	s.mu.Lock()
	due := c.sinceCheckpoint > 0 && s.hasRoomForCheckpoint()
	s.mu.Unlock()
	switch {
	case err != nil:
	case s.isSparse() && !s.awaitsHealing():
		_ = s.shrink()
	case due:
		_ = s.checkpoint(false)
	}
}

func (s *Set) maxSize() int64 { return cmp.Or(s.options.MaxSize, math.MaxInt64) }

// largestStep returns how much may be copied before its originals go.
func (s *Set) largestStep() int64 { return max(s.maxSize(), s.logBytes.Load()) / 16 }

// hasRoomForCheckpoint reports whether one that reclaiming does not need leaves the room for one that it does.
// The caller holds s.mu.
func (s *Set) hasRoomForCheckpoint() bool {
	n := s.needs(usage{})
	fits := s.logBytes.Load()+n.checkpoint() <= s.maxSize()-n.sizeFloor(dropping, s.maxSize())
	return fits && s.held.Load() >= n.diskFloor(growing)
}

// reclaimingIsDue reports whether so much is dead that a pass is sure to be worth it. The caller holds s.mu.
func (s *Set) reclaimingIsDue() bool {
	c, u, logBytes := &s.cleaner, s.needs(usage{}), s.logBytes.Load()
	if c.failure != nil && logBytes < c.pausedUntil && s.index.usage.live >= c.pausedAbove {
		return false
	}
	// Copying less often copies less, as more has died meanwhile. This keeps the log under twice what it needs.
	needed, limit := u.needed(), s.maxSize()-s.maxSize()/8
	allowed := min(needed-needed/6+s.options.SegmentSize/2, max((limit-needed)/2, limit/8, needed/8))
	return logBytes-needed > max(allowed, minReclaim)
}

// due returns the most urgent work. The caller holds s.mu.
func (s *Set) due() work {
	c, n := &s.cleaner, s.needs(usage{})
	spare := c.asked - n.diskFloor(growing)
	switch {
	case s.writable() != nil || s.failure != nil:
		return nothing
	case c.rung != nothing:
		return c.rung
	case c.askedAt != c.changedBytes && (spare < n.headroom()/2 || spare > 2*n.headroom() || s.held.Load() < c.asked):
		return holding
	case c.sinceCheckpoint > max(s.options.SegmentSize/4, checkpointSpacing*c.checkpoint.size) &&
		s.hasRoomForCheckpoint():
		return checkpointing
	case s.reclaimingIsDue():
		return reclaiming
	}
	return nothing
}

// wakeCleaner starts the goroutine if there is work. The caller holds s.mu.
func (s *Set) wakeCleaner() {
	c, logBytes := &s.cleaner, s.logBytes.Load()
	c.dueAt = cmp.Or(c.dueAt, logBytes)
	if !s.reclaimingIsDue() {
		c.dueAt = 0
	}
	outrun := c.dueAt > 0 && logBytes > c.dueAt+s.options.SegmentSize
	if outrun != c.outrun.Load() {
		c.outrun.Store(outrun)
	}
	if c.running {
		return
	}
	if s.due() == nothing {
		s.setTimer()
		return
	}
	c.running = true
	c.worker.Go(s.clean)
}

// setTimer provides for the work that an idle set may have. The caller holds s.mu.
func (s *Set) setTimer() {
	c := &s.cleaner
	if c.timer != nil || s.writable() != nil || s.failure != nil {
		return
	}
	delay, brings, changed := idlePeriod, shrinking, c.changedBytes
	if s.held.Load() < c.asked {
		delay, brings = reserveRetry, holding
	} else if c.idleAt == changed || s.index.usage.needed() > sparseNeeds {
		return
	}
	c.timer = time.AfterFunc(delay, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		c.timer = nil
		if c.changedBytes == changed {
			c.rung = brings
		}
		s.wakeCleaner()
	})
}

// yield makes a caller wait for the current step of work, if callers fill the log faster than it is reclaimed.
func (c *cleaner) yield() {
	if c.outrun.Load() {
		c.mu.Lock()
		defer c.mu.Unlock()
	}
}

func (s *Set) clean() {
	for s.cleanOnce() {
	}
}

// cleanOnce does one step of work, and reports whether there was any.
func (s *Set) cleanOnce() bool {
	c := &s.cleaner
	c.mu.Lock()
	defer c.mu.Unlock()
	s.mu.Lock()
	w, live, changed := s.due(), s.index.usage.live, c.changedBytes
	c.running, c.rung = w != nothing, nothing
	if w == nothing {
		s.wakeCleaner()
	}
	s.mu.Unlock()
	if w == nothing {
		return false
	}

	err := s.do(w)

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case w == holding:
		c.askedAt = max(c.askedAt, changed)
		if errors.Is(c.failure, wal.ErrFull) && s.held.Load() >= c.asked {
			c.failure = nil
		}
	case w == checkpointing && err != nil:
		c.sinceCheckpoint = 1 // it only shortens Open, and can wait for the next
	case w == shrinking:
		c.idleAt = changed
	case w == reclaiming:
		c.failure, c.pausedUntil, c.pausedAbove = err, s.logBytes.Load()+s.options.SegmentSize, live
	}
	return true
}

func (s *Set) do(w work) error {
	switch {
	case w == holding:
		return s.holdEnough(usage{})
	case w == checkpointing:
		return s.checkpoint(false)
	case w == reclaiming:
		return s.reclaim(s.plan(false))
	case s.isSparse() && !s.awaitsHealing():
		return s.shrink()
	}
	return nil
}
