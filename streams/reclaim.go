package streams

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/pmemkit/pmem/internal/streams/format"
	"github.com/pmemkit/pmem/wal"
)

const (
	// minReclaim is the least that is worth a step of reclaiming in the background.
	minReclaim = 4 << 10
	// stepsPerPass bounds how often the index is searched while the log's front passes over all of it.
	stepsPerPass = 64
)

// survivor is a record or a value that is live in the part of the log that is to go.
type survivor struct {
	format.Location
	stream string
	index  uint64 // 0 for a value
	key    string
	data   []byte // a value's
}

// move is the size of the headers that one step wrote, and the log index after them.
type move struct {
	end  uint64
	size int64
}

// reclaim drops about one step's bytes from the log's front, after copying what is live there to
// its end. The caller holds cleaner.mu.
func (s *Set) reclaim() error {
	if err := s.checkFrontFits(); err != nil {
		return err
	}
	c := &s.cleaner
	s.mu.Lock()
	end, logBytes := s.index.next, max(s.logBytes.Load(), 1)
	step := max(min(max(s.options.SegmentSize/2, logBytes/stepsPerPass), s.limit()/16), 1)
	s.mu.Unlock()
	cut := min(end, c.first+1+uint64(float64(end-c.first)*float64(step)/float64(logBytes)))
	survivors := s.survivors(cut)
	// The estimate took all records to be of one size.
	for i, size := 0, int64(0); i < len(survivors); i++ {
		if size += recordSize(survivors[i].Size); size > step && i > 0 {
			cut, survivors = survivors[i].Index(), survivors[:i]
		}
	}
	for {
		if err := s.rewrite(survivors); err != nil {
			return err
		}
		if c.checkpoint.start < cut {
			if err := s.checkpoint(); err != nil {
				return err
			}
		}
		err := s.log.TruncateFront(cut)
		if err == nil {
			break
		}
		// The log cannot begin inside damage, but it can after it.
		var damage *wal.CorruptionError
		if !errors.As(err, &damage) || damage.Next <= cut || damage.Next > end {
			return s.noteFailure(err)
		}
		cut, survivors = damage.Next, s.survivors(damage.Next)
	}
	s.order.Lock()
	s.logBytes.Store(s.log.Stats().LiveBytes)
	s.order.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	for c.first = cut; len(c.moves) > 0 && c.moves[0].end <= cut; c.moves = c.moves[1:] {
		c.moveBytes -= c.moves[0].size
	}
	return nil
}

// survivors returns what is live before an index of the log, in the log's order.
func (s *Set) survivors(cut uint64) (found []survivor) {
	for _, name := range s.names() {
		s.mu.Lock()
		if st := s.index.streams[name]; st != nil && st.oldest < cut {
			st.oldest = s.index.next
			// What lies before the log's front was lost there, and reads as a gap.
			survives := func(l format.Location) bool {
				if l.Index() >= s.cleaner.first {
					st.oldest = min(st.oldest, l.Index())
				}
				return l.Index() >= s.cleaner.first && l.Index() < cut
			}
			for i, l := range st.records {
				if survives(l) {
					found = append(found, survivor{Location: l, stream: name, index: st.first + uint64(i)})
				}
			}
			for key, v := range st.meta {
				if survives(v.Location) {
					found = append(found, survivor{Location: v.Location, stream: name, key: key, data: v.data})
				}
			}
		}
		s.mu.Unlock()
	}
	slices.SortFunc(found, func(a, b survivor) int { return cmp.Compare(a.Index(), b.Index()) })
	return found
}

// rewrite copies survivors to the log's end, durably. A copy counts only if its original is still
// live by then, so nothing has to wait for it.
func (s *Set) rewrite(survivors []survivor) error {
	c := &s.cleaner
	slices.SortStableFunc(survivors, func(a, b survivor) int { return cmp.Compare(a.stream, b.stream) })
	p, size := &pending{records: [][]byte{nil}}, int64(0)
	for i, v := range survivors {
		step := format.Step{Kind: format.MoveMeta, Stream: v.stream, Key: v.key, Index: v.index, From: v.Index()}
		var err error
		if v.index != 0 {
			step.Kind = format.MoveRecord
			v.data, err = s.log.Read(v.Index())
		}
		switch {
		case err == nil:
			p.Steps, p.records, size = append(p.Steps, step), append(p.records, v.data), size+recordSize(v.Size)
		case !errors.Is(err, wal.ErrGap): // a damaged record stays, as a backup may yet heal it
			return fmt.Errorf("record %d of stream %q cannot be moved: %w", v.index, v.stream, err)
		}
		if size == 0 || size < s.pieceSize() && i < len(survivors)-1 {
			continue
		}
		if err := s.queueOwn(p); err != nil {
			return err
		}
		if err := s.await(p.At); err != nil {
			return err
		}
		c.rewritten.Add(size)
		s.mu.Lock()
		c.moves, c.moveBytes = append(c.moves, move{p.At + 1, p.size - size}), c.moveBytes+p.size-size
		s.mu.Unlock()
		p, size = &pending{records: [][]byte{nil}}, 0
	}
	return nil
}
