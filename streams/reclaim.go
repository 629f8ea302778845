package streams

import (
	"cmp"
	"errors"
	"slices"

	"github.com/pmemkit/pmem/wal"
)

const (
	// stepsPerPass bounds how often the index is searched while the log's front passes over all of it.
	stepsPerPass = 64
	// leastTightStep lets the copies of small segments share files.
	leastTightStep = 32 * smallestSegment
	// smallestCapacity is the size of a batch that fits the smallest segment, and largestCopy one that the log takes.
	smallestCapacity = smallestSegment - smallestSegment/8
	largestCopy      = 1 << 30
)

// step is the part of the log's front that goes next.
type step struct {
	cut       uint64
	size      int64 // an estimate
	survivors []survivor
	// segments is set on a full disk, where each is copied as a whole and freed before the next.
	segments []wal.Segment
}

func (p *step) isMostlyDead() bool { return fitting(p.survivors, p.size/2) == len(p.survivors) }

// plan picks about one step's bytes. The caller holds cleaner.mu.
func (s *Set) plan(diskFull bool) step {
	s.mu.Lock()
	end, floor := s.index.next, s.needs(usage{}).diskFloor(growing)
	s.mu.Unlock()
	first, logBytes := s.cleaner.first, max(s.logBytes.Load(), 1)
	size := max(s.options.SegmentSize/2, logBytes/stepsPerPass)
	if diskFull || s.held.Load() < floor {
		return s.planSegments(max(size, leastTightStep), end)
	}
	size = max(1, min(size, logBytes, s.largestStep()))
	p := step{size: size, cut: min(end, first+1+uint64(float64(end-first)*float64(size)/float64(logBytes)))}
	p.survivors = s.survivors(p.cut)
	// The estimate took all records to be of one size.
	n := fitting(p.survivors, size-size/8)
	if n < len(p.survivors) {
		p.cut, p.survivors, p.size = p.survivors[n].Index(), p.survivors[:n], 0
	}
	return p
}

func (s *Set) planSegments(size int64, end uint64) step {
	p := step{cut: end, segments: s.log.Segments()}
	for _, segment := range p.segments {
		p.size += segment.Size
		if p.size >= size && segment.Next > s.cleaner.first {
			p.cut = min(end, segment.Next)
			break
		}
	}
	p.size, p.survivors = min(p.size, s.logBytes.Load()), s.survivors(p.cut)
	return p
}

// reclaim drops a step from the log's front, after copying what is live there to its end. The caller holds cleaner.mu.
func (s *Set) reclaim(p step) error {
	if p.segments != nil {
		return s.reclaimSegments(p)
	}
	err := s.rewrite(p.survivors, s.pieceSize(), false)
	if err == nil {
		err = s.dropFront(p.cut, false)
	}
	if errors.Is(err, wal.ErrFull) {
		return s.reclaimSegments(s.plan(true))
	}
	return err
}

// reclaimSegments gives each segment's survivors one batch, so that they take one file, which is no larger than theirs.
func (s *Set) reclaimSegments(p step) error {
	for rest, segments := p.survivors, p.segments; len(rest) > 0; {
		// What lies before the first survivor goes at no cost.
		if err := s.dropFront(rest[0].Index(), true); err != nil {
			return err
		}
		for len(segments) > 1 && segments[0].Next <= rest[0].Index() {
			segments = segments[1:]
		}
		n, _ := slices.BinarySearchFunc(rest, segments[0].Next, func(v survivor, next uint64) int {
			return cmp.Compare(v.Index(), next)
		})
		n = max(n, fitting(rest, smallestCapacity))
		if err := s.rewrite(rest[:n], largestCopy, true); err != nil {
			return err
		}
		rest = rest[n:]
	}
	return s.dropFront(p.cut, true)
}

// dropFront truncates the log, before whose new front nothing is live. With draws, its checkpoint may use the reserve.
func (s *Set) dropFront(cut uint64, draws bool) error {
	c := &s.cleaner
	if cut <= c.first {
		return nil
	}
	if c.checkpoint.start < cut {
		if err := s.checkpoint(draws); err != nil {
			return err
		}
	}
	err := s.log.TruncateFront(cut)
	// The log cannot begin inside damage, but it can after it.
	var damage *wal.CorruptionError
	if errors.As(err, &damage) && damage.Next > cut {
		if err := s.awaitAll(); err != nil {
			return err
		}
		if err := s.rewrite(s.survivors(damage.Next), s.pieceSize(), draws); err != nil {
			return err
		}
		return s.dropFront(damage.Next, draws)
	}
	if err != nil {
		return s.noteFailure(err)
	}
	s.order.Lock()
	s.logBytes.Store(s.log.Stats().LiveBytes)
	s.order.Unlock()
	s.mu.Lock()
	c.first = cut
	s.mu.Unlock()
	return s.holdEnough(usage{})
}

const (
	// A set is sparse if it needs no more than sparseNeeds, and its segments take over sparseFiles.
	sparseNeeds = 128 << 10
	sparseFiles = 512 << 10
)

// isSparse reports whether the set is nearly empty, and its files are worth giving up.
func (s *Set) isSparse() bool {
	if s.options.Preallocate > 0 || s.needsNow(usage{}).needed() > sparseNeeds {
		return false
	}
	var size int64
	for _, segment := range s.log.Segments() {
		size += segment.Size
	}
	return size > sparseFiles
}

// shrink moves a sparse set to a small segment. The caller holds cleaner.mu.
func (s *Set) shrink() error {
	s.order.Lock()
	end := s.next
	err := s.draw(s.needsNow(usage{}).needed())
	s.order.Unlock()
	if err := cmp.Or(err, s.await(end-1)); err != nil {
		return err
	}
	if err := s.rewrite(s.survivors(end), largestCopy, true); err != nil {
		return err
	}
	// Only a record in the new segment lets the log begin there.
	if err := s.checkpoint(true); err != nil {
		return err
	}
	return s.dropFront(end, true)
}
