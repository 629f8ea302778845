package format

import (
	"iter"
	"math"
	"slices"
)

const (
	// epochRandom is how many low bits of an epoch are random. The bits above them count.
	epochRandom = 32
	// From lateEpoch on, fewer are, so that epochs never run out.
	lateEpoch, lateEpochRandom = 1 << 55, 16

	maxSpans = 64
	spanSize = 24
)

// NextEpoch returns the epoch after the given one. Two copies of a log draw different ones.
func NextEpoch(epoch, random uint64) uint64 {
	bits := epochRandom
	if epoch >= lateEpoch {
		bits = lateEpochRandom
	}
	return (epoch>>bits+1)<<bits | random&(1<<bits-1)
}

// Drawn reports whether an epoch came from NextEpoch. Two records with such an epoch and the same index are then
// one record, and have the same ones before them. Versions 1 and 2 counted epochs one by one.
func Drawn(epoch uint64) bool { return epoch>>epochRandom != 0 }

// Earlier reports whether fewer epochs have led to a than to b.
func Earlier(a, b uint64) bool { return a>>epochRandom < b>>epochRandom || !Drawn(b) && a < b }

// Span is the indexes that one epoch gave out.
type Span struct{ Epoch, Start, End uint64 }

// Lineage is what a log remembers of its latest epochs. It tells a record that the log has lost, or has cut, from
// one that only a copy of the log ever had.
type Lineage struct {
	// Spans are those of earlier epochs that wrote or cut, oldest first. After a cut, one starts below the End
	// of the one before.
	Spans []Span
	// Start is the index at which the current epoch began.
	Start uint64
	// Since is the epoch of the latest rollback, or 0.
	Since uint64
	// ForgottenCut is the lowest index that a cut went back to, among the epochs that Spans no longer has, or 0.
	ForgottenCut uint64
}

// BeginEpoch ends the current epoch at the index end, and begins another at start.
func (c *Control) BeginEpoch(epoch, end, start uint64) {
	l := &c.Lineage
	last := len(l.Spans) - 1
	if l.Start < end || last >= 0 && l.Start < l.Spans[last].End {
		l.Spans = append(slices.Clip(l.Spans), Span{c.Epoch, l.Start, end})
	}
	c.Epoch, c.Updating, l.Start = epoch, false, start
	if len(l.Spans) > maxSpans {
		l.Forget()
	}
}

// Forget drops the oldest of the Spans, and reports whether there was one.
func (l *Lineage) Forget() bool {
	if len(l.Spans) == 0 {
		return false
	}
	oldest, next := l.Spans[0], l.Start
	l.Spans = l.Spans[1:]
	if len(l.Spans) > 0 {
		next = l.Spans[0].Start
	}
	if next < oldest.End && (l.ForgottenCut == 0 || next < l.ForgottenCut) {
		l.ForgottenCut = next
	}
	return true
}

// RollBack notes that the log may lack what it once acknowledged. It no longer claims to have had records past its end.
func (c *Control) RollBack() {
	l := &c.Lineage
	c.RolledBack, l.Since, l.ForgottenCut, l.Spans = true, c.Epoch, 0, slices.Clone(l.Spans)
	c.LastEpoch = 0
	for i := range l.Spans {
		l.Spans[i].End = min(l.Spans[i].End, c.Checkpoint.Index)
	}
}

// spans yields the earlier ones, and then the current epoch's, which has no end yet.
func (c *Control) spans() iter.Seq[Span] {
	return slices.Values(append(slices.Clip(c.Lineage.Spans), Span{c.Epoch, c.Lineage.Start, math.MaxUint64}))
}

// LowestCut returns the lowest index that the log has gone back to since it was in the given epoch and had reached
// next, or math.MaxUint64.
func (c *Control) LowestCut(epoch, next uint64) uint64 {
	lowest, reached := uint64(math.MaxUint64), next
	for s := range c.spans() {
		if s.Epoch > epoch && s.Start < max(reached, next) {
			lowest = min(lowest, s.Start)
		}
		reached = s.End
	}
	return lowest
}

// wrote reports whether the log is known to have given out an index, which is below its end or was, in an epoch.
func (c *Control) wrote(epoch, index uint64) bool {
	for s := range c.spans() {
		if s.Epoch == epoch {
			return Drawn(epoch) && index < s.End
		}
	}
	return false
}

// Holds reports whether the record of that epoch and index, which is below the log's end, is known to be of the
// log's history, whatever damage or a truncation of the front has done to it since.
func (c *Control) Holds(epoch, index uint64) bool {
	return c.wrote(epoch, index) && index < c.LowestCut(epoch, index+1)
}

// CutItself reports whether the log once had the record of that epoch and index, and TruncateBack has since removed
// it and all from first on. Of an epoch that it has forgotten, it knows only that it has made such a cut.
func (c *Control) CutItself(epoch, index, first uint64) bool {
	l := &c.Lineage
	forgotten := !Drawn(epoch) || len(l.Spans) > 0 && epoch < l.Spans[0].Epoch
	if forgotten {
		return epoch >= l.Since && (c.LowestCut(0, 0) <= first || l.ForgottenCut != 0 && l.ForgottenCut <= first)
	}
	return epoch < c.Epoch && c.wrote(epoch, index) && c.LowestCut(epoch, index+1) <= first
}

func encodeSpans(spans []Span) (b []byte) {
	for _, s := range spans {
		b = le.AppendUint64(le.AppendUint64(le.AppendUint64(b, s.Epoch), s.Start), s.End)
	}
	return b
}

func parseSpans(b []byte) (spans []Span, ok bool) {
	for ; len(b) >= spanSize; b = b[spanSize:] {
		spans = append(spans, Span{le.Uint64(b), le.Uint64(b[8:]), le.Uint64(b[16:])})
	}
	return spans, len(b) == 0
}
