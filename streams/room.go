package streams

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/pmemkit/pmem/wal"
)

// Why a full set can always record a drop, and gets its space back.
//
// A pass of reclaiming copies what is live to the log's end, a segment at a time, and writes one checkpoint. A copy is
// stored as its original was, and on a full disk it gets a file made to fit. So a step needs the room of one segment,
// which the log's reserve has, and frees at least as much as it took. The set holds room beyond that, and a batch is
// admitted only if it leaves the floor of its claim:
//
//	dropping    a checkpoint, so that a pass can always be made
//	replacing   also the checkpoint that a pass leaves behind, and the largest batch of drops
//	growing     also an allowance for those that replace
//
// Drops add nothing that is live, and no checkpoint outgrows its bound. So a pass gives back all that drops and earlier
// passes have taken since the last batch that added something. That leaves the floor of replacing, less a checkpoint,
// in which the drop that was waiting fits. Under MaxSize the same floors are counted in the log's live bytes.

// claim is how far a batch may reach into the room that is held back.
type claim int

const (
	cleaning  claim = iota // it is the cleaner's
	dropping               // it adds nothing
	replacing              // it adds no more than it drops
	growing
)

const (
	// smallestSegment is the least disk space that the log takes at a time.
	smallestSegment = 64 << 10
	// checkpointHeaders is the size of those that any checkpoint has.
	checkpointHeaders = 128
)

var (
	errDiskFull = fmt.Errorf("%w: %w, but for what is kept for reclaiming; truncate a stream or free some space",
		wal.ErrFull, syscall.ENOSPC)
	errWaiting = fmt.Errorf("%w: earlier batches are waiting for room", wal.ErrFull)
)

func (c *call) claimFor(d *draft) claim {
	switch {
	case !d.adds:
		return dropping
	case c.replaces:
		return replacing
	}
	return growing
}

// needs is what the floors depend on.
type needs struct {
	usage
	lastCheckpoint int64 // its size, which the next pass gives back
}

// needs includes the batches in flight, and more. The caller holds s.mu.
func (s *Set) needs(more usage) needs {
	more.add(s.index.usage, +1)
	more.add(s.promised, +1)
	return needs{more, s.cleaner.checkpoint.size}
}

func (s *Set) needsNow(more usage) needs {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.needs(more)
}

// checkpoints returns the room that a claim must leave for checkpoints and for drops, if each checkpoint takes up
// to overhead bytes that do not depend on its size.
func (n needs) checkpoints(c claim, overhead int64) int64 {
	one := n.checkpoint() + n.checkpoint()/16 + overhead
	if c == dropping {
		return one
	}
	// A batch that names every stream and key is smaller than their part of a checkpoint.
	return one + max(0, one-n.lastCheckpoint) + n.names
}

// diskFloor returns what a claim must leave of the disk space that is held.
func (n needs) diskFloor(c claim) int64 {
	floor := n.checkpoints(c, smallestSegment)
	// An allowance in proportion to the set bounds what is copied for each byte that it takes.
	if c >= replacing {
		floor += smallestSegment + n.live/128
	}
	if c == growing {
		floor += 3*smallestSegment + n.live/128
	}
	return floor
}

// sizeFloor returns what a claim must leave of MaxSize, of which a sixteenth is for a step's copies.
func (n needs) sizeFloor(c claim, maxSize int64) int64 {
	return n.checkpoints(c, checkpointHeaders) + maxSize/32*int64(c+1)
}

// checkRoom fails if an encoded batch would not leave the floors of its claim. The caller holds s.order.
func (s *Set) checkRoom(c *call) error {
	if c.forced {
		return nil
	}
	n := s.needsNow(c.growth)
	if err := s.checkMaxSize(c, n); err != nil {
		return err
	}
	if c.claim == growing && !c.heads && s.waiters.count.Load() > 0 {
		return errWaiting
	}
	if s.held.Load() < n.diskFloor(c.claim) {
		return errDiskFull
	}
	return nil
}

func (s *Set) checkMaxSize(c *call, n needs) error {
	maxSize, logBytes := s.options.MaxSize, s.logBytes.Load()
	if maxSize == 0 {
		return nil
	}
	// A set that was given a lower MaxSize keeps the room that its contents need, but to grow.
	if c.claim != growing {
		maxSize = max(maxSize, (n.live-c.growth.live+n.headers+n.checkpoints(growing, checkpointHeaders))/7*8)
	}
	floor := n.sizeFloor(c.claim, maxSize)
	if c.size <= maxSize-floor-logBytes {
		return nil
	}
	least := needs{usage: c.growth}.sizeFloor(growing, maxSize)
	if c.claim != dropping && c.size > maxSize-least {
		return fmt.Errorf("a batch of %d bytes is %w: MaxSize is %d, of which %d would be kept for reclaiming space",
			c.size, wal.ErrTooLarge, maxSize, least)
	}
	return fmt.Errorf("%w: it holds %d bytes, the batch needs %d, and MaxSize is %d, less %d for reclaiming space; "+
		"truncate a stream", wal.ErrFull, logBytes, c.size, maxSize, floor)
}

// headroom is how much more than its floor a set holds, so that it seldom has to ask.
func (n needs) headroom() int64 { return n.checkpoint()/4 + n.live/512 + smallestSegment/4 }

// hold has the log reserve size bytes, or as many as the disk has. The caller holds cleaner.mu.
func (s *Set) hold(size int64) error {
	held, err := s.log.Reserve(size)
	if err != nil {
		return s.noteFailure(err)
	}
	s.held.Store(held)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleaner.asked, s.cleaner.askedAt = size, s.cleaner.changedBytes
	return nil
}

// holdEnough is hold for a set that is about to grow by more.
func (s *Set) holdEnough(more usage) error {
	n := s.needsNow(more)
	return s.hold(n.diskFloor(growing) + n.headroom())
}

// segmentFor returns the most that a segment made for a batch takes.
func segmentFor(size int64) int64 { return max(smallestSegment, size+size/256+smallestSegment/8) }

// draw gives a batch a segment out of the reserve. The caller holds cleaner.mu and s.order.
func (s *Set) draw(size int64) error {
	err := s.log.StartSegment(size)
	if err == nil {
		s.held.Add(-segmentFor(size))
	}
	return s.noteFailure(err)
}

// makeRoom tries a call that was wal.ErrFull again, while reclaiming has anything to offer it.
func (s *Set) makeRoom(c *call) {
	s.cleaner.mu.Lock()
	defer s.cleaner.mu.Unlock()
	if c.claim == growing {
		s.mu.Lock()
		c.replaces = s.index.growth(c.Steps) <= 0
		s.mu.Unlock()
	}
	_, end := s.log.Bounds()
	var failure error
	for more := true; more; {
		s.tryWithReserve(c)
		if !errors.Is(c.err, wal.ErrFull) || errors.Is(c.err, errWaiting) {
			return
		}
		more, failure = s.reclaimFor(c, end)
	}
	// Only something else can have broken the floors: damage, or the loss of the reserve.
	if c.claim == dropping {
		c.forced = true
		s.tryWithReserve(c)
	}
	if failure != nil && errors.Is(c.err, wal.ErrFull) {
		c.err = fmt.Errorf("%w; reclaiming space failed: %w", c.err, failure)
	}
}

// tryWithReserve orders c, if what its claim lets it have of the disk makes that possible. No other batch is ordered
// meanwhile: it could use up the room that is held for c, and c would take that for a full disk.
func (s *Set) tryWithReserve(c *call) {
	s.order.Lock()
	defer s.order.Unlock()
	s.orderCall(c)
	if !errors.Is(c.err, syscall.ENOSPC) {
		return
	}
	// The set may only have outgrown what it holds, or the log may need the headroom.
	n := s.needsNow(c.growth)
	for _, headroom := range []int64{n.headroom(), 0} {
		c.err = s.hold(n.diskFloor(growing) + headroom)
		if c.err != nil {
			return
		}
		s.orderCall(c)
		if !errors.Is(c.err, syscall.ENOSPC) {
			return
		}
	}
	if c.claim == growing || !c.forced && s.held.Load()-segmentFor(c.size) < n.diskFloor(c.claim) {
		return
	}
	c.err = s.draw(c.size)
	if c.err == nil {
		s.orderCall(c)
	}
}

const (
	// leastGain bounds how many bytes are copied for each that comes back to a batch that grows.
	leastGain = 16
	// leastChange is the share of the log that must change before reclaiming that was in vain is tried again.
	leastChange = 256
)

// reclaimFor takes one step for c, unless the log's front has passed end or too little would come of it.
func (s *Set) reclaimFor(c *call, end uint64) (stepped bool, err error) {
	if c.ctx != nil && c.ctx.Err() != nil {
		return false, nil
	}
	if err := s.awaitAll(); err != nil {
		return false, err
	}
	s.mu.Lock()
	changed, needed := s.cleaner.changedBytes, s.index.usage.needed()
	s.mu.Unlock()
	retryAt, logBytes := &s.cleaner.retryAt[c.claim], s.logBytes.Load()
	if changed < *retryAt {
		return false, nil
	}
	diskFull := errors.Is(c.err, syscall.ENOSPC)
	if diskFull && s.isSparse() {
		stepped, err = true, s.shrink()
	} else if s.cleaner.first < end {
		step := s.plan(diskFull)
		promised := c.claim == dropping || c.claim == replacing && c.size <= max(smallestSegment, needed/128)
		if promised || logBytes-needed >= logBytes/leastGain || step.isMostlyDead() {
			stepped, err = true, s.reclaim(step)
		}
	}
	if stepped && err == nil {
		return true, nil
	}
	*retryAt = changed + 1 + logBytes/leastChange
	return false, err
}
