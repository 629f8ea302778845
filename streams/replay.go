package streams

import (
	"cmp"
	"slices"

	"github.com/pmemkit/pmem/internal/streams/format"
	"github.com/pmemkit/pmem/wal"
)

// keyAt is where a stream's value lies.
type keyAt struct {
	format.Location
	stream *state
	key    string
}

func (k keyAt) fill(data []byte) {
	v, ok := k.stream.meta[k.key]
	if ok && v.data == nil && v.Index() == k.Index() {
		k.stream.meta[k.key] = value{v.Location, append([]byte{}, data...)}
	}
}

// unread returns the values that have no data, in the log's order.
func (x *index) unread() (keys []keyAt) {
	for _, st := range x.streams {
		for key, v := range st.meta {
			if v.data == nil {
				keys = append(keys, keyAt{v.Location, st, key})
			}
		}
	}
	slices.SortFunc(keys, func(a, b keyAt) int { return cmp.Compare(a.Index(), b.Index()) })
	return keys
}

// readValues reads every value now, as Meta could report no error later.
func (l *loader) readValues() error {
	return readEach(l.log, l.index.unread(), func(k keyAt, data []byte, err error) error {
		if err == nil {
			k.fill(data)
		}
		if isLoss(err) {
			return nil
		}
		return err
	})
}

// replay applies the batches after the checkpoint.
func (l *loader) replay() error {
	x := &l.index
	w := walk{loader: l, next: max(x.next, l.first), lose: l.lose}
	if x.next < l.first {
		l.loseFront()
	}
	w.batch, w.data = l.replayBatch, l.replayData
	if err := w.run(); err != nil {
		return err
	}
	x.next, l.replayed, l.torn, l.damage = w.next, w.size, w.torn, cmp.Or(l.damage, w.damage)
	if l.torn != 0 {
		l.lost = append(l.lost, bounds{l.torn, l.torn + 1})
	}
	for _, st := range x.streams {
		st.ordered = extent{st.bounds(), st.exists}
		x.release(st)
	}
	return nil
}

// valueStep is a step that sets or moves a value, with the place of its data.
type valueStep struct {
	keyAt
	step *format.Step
}

func (l *loader) replayBatch(h *format.Header) {
	l.index.next, l.values = h.At, l.values[:0]
	next := h.At + 1
	for i := range h.Steps {
		step, at := &h.Steps[i], next
		next += step.Records()
		if step.Stream == "" || h.At < l.asOf[step.Stream] {
			continue
		}
		st := l.index.hold(step.Stream)
		if step.Kind == format.SetMeta || step.Kind == format.MoveMeta {
			l.values = append(l.values, valueStep{keyAt{format.At(at, 0), st, step.Key}, step})
		}
		// A value that has been read stays where it is, unless its copy can be read too.
		if step.Kind != format.MoveMeta || st.meta[step.Key].data == nil {
			l.replayStep(st, step, at)
		}
	}
}

func (l *loader) replayData(r wal.Record) {
	for len(l.values) > 0 && l.values[0].Index() <= r.Index {
		v := l.values[0]
		l.values = l.values[1:]
		if v.Index() < r.Index {
			continue
		}
		if v.step.IsMove() {
			l.index.applyStep(v.stream, v.step, r.Index, nil)
		}
		v.fill(r.Data)
	}
}
