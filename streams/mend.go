package streams

import (
	"errors"
	"slices"

	"github.com/pmemkit/pmem/internal/streams/format"
	"github.com/pmemkit/pmem/wal"
)

// mending is what a replay knows of the batches that it has missed.
type mending struct {
	// missed is the most data records that they can have had, and so bounds the places that are kept for lost records.
	missed, kept uint64
	// unanchored holds what is known of each stream that no snapshot describes. It is nil unless the replay started
	// after its checkpoint did, so that such streams must be put together from their appends and their copies.
	unanchored map[*state]*clues
}

// clues says which parts of a stream its own steps have settled. A copy may add to the others.
type clues struct {
	front, back, meta bool
	deleted           map[string]bool
}

// lose notes batches whose headers are lost.
func (l *loader) lose(lost bounds) {
	l.lost = append(l.lost, lost)
	l.missed += lost.next - lost.first - 1
	if _, err := l.log.Read(lost.first); errors.Is(err, wal.ErrCorrupt) && l.damage == nil {
		l.damage = err
	}
}

// loseFront notes that the log no longer has the first batches that the replay needs.
func (l *loader) loseFront() {
	_, end := l.log.Bounds()
	l.lost = append(l.lost, bounds{l.index.next, l.first})
	l.missed, l.unanchored = end-l.first, map[*state]*clues{}
}

// replayStep applies a step, after changing its stream as the lost batches must have.
func (l *loader) replayStep(st *state, step *format.Step, at uint64) {
	_, known := l.asOf[st.name]
	if l.unanchored != nil && !known {
		l.assemble(st, step, at)
	}
	b := st.bounds()
	switch {
	case step.Kind == format.Append && step.Index < b.next:
		l.cutUnseen(st, step.Index)
	case step.Kind == format.TruncateFront && (step.Index < b.first || step.Index > b.next),
		step.Kind == format.TruncateBack && step.Index < b.first:
		l.index.reset(st, step.Index)
	case (step.Kind == format.Append || step.Kind == format.TruncateBack) && step.Index > b.next:
		if !l.widen(st, bounds{b.first, step.Index}) {
			l.index.reset(st, step.Index)
		}
	}
	l.index.applyStep(st, step, at, nil)
	if st.bounds() != unwritten {
		l.index.setExists(st, true)
	}
}

// cutUnseen follows a lost batch that cut a stream. It may have cut further, and appended again up to next.
func (l *loader) cutUnseen(st *state, next uint64) {
	if next <= st.first {
		l.index.reset(st, next)
		return
	}
	records := st.records[:next-st.first]
	records = slices.Clone(records)
	clear(records[len(records)-int(min(uint64(len(records)), l.missed)):])
	l.index.replace(st, st.first, records)
}

// widen gives a stream wider bounds, whose new records are lost, unless the lost batches cannot have had so many.
func (l *loader) widen(st *state, to bounds) bool {
	b := st.bounds()
	before, after := b.first-to.first, to.next-b.next
	if before > l.missed-l.kept || after > l.missed-l.kept-before {
		return false
	}
	l.kept += before + after
	if before > 0 {
		l.index.replace(st, to.first, slices.Concat(make([]format.Location, before), st.records))
	}
	old := len(st.records)
	st.records = append(st.records, make([]format.Location, after)...)
	l.index.countRecords(st, old, len(st.records), +1)
	return true
}

// assemble makes a place for what a step shows of a stream that has no snapshot.
func (l *loader) assemble(st *state, step *format.Step, at uint64) {
	c := l.unanchored[st]
	if c == nil {
		c = &clues{deleted: map[string]bool{}}
		l.unanchored[st] = c
	}
	if step.Index != 0 && !c.front && !c.back && len(st.records) == 0 {
		st.first = step.Index
	}
	b := st.bounds()
	switch step.Kind {
	case format.Append, format.TruncateBack:
		c.back = true
	case format.TruncateFront:
		if !c.front {
			l.widen(st, bounds{min(b.first, step.Index), b.next})
		}
		c.front = true
	case format.Reset:
		c.front, c.back = true, true
	case format.Delete:
		c.front, c.back, c.meta = true, true, true
	case format.DeleteMeta:
		c.deleted[step.Key] = true
	case format.MoveRecord:
		if !c.front {
			b.first = min(b.first, step.Index)
		}
		if !c.back {
			b.next = max(b.next, step.Index+step.Records())
		}
		l.widen(st, b)
	case format.MoveMeta:
		_, ok := st.meta[step.Key]
		if !ok && !c.meta && !c.deleted[step.Key] {
			l.index.setMeta(st, step.Key, value{Location: format.At(at, step.Sizes[0])})
			l.index.setExists(st, true)
		}
	default:
	}
}
