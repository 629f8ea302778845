package streams

import (
	"github.com/pmemkit/pmem/internal/streams/format"
)

// index is where the streams' records lie in the log.
type index struct {
	streams   map[string]*state
	next      uint64 // the log index of the first batch that it does not show
	existing  int
	liveBytes int64
}

func newIndex() index { return index{streams: map[string]*state{}, next: 1} }

// state is one stream. It is also kept for one that does not exist, while a batch or an iterator needs it.
type state struct {
	exists  bool
	first   uint64
	records []format.Location
	dropped int // how many have gone from the slice's ends since it was allocated
	meta    map[string]value
	oldest  uint64 // no live record or value lies before this index of the log

	ordered   bounds // once the batches in flight are durable
	inFlight  int    // their steps
	iterators map[*iterator]struct{}
	changed   chan struct{} // closed at the next change; nil if nobody waits
}

type value struct {
	format.Location
	data []byte
}

func (st *state) bounds() bounds {
	if st == nil {
		return unwritten
	}
	return bounds{st.first, st.first + uint64(len(st.records))}
}

// record returns nil outside the bounds.
func (st *state) record(index uint64) *format.Location {
	if b := st.bounds(); index < b.first || index >= b.next {
		return nil
	}
	return &st.records[index-st.first]
}

// droppedBy returns the live bytes that a step would drop if it came next.
func (st *state) droppedBy(step *format.Step) (size int64) {
	if st == nil {
		return 0
	}
	var dropped []format.Location
	switch before := min(max(step.Index, st.first), st.bounds().next) - st.first; step.Kind {
	case format.TruncateFront:
		dropped = st.records[:before]
	case format.TruncateBack:
		dropped = st.records[before:]
	case format.Reset, format.Delete:
		dropped = st.records
	default:
	}
	for _, l := range dropped {
		size += recordSize(l.Size)
	}
	if v, ok := st.meta[step.Key]; ok && (step.Kind == format.SetMeta || step.Kind == format.DeleteMeta) {
		size += recordSize(v.Size)
	} else if step.Kind == format.Delete {
		for _, v := range st.meta {
			size += recordSize(v.Size)
		}
	}
	return size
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
		st = &state{first: 1, ordered: unwritten, oldest: x.next}
		x.streams[name] = st
	}
	return st
}

func (x *index) release(name string, st *state) {
	if !st.exists && st.inFlight == 0 && len(st.iterators) == 0 {
		delete(x.streams, name)
	}
}

// order notes a valid step that is not yet durable.
func (x *index) order(step *format.Step) {
	if step.Stream != "" {
		st := x.hold(step.Stream)
		st.ordered, _, _ = st.ordered.after(step)
		st.inFlight++
	}
}

// apply shows a batch whose steps have been ordered. values are those of its SetMeta steps, or nil if they are read later.
func (x *index) apply(h *format.Header, values [][]byte) {
	at := h.At + 1
	for i := range h.Steps {
		step := &h.Steps[i]
		var data []byte
		if step.Kind == format.SetMeta && values != nil {
			data, values = values[0], values[1:]
		}
		if step.Stream != "" {
			x.applyStep(step, at, data)
		}
		at += step.Records()
	}
	x.next = h.At + 1 + h.Records
}

// applyStep makes one change, whose data records start at the given index of the log.
func (x *index) applyStep(step *format.Step, at uint64, data []byte) {
	st := x.streams[step.Stream]
	switch step.Kind {
	case format.Append:
		x.append(st, at, step.Sizes)
	case format.TruncateFront:
		x.keep(st, int(step.Index-st.first), len(st.records))
	case format.TruncateBack:
		x.keep(st, 0, int(step.Index-st.first))
		st.cutIterators(step.Index, step.Index)
	case format.Reset:
		st.resetIterators(step.Index)
		x.reset(st, step.Index)
	case format.SetMeta:
		x.setMeta(st, step.Key, value{format.At(at, step.Sizes[0]), data})
	case format.DeleteMeta:
		x.deleteMeta(st, step.Key)
	case format.Delete:
		st.cutIterators(0, 1) // even those at the start, as the name may next be another user's
		x.reset(st, 1)
		for key := range st.meta {
			x.deleteMeta(st, key)
		}
		x.setExists(st, false)
	case format.MoveRecord:
		if l := st.record(step.Index); l != nil && l.Index() == step.From {
			*l = format.At(at, l.Size)
		}
	case format.MoveMeta:
		if v, ok := st.meta[step.Key]; ok && v.Index() == step.From {
			st.meta[step.Key] = value{format.At(at, v.Size), v.data}
		}
	case format.Checkpoint:
	}
	if step.Kind == format.Append || step.Kind == format.Reset || step.Kind == format.SetMeta {
		x.setExists(st, true)
	}
	st.wake()
	st.inFlight--
	x.release(step.Stream, st)
}

func (x *index) setExists(st *state, exists bool) {
	if exists && !st.exists {
		x.existing++
	} else if st.exists && !exists {
		x.existing--
	}
	st.exists = exists
}

func (x *index) append(st *state, at uint64, sizes []uint32) {
	if len(st.records)+len(sizes) > cap(st.records) {
		st.reallocate(len(sizes))
	}
	for i, size := range sizes {
		st.records = append(st.records, format.At(at+uint64(i), size))
		x.liveBytes += recordSize(size)
	}
}

// reallocate leaves a long stream a sixteenth spare, where append would leave a quarter or more.
func (st *state) reallocate(more int) {
	n := len(st.records)
	st.records, st.dropped = append(make([]format.Location, 0, n+max(n/16, min(n/4, 64))+more+1), st.records...), 0
}

// keep drops the records outside a range of the slice.
func (x *index) keep(st *state, from, to int) {
	for _, part := range [][]format.Location{st.records[:from], st.records[to:]} {
		for _, l := range part {
			x.liveBytes -= recordSize(l.Size)
		}
		st.dropped += len(part)
	}
	if st.first, st.records = st.first+uint64(from), st.records[from:to]; st.dropped > len(st.records)/8+8 {
		st.reallocate(0)
	}
}

func (x *index) reset(st *state, next uint64) {
	x.keep(st, 0, 0)
	st.first = next
}

func (x *index) setMeta(st *state, key string, v value) {
	if x.deleteMeta(st, key); st.meta == nil {
		st.meta = map[string]value{}
	}
	st.meta[key] = v
	x.liveBytes += recordSize(v.Size)
}

func (x *index) deleteMeta(st *state, key string) {
	if v, ok := st.meta[key]; ok {
		x.liveBytes -= recordSize(v.Size)
		delete(st.meta, key)
	}
}
