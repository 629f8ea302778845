package crashtest

import (
	"slices"
)

// noRecord stands for an index that is in a gap.
const noRecord = ^digest(0)

// skip leaves a gap that is long enough for truncations to fall inside it.
func (h *logRun) skip() {
	c := h.model().Log
	c.Records = slices.Concat(c.Records, slices.Repeat([]digest{noRecord}, 1+h.IntN(8)))
	h.note("Skip(%d)", c.next())
	h.change("Skip", c, func() error { return h.log.Skip(c.next()) })
}

// retrySkip kills Skip, or the append that writes its gap, at each barrier, and goes on from there.
func retrySkip(h *logRun) {
	reopen := func() {
		h.open()
		h.appendMany()
	}
	h.open()
	h.appendMany()
	h.retry(h.skip, reopen)
	h.skip()
	h.retry([]func(){h.appendMany, h.appendOversized}[h.IntN(2)], reopen)
}

func playGaps(r *run) { retryWithGaps(newLogRun(r)) }

func playBufferedGaps(r *run) {
	h := newBufferedRun(r)
	h.steady = true
	retryWithGaps(h)
}

func retryWithGaps(h *logRun) {
	defer h.abandon()
	switch n := h.IntN(5); n {
	case 0:
		retrySkip(h)
	case 1:
		retryHealing(h)
	default:
		retrySalvage(h)
	}
}
