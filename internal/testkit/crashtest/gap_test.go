package crashtest

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/internal/sys/vfs"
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

// checkVersion checks that no segment holds a gap while a slot of the control file admits a release that knows of none.
func checkVersion(dir string) error {
	slots, _ := readFile(filepath.Join(dir, format.ControlName)) // without one, no release opens the log
	if !slices.ContainsFunc(slices.Collect(slices.Chunk(slots, format.SlotSize)), func(slot []byte) bool {
		state, err := format.ParseControl(slot)
		return err == nil && state.Version() < format.GapVersion
	}) {
		return nil
	}
	names, err := vfs.ReadDir(dir)
	for _, name := range names {
		if format.IsSegmentName(name) && holdsGap(filepath.Join(dir, name)) {
			return fmt.Errorf("%s holds a gap, and the control file has version 1", name)
		}
	}
	return err
}

func holdsGap(path string) bool {
	const flags = 24 // their offset in a header
	data, _ := readFile(path)
	segment, err := format.ParseSegmentHeader(data)
	for at := format.DataStart; err == nil && at+format.HeaderSize <= len(data); at += format.Align {
		if format.Flags(data[at+flags])&format.Gap == 0 {
			continue
		}
		if _, ok := segment.Salt.ParseHeader(data[at:], int64(at)); ok {
			return true
		}
	}
	return false
}

func playGaps(r *run) { retryWithGaps(newLogRun(r)) }

func playBufferedGaps(r *run) {
	h := newBufferedRun(r)
	h.steady = true
	retryWithGaps(h)
}

func retryWithGaps(h *logRun) {
	defer h.abandon()
	if h.oneIn(5) {
		retrySkip(h)
	} else {
		retrySalvage(h)
	}
}
