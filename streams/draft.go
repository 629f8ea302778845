package streams

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/pmemkit/pmem/internal/streams/format"
)

// draft is valid steps that have no place in the log yet.
type draft struct {
	steps   []format.Step
	records [][]byte           // a place for the header, and the data
	streams map[string]outlook // nil if there is only one step, and latest is its stream's
	latest  outlook
	growth  usage // the most that it adds
	adds    bool  // it has data, or makes a stream
}

// outlook is a stream as a draft leaves it.
type outlook struct {
	extent
	metaChanged bool // the index may not have its current meta
	// step and record are one more than the positions of its latest step in the draft, and of that one's data.
	step, record int
}

// draftRoom is the memory for a draft of one step and one record.
type draftRoom struct {
	step    [1]format.Step
	size    [1]uint32
	records [2][]byte
}

// add appends a step, or puts it in the place of the stream's latest if it supersedes that.
func (d *draft) add(step *format.Step, data [][]byte, after outlook) {
	before := d.streams[step.Stream]
	after.step, after.record = before.step, before.record
	if before.step > 0 && supersedes(step, &d.steps[before.step-1]) {
		d.steps[before.step-1] = *step
		copy(d.records[before.record-1:], data)
	} else {
		after.step, after.record = len(d.steps)+1, len(d.records)+1
		d.steps, d.records = append(d.steps, *step), append(d.records, data...)
	}
	d.latest = after
	if d.streams != nil {
		d.streams[step.Stream] = after
	}
}

func supersedes(step, latest *format.Step) bool {
	repeatable := step.Kind == format.TruncateFront || step.Kind == format.TruncateBack || step.Kind == format.SetMeta
	return repeatable && step.Kind == latest.Kind && step.Key == latest.Key
}

// merge adds the steps of a draft that follows d.
func (d *draft) merge(later *draft) {
	data, steps := later.records[1:], len(d.steps)
	for i := range later.steps {
		step := &later.steps[i]
		after, ok := later.streams[step.Stream]
		if !ok {
			after = later.latest
		}
		d.add(step, data[:step.Records()], after)
		data = data[step.Records():]
	}
	if len(d.steps) > steps {
		d.growth.add(later.growth, +1)
	}
}

// resolve checks requests against all earlier batches, and drafts those that change something. last is the index before
// the next of the last one's stream. The caller holds s.order, and the draft's map lasts only that long.
func (s *Set) resolve(requests []request, room *draftRoom) (d draft, last uint64, err error) {
	if err := s.leases.check(requests); err != nil {
		return d, 0, err
	}
	d = draft{steps: slices.Grow(room.step[:0], len(requests)), records: slices.Grow(room.records[:1], len(requests))}
	if len(requests) > 1 {
		d.streams = s.emptyOutlooks()
	}
	sizes := room.size[:0]
	for i := range requests {
		r := &requests[i]
		before, ok := d.streams[r.stream]
		if !ok {
			before = s.outlookOf(r.stream)
		}
		step := r.step(before.next, sizes)
		sizes = step.Sizes[len(step.Sizes):]
		after := outlook{metaChanged: before.metaChanged || changesMeta(r.kind)}
		after.extent, err = before.after(&step)
		if err != nil {
			return d, 0, fmt.Errorf("stream %q: %w", r.stream, err)
		}
		last = after.next - 1
		if after.extent != before.extent || s.changesValue(r, before) {
			d.add(&step, r.records, after)
			d.count(&step, before.extent, after.extent)
		}
	}
	return d, last, nil
}

func (s *Set) emptyOutlooks() map[string]outlook {
	const keptStreams = 8
	if s.outlooks == nil || len(s.outlooks) > keptStreams {
		s.outlooks = map[string]outlook{}
	}
	clear(s.outlooks)
	return s.outlooks
}

// step returns r for a stream whose next index is given. Its sizes go into room, if they fit.
func (r *request) step(next uint64, room []uint32) format.Step {
	step := format.Step{Kind: r.kind, Stream: r.stream, Key: r.key, Index: r.index}
	step.Sizes = slices.Grow(room, len(r.records))[:len(r.records)]
	if r.kind == format.Append && !r.expects {
		step.Index = next
	}
	for i, data := range r.records {
		step.Sizes[i] = uint32(len(data))
	}
	return step
}

func (d *draft) count(step *format.Step, before, after extent) {
	if after.exists && !before.exists {
		d.adds = true
		d.growth.names += format.StreamBound(step.Stream)
	}
	if step.Kind == format.SetMeta {
		d.growth.names += format.ValueBound(step.Key)
	}
	for _, size := range step.Sizes {
		d.adds = true
		d.growth.live += recordSize(size)
		d.growth.places += format.RecordBound(size)
	}
}

// outlookOf returns a stream as the batches that are ordered or deferred leave it. The caller holds s.order.
func (s *Set) outlookOf(name string) outlook {
	o, ok := s.deferred.streams[name]
	if ok {
		return o
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	st := s.index.streams[name]
	if st != nil {
		return outlook{extent: st.ordered, metaChanged: st.metaInFlight > 0}
	}
	return outlook{extent: extent{bounds: unwritten}}
}

// changesValue reports whether r may leave a key with another value than it has.
func (s *Set) changesValue(r *request, before outlook) bool {
	if r.kind != format.SetMeta && r.kind != format.DeleteMeta || !before.exists {
		return false
	}
	if before.metaChanged {
		return true
	}
	v, found := s.value(r.stream, r.key)
	if r.kind == format.DeleteMeta {
		return found
	}
	return v.data == nil || !bytes.Equal(v.data, r.records[0])
}

func (s *Set) value(name, key string) (v value, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	st := s.index.streams[name]
	if st != nil {
		v, found = st.meta[key]
	}
	return v, found
}
