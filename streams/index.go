package streams

import (
	"github.com/pmemkit/pmem/internal/streams/format"
)

// index is where the streams' records lie in the log.
type index struct {
	streams  map[string]*state
	next     uint64 // the log index of the first batch that it does not show
	existing int
	usage    usage
}

func newIndex() index { return index{streams: map[string]*state{}, next: 1} }

func (x *index) names() []string {
	names := make([]string, 0, x.existing)
	for name, st := range x.streams {
		if st.exists {
			names = append(names, name)
		}
	}
	return names
}

// state is one stream. It is also kept for one that does not exist, while a batch or an iterator needs it.
// What an append touches comes first, so that it shares cache lines.
type state struct {
	ordered      extent // once the batches in flight are durable
	inFlight     int32  // their steps
	metaInFlight int32  // those of them that may change the meta

	exists    bool
	records   []format.Location // the zero value is a record whose place was lost
	first     uint64
	liveBytes int64
	name      string
	changed   chan struct{} // closed at the next change; nil if nobody waits

	dropped   int // how many records have gone from the slice's ends since it was allocated
	meta      map[string]value
	oldest    uint64 // no live record or value lies before this index of the log
	iterators map[*iterator]struct{}
}

type value struct {
	format.Location
	data []byte // nil if it is lost
}

func (st *state) bounds() bounds {
	if st == nil {
		return unwritten
	}
	return bounds{st.first, st.first + uint64(len(st.records))}
}

// record returns nil outside the bounds.
func (st *state) record(index uint64) *format.Location {
	b := st.bounds()
	if index < b.first || index >= b.next {
		return nil
	}
	return &st.records[index-st.first]
}

// position returns the place in records that is nearest to an index.
func (st *state) position(index uint64) int {
	return int(min(max(index, st.first), st.bounds().next) - st.first)
}

func (st *state) wake() {
	if st.changed != nil {
		close(st.changed)
		st.changed = nil
	}
}

func (x *index) wakeAll() {
	for _, st := range x.streams {
		st.wake()
	}
}

// hold returns a stream's state, which release must be given in the end.
func (x *index) hold(name string) *state {
	st := x.streams[name]
	if st == nil {
		st = &state{name: name, first: 1, ordered: extent{bounds: unwritten}, oldest: x.next}
		x.streams[name] = st
	}
	return st
}

func (x *index) release(st *state) {
	if !st.exists && st.inFlight == 0 && len(st.iterators) == 0 {
		delete(x.streams, st.name)
	}
}

func changesMeta(kind format.Kind) bool {
	return kind == format.SetMeta || kind == format.DeleteMeta || kind == format.Delete
}

// order notes a valid step that is not yet durable, and returns its stream, if it has one.
func (x *index) order(step *format.Step) *state {
	if step.Stream == "" {
		return nil
	}
	st := x.hold(step.Stream)
	st.ordered, _ = st.ordered.after(step)
	st.inFlight++
	if changesMeta(step.Kind) {
		st.metaInFlight++
	}
	return st
}

// apply shows a batch whose steps have been ordered.
func (x *index) apply(p *pending) {
	at, values := p.At+1, p.values
	for i, st := range p.streams {
		step := &p.Steps[i]
		if st == nil {
			continue
		}
		var data []byte
		if step.Kind == format.SetMeta {
			data, values = values[0], values[1:]
		}
		x.applyStep(st, step, at, data)
		at += step.Records()
		st.inFlight--
		if changesMeta(step.Kind) {
			st.metaInFlight--
		}
		x.release(st)
	}
	x.next = p.At + 1 + p.Records
}

// applyStep makes one change, whose data records start at the given index of the log.
func (x *index) applyStep(st *state, step *format.Step, at uint64, data []byte) {
	switch step.Kind {
	case format.Append:
		x.append(st, at, step.Sizes)
		x.setExists(st, true)
	case format.TruncateFront:
		x.keep(st, st.position(step.Index), len(st.records))
	case format.TruncateBack:
		x.keep(st, 0, st.position(step.Index))
		st.cutIterators(step.Index, step.Index)
	case format.Reset:
		st.resetIterators(step.Index)
		x.reset(st, step.Index)
		x.setExists(st, true)
	case format.SetMeta:
		x.setMeta(st, step.Key, value{format.At(at, step.Sizes[0]), data})
		x.setExists(st, true)
	case format.DeleteMeta:
		x.deleteMeta(st, step.Key)
	case format.Delete:
		st.cutIterators(0, 1)
		x.delete(st)
	case format.MoveRecord:
		x.moveRecords(st, step, at)
	case format.MoveMeta:
		v, ok := st.meta[step.Key]
		if ok && v.Index() <= step.From {
			st.meta[step.Key] = value{format.At(at, v.Size), v.data}
		}
	default:
	}
	if !step.IsMove() {
		st.wake()
	}
}

func (x *index) append(st *state, at uint64, sizes []uint32) {
	old := len(st.records)
	if old+len(sizes) > cap(st.records) {
		st.reallocate(len(sizes))
	}
	for i, size := range sizes {
		st.records = append(st.records, format.At(at+uint64(i), size))
	}
	// After a batch's header comes no record's neighbour, which spares a look at the last one.
	x.countAfter(st, old, len(st.records), at > x.next+1, +1)
}

// reallocate leaves a long stream a sixteenth spare, where append would leave a quarter or more.
func (st *state) reallocate(more int) {
	n := len(st.records)
	st.records = append(make([]format.Location, 0, n+max(n/16, min(n/4, 64))+more+1), st.records...)
	st.dropped = 0
}

// moveRecords passes over those that have been dropped or replaced since they were copied.
func (x *index) moveRecords(st *state, step *format.Step, at uint64) {
	from, to := st.position(step.Index), st.position(step.Index+step.Records())
	x.countRecords(st, from, to+1, -1)
	for i := from; i < to; i++ {
		l := &st.records[i]
		if l.Index() <= step.From {
			nth := st.first + uint64(i) - step.Index
			*l = format.At(at+nth, max(l.Size, step.Sizes[nth]))
		}
	}
	x.countRecords(st, from, to+1, +1)
}

// keep drops the records outside a range of the slice.
func (x *index) keep(st *state, from, to int) {
	// What the first one that stays counts as depends on the one before it.
	x.countRecords(st, 0, from+1, -1)
	x.countRecords(st, max(to, from+1), len(st.records), -1)
	st.dropped += len(st.records) - (to - from)
	st.disturbIterators()
	st.first, st.records = st.first+uint64(from), st.records[from:to]
	x.countRecords(st, 0, 1, +1)
	if st.dropped > len(st.records)/8+8 {
		st.reallocate(0)
	}
}

func (x *index) reset(st *state, next uint64) {
	x.keep(st, 0, 0)
	st.first = next
}

// replace gives a stream other records.
func (x *index) replace(st *state, first uint64, records []format.Location) {
	x.countRecords(st, 0, len(st.records), -1)
	st.first, st.records, st.oldest = first, records, 0
	x.countRecords(st, 0, len(st.records), +1)
}

func (x *index) delete(st *state) {
	x.reset(st, 1)
	for key := range st.meta {
		x.deleteMeta(st, key)
	}
	x.setExists(st, false)
}

func (x *index) setExists(st *state, exists bool) {
	switch {
	case exists && !st.exists:
		x.countStream(st, +1)
	case st.exists && !exists:
		x.countStream(st, -1)
	}
	st.exists = exists
}

func (x *index) setMeta(st *state, key string, v value) {
	old, ok := st.meta[key]
	if ok {
		x.countValue(st, key, old.Size, -1)
	}
	if st.meta == nil {
		st.meta = map[string]value{}
	}
	st.meta[key] = v
	x.countValue(st, key, v.Size, +1)
}

func (x *index) deleteMeta(st *state, key string) {
	v, ok := st.meta[key]
	if ok {
		x.countValue(st, key, v.Size, -1)
		delete(st.meta, key)
	}
}
