package streams

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/pmemkit/pmem/internal/streams/format"
	"github.com/pmemkit/pmem/wal"
)

// cleaner writes checkpoints and reclaims space, on a goroutine that runs only while there is work.
type cleaner struct {
	mu      sync.Mutex // held for each step of work, which a caller that finds no room does too
	anchor  format.Anchor
	first   uint64 // the log's
	moves   []move // steps of reclaiming whose headers are still in the log
	reserve reserve
	worker  sync.WaitGroup

	rewritten, checkpointed atomic.Int64
	outrun                  atomic.Bool // the log has grown by a segment since reclaiming fell due

	// Set.mu guards the rest.
	checkpoint      checkpointInfo
	sinceCheckpoint int64 // bytes of other batches
	moveBytes       int64 // of the headers in moves
	running         bool
	failure         error
	pausedUntil     int64  // after a failure, the log's size at which to try again
	pausedAbove     int64  // or the live bytes below which to do so, as the obstacle may have been dropped
	dueAt           int64  // the log's size when reclaiming fell due, or 0 if it is not
	reservedAt      int64  // the live bytes when the reserve was last adjusted
	compactedAt     uint64 // the log's end after a whole pass that made no room
}

func (s *Set) startCleaner() (err error) {
	r := &s.cleaner.reserve
	if err = r.open(filepath.Join(s.dir, reserveName), s.options.Mode); err == nil {
		err = s.adjustReserve()
	}
	if err != nil {
		return errors.Join(err, r.close())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wakeCleaner()
	return nil
}

// stopCleaner follows the last batch of any caller. It ends with a checkpoint, so that the next Open has nothing to replay.
func (s *Set) stopCleaner() {
	c := &s.cleaner
	if s.options.ReadOnly {
		return
	}
	s.order.Lock()
	last := s.next - 1
	s.order.Unlock()
	err := s.await(last) // the log's Close reports a failure
	c.worker.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	s.mu.Lock()
	due := c.sinceCheckpoint > 0
	s.mu.Unlock()
	// A full disk keeps its room for reclaiming.
	if err == nil && due && c.reserve.limit.Load() == math.MaxInt64 {
		_ = s.checkpoint() // without one, Open only takes longer
	}
	_ = c.reserve.close() // it holds no data
}

// work is what the cleaner has to do.
type work struct{ checkpoint, reclaim, reserve bool }

// due returns the work that the log's size calls for. The caller holds s.mu.
func (s *Set) due() (w work) {
	c, logBytes, segment := &s.cleaner, s.logBytes.Load(), s.options.SegmentSize
	if s.closed.Load() || s.failure != nil || c.failure != nil && logBytes < c.pausedUntil && s.index.liveBytes >= c.pausedAbove {
		return w
	}
	// Copying less often copies less, as more has died meanwhile. This keeps the log under twice what it needs.
	needed, limit := s.neededBytes(), s.limit()
	allowed := min(needed-needed/8+segment/2, max((limit-needed)/2, limit/8))
	w.reclaim = logBytes-needed > max(allowed, minReclaim)
	w.checkpoint = c.sinceCheckpoint > max(segment/4, checkpointSpacing*c.checkpoint.size)
	w.reserve = max(s.index.liveBytes-c.reservedAt, c.reservedAt-s.index.liveBytes) > c.reservedAt/4+reserveMargin/8
	return w
}

// neededBytes returns how large the log would be with nothing dead in it. The caller holds s.mu.
func (s *Set) neededBytes() int64 {
	return s.index.liveBytes + s.cleaner.checkpoint.size + s.cleaner.moveBytes
}

// wakeCleaner starts the goroutine if there is work. The caller holds s.mu.
func (s *Set) wakeCleaner() {
	c, w, logBytes := &s.cleaner, s.due(), s.logBytes.Load()
	if c.dueAt = cmp.Or(c.dueAt, logBytes); !w.reclaim {
		c.dueAt = 0
	}
	if outrun := w.reclaim && logBytes > c.dueAt+s.options.SegmentSize; outrun != c.outrun.Load() {
		c.outrun.Store(outrun)
	}
	if !c.running && !s.options.ReadOnly && w != (work{}) {
		c.running = true
		c.worker.Go(s.clean)
	}
}

// yield makes a caller wait for the current step of work, if callers fill the log faster than it is reclaimed.
func (c *cleaner) yield() {
	if c.outrun.Load() {
		c.mu.Lock()
		defer c.mu.Unlock()
	}
}

func (s *Set) clean() {
	for c := &s.cleaner; ; {
		s.mu.Lock()
		w, live := s.due(), s.index.liveBytes
		c.running = w != work{}
		s.mu.Unlock()
		if w == (work{}) {
			return
		}
		c.mu.Lock()
		var err error
		switch {
		case w.reserve:
			err = s.adjustReserve()
		case w.checkpoint:
			err = s.checkpoint()
		default:
			err = s.reclaim()
		}
		c.mu.Unlock()
		s.mu.Lock()
		if err != nil || !w.reserve {
			c.failure, c.pausedUntil, c.pausedAbove = err, s.logBytes.Load()+s.options.SegmentSize, live
		}
		s.mu.Unlock()
	}
}

// limit returns the size up to which callers may fill the log.
func (s *Set) limit() int64 { return min(s.sizeLimit(), s.cleaner.reserve.limit.Load()) }

func (s *Set) sizeLimit() int64 { return cmp.Or(s.options.MaxSize-s.options.MaxSize/8, math.MaxInt64) }

func (s *Set) checkRoom(size int64) error {
	logBytes, limit := s.logBytes.Load(), s.sizeLimit()
	switch {
	case size > limit:
		return fmt.Errorf("a batch of %d bytes is %w: MaxSize is %d, and an eighth of it is kept for reclaiming space", size, wal.ErrTooLarge, s.options.MaxSize)
	case size > limit-logBytes:
		return fmt.Errorf("%w: it holds %d bytes, the batch needs %d, and MaxSize is %d, less an eighth for reclaiming space; truncate a stream",
			wal.ErrFull, logBytes, size, s.options.MaxSize)
	case size > s.cleaner.reserve.limit.Load()-logBytes:
		return errDiskFull
	}
	return nil
}

// leastGain bounds how many bytes are copied for each that comes back. A pass that gains less can lose as much to the ends of segments.
const leastGain = 16

func (s *Set) frontIsMostlyDead() bool {
	live, size := s.front()
	return live < min(size, s.logBytes.Load())/2
}

// makeRoom reclaims space until try, which has been wal.ErrFull for p, is not, or the whole log has been passed over.
func (s *Set) makeRoom(p *pending, try func() error) error {
	c := &s.cleaner
	c.mu.Lock()
	defer c.mu.Unlock()
	_, end := s.log.Bounds()
	for {
		if s.closed.Load() {
			return wal.ErrClosed
		}
		if err := s.adjustReserve(); err != nil {
			return err
		}
		err := try()
		if errors.Is(err, wal.ErrFull) && !p.grows && c.reserve.release() {
			err = try()
		}
		if !errors.Is(err, wal.ErrFull) {
			return err
		}
		s.mu.Lock()
		dead := s.logBytes.Load() - s.neededBytes()
		if c.first >= end {
			c.compactedAt = s.index.next
		}
		futile := c.compactedAt == s.index.next || dead <= 0 || s.index.liveBytes+p.size > s.sizeLimit()
		if s.mu.Unlock(); futile || dead < s.logBytes.Load()/leastGain && !s.frontIsMostlyDead() {
			return err
		}
		if reclaimErr := s.reclaim(); reclaimErr != nil {
			return fmt.Errorf("%w; reclaiming space failed: %w", err, reclaimErr)
		}
	}
}
