package streams

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/pmemkit/pmem/internal/streams/format"
	"github.com/pmemkit/pmem/wal"
)

// survivor is a record or a value that is live in the part of the log that is to go.
type survivor struct {
	format.Location
	stream *state
	index  uint64  // 0 for a value
	value  *pinned // nil for a record
}

// pinned is a value as it was when it was chosen.
type pinned struct {
	key  string
	data []byte
}

// follows reports whether one step can copy both.
func (v survivor) follows(previous survivor) bool {
	return v.stream == previous.stream && previous.index != 0 && v.index == previous.index+1
}

// copySize returns what the copy of survivors[i] takes in the log, with its part of the header.
func copySize(survivors []survivor, i int) int64 {
	v := survivors[i]
	size := recordSize(v.Size) + format.NumberSize(uint64(v.Size))
	if i == 0 || !v.follows(survivors[i-1]) {
		size += stepSize(v.stream.name, v.index)
	}
	if v.value != nil {
		size += format.ValueBound(v.value.key)
	}
	return size
}

// fitting returns how many survivors have copies that fit in size bytes, or 1 if the first does not.
func fitting(survivors []survivor, size int64) int {
	for i := range survivors {
		size -= copySize(survivors, i)
		if size < 0 && i > 0 {
			return i
		}
	}
	return len(survivors)
}

// survivors returns what is live before an index of the log, in the log's order. The caller holds cleaner.mu.
func (s *Set) survivors(cut uint64) (found []survivor) {
	for _, name := range s.names() {
		s.mu.Lock()
		st := s.index.streams[name]
		if st != nil && st.oldest < cut {
			found = st.appendSurvivors(found, bounds{s.cleaner.first, cut}, s.index.next)
		}
		s.mu.Unlock()
	}
	slices.SortFunc(found, func(a, b survivor) int { return cmp.Compare(a.Index(), b.Index()) })
	return found
}

// appendSurvivors also brings st.oldest up to date, for a log that ends at end.
func (st *state) appendSurvivors(found []survivor, within bounds, end uint64) []survivor {
	st.oldest = end
	// What lies before the log's front was lost there, and reads as a gap.
	survives := func(l format.Location) bool {
		if l.Index() < within.first {
			return false
		}
		st.oldest = min(st.oldest, l.Index())
		return l.Index() < within.next
	}
	for i, l := range st.records {
		if survives(l) {
			found = append(found, survivor{Location: l, stream: st, index: st.first + uint64(i)})
		}
	}
	for key, v := range st.meta {
		if v.data != nil && survives(v.Location) {
			found = append(found, survivor{Location: v.Location, stream: st, value: &pinned{key, v.data}})
		}
	}
	return found
}

// rewrite copies survivors to the log's end, durably, in batches of up to size bytes. A copy counts only if its
// original is still live by then, so nothing has to wait for it.
func (s *Set) rewrite(survivors []survivor, size int64, draws bool) error {
	var buf []byte
	for len(survivors) > 0 {
		part := survivors[:fitting(survivors, size)]
		survivors = survivors[len(part):]
		var live int64
		for _, v := range part {
			live += recordSize(v.Size)
		}
		buf = slices.Grow(buf[:0], int(live))
		p, err := s.copyOf(part, buf)
		if err != nil {
			return err
		}
		if len(p.Steps) == 0 {
			continue
		}
		if err := s.queueOwn(p, draws, 0); err != nil {
			return err
		}
		if err := s.await(p.At); err != nil {
			return err
		}
		s.cleaner.rewritten.Add(live)
	}
	return nil
}

// copyOf returns the batch that moves survivors. It keeps their records in buf.
func (s *Set) copyOf(survivors []survivor, buf []byte) (*pending, error) {
	p := &pending{records: make([][]byte, 1, 1+len(survivors))}
	from := survivors[len(survivors)-1].Index()
	var previous survivor
	err := readEach(s.log, survivors, func(v survivor, data []byte, err error) error {
		switch {
		case v.value != nil:
			data = v.value.data
			step := format.Step{Kind: format.MoveMeta, Stream: v.stream.name, Key: v.value.key, From: from}
			p.Steps = append(p.Steps, step)
		case errors.Is(err, wal.ErrGap):
			return nil
		case err != nil: // a damaged record stays, as a backup may yet heal it
			return fmt.Errorf("record %d of stream %q cannot be moved: %w", v.index, v.stream.name, err)
		case !v.follows(previous):
			step := format.Step{Kind: format.MoveRecord, Stream: v.stream.name, Index: v.index, From: from}
			p.Steps = append(p.Steps, step)
		}
		step := &p.Steps[len(p.Steps)-1]
		buf, previous = append(buf, data...), v
		step.Sizes, p.records = append(step.Sizes, uint32(len(data))), append(p.records, buf[len(buf)-len(data):])
		return nil
	})
	return p, err
}
