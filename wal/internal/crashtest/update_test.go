package crashtest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/pmemkit/pmem/internal/testkit/crashsim"
	"github.com/pmemkit/pmem/wal"
)

const copyDir = "backups/copy"

// updateExpectation is the promises of BackupOptions.Update.
type updateExpectation struct {
	Volume  string // the log's; the copy is on the disk
	History bool
	Exists  bool       // a backup has returned
	Earlier []contents // the copy since one last did, and what attempts since then were to make of it
	Want    contents
	Cut     []byte // a record that the log has cut, which the copy must keep somewhere
	CutAt   uint64
	Stored  []byte // what stands for that record in a segment
	Unsure  bool   // which past the copy has, or whether the log follows it, is not known
}

func (c contents) at(index uint64) (digest, bool) {
	if index < c.First || index >= c.next() {
		return 0, false
	}
	return c.Records[index-c.First], true
}

func (c contents) has(index uint64, record digest) bool {
	got, ok := c.at(index)
	return ok && got == record
}

// contains reports whether part is c, or c with a cut at its back, or empty.
func (c contents) contains(part contents) bool {
	return maps.Equal(c.Meta, part.Meta) && (len(part.Records) == 0 ||
		part.First == c.First && part.next() <= c.next() && slices.Equal(part.Records, c.Records[:len(part.Records)]))
}

func (e updateExpectation) admits(got contents) error {
	if settled(e.Want).admits(got) == nil {
		return nil
	}
	if !slices.ContainsFunc(e.Earlier, func(c contents) bool { return c.contains(got) }) {
		return fmt.Errorf("the copy holds [%d, %d), and the log was never like that", got.First, got.next())
	}
	for i, record := range e.Want.Records {
		index := e.Want.First + uint64(i)
		shared := record != noRecord && !slices.ContainsFunc(e.Earlier, func(c contents) bool { return !c.has(index, record) })
		if shared && !got.has(index, record) {
			return fmt.Errorf("the copy has lost record %d", index)
		}
	}
	return nil
}

func (e updateExpectation) check(c crash) error {
	m := crashsim.BootLasting(c.Root, c.State, c.Seed)
	defer m.Unmount()
	dst := m.Path(crashsim.Disk, copyDir)
	got, err := load(dst, wal.Options{ReadOnly: true, Logger: quiet})
	if !e.Exists && errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if err := errors.Join(e.admits(got), checkSame(dst, got, true)); err != nil {
		return err
	}
	if e.Cut != nil && !got.has(e.CutAt, digestOf(e.Cut)) {
		if err := (logExpectation{Rescued: e.Stored}).checkKept(dst); err != nil {
			return err
		}
	}
	if c.Seed%2 == 0 {
		return checkTakesOver(dst, got)
	}
	if e.History && e.Unsure {
		return nil
	}
	if err := update(m.Path(e.Volume, logDir), dst, wal.BackupOptions{History: e.History}); err != nil {
		return fmt.Errorf("the next update: %w", err)
	}
	return checkSame(dst, e.Want, false)
}

// checkSame checks that a closed log holds want, and verifies with no warning but that of a slot torn by the crash.
func checkSame(dir string, want contents, crashed bool) error {
	report, err := wal.Verify(context.Background(), dir, nil)
	report.Warnings = slices.DeleteFunc(report.Warnings, func(w string) bool { return crashed && strings.HasPrefix(w, "control slot") })
	if err == nil && len(report.Damage)+len(report.Warnings) > 0 {
		err = fmt.Errorf("Verify says %+v", report)
	}
	got, loadErr := load(dir, wal.Options{ReadOnly: true, Logger: quiet})
	return errors.Join(err, loadErr, settled(want).admits(got))
}

// checkTakesOver checks that a writer goes on from the copy's end, whatever lies beyond that.
func checkTakesOver(dir string, want contents) error {
	l, err := openLog(dir, &wal.Options{MustExist: true, SegmentSize: segmentSize, Logger: quiet})
	if err != nil {
		return err
	}
	_, err = l.Append(nil)
	want.Records = slices.Concat(want.Records, []digest{digestOf(nil)})
	return errors.Join(err, l.Close(), checkSame(dir, want, false))
}

func update(dir, dst string, options wal.BackupOptions) error {
	source, err := wal.Open(dir, &wal.Options{ReadOnly: true, Logger: quiet})
	if err != nil {
		return err
	}
	options.Update = true
	return errors.Join(source.Backup(context.Background(), dst, &options), source.Close())
}

// updateRun is a history of a backup. Other histories cut the power while the log itself changes.
type updateRun struct {
	*run
	expect updateExpectation
	copied contents // as a reader sees it
}

func playUpdates(r *run) {
	h := &updateRun{run: r, expect: updateExpectation{Volume: r.volume, History: r.oneIn(2)}}
	for range 6 {
		if !h.update(h.changeLog()) {
			return
		}
	}
}

// changeLog returns what the log then holds.
func (h *updateRun) changeLog() contents {
	options := wal.Options{SegmentSize: segmentSize, Logger: quiet}
	h.pickPacking(&options)
	l, err := openLog(h.machine.Path(h.volume, logDir), &options)
	h.must(err)
	defer l.Close()
	for range h.IntN(5) {
		first, next := l.Bounds()
		index := first + h.Uint64N(next-first+1)
		switch n := h.IntN(12); {
		case n < 6:
			_, err = l.Append(h.bytes(16+h.IntN(100)), h.bytes(16+h.IntN(segmentSize/2)), h.bytes(16+h.IntN(segmentSize/2)))
		case n < 9:
			if limit := min(h.copied.next(), next); h.expect.History || h.oneIn(2) {
				index = []uint64{min(index, limit), limit}[h.IntN(2)]
			}
			err = l.TruncateFront(index)
		case n < 10:
			err = l.TruncateBack(index)
		case n < 11 || h.expect.History:
			err = l.Skip(next + 3)
		default:
			err = l.Reset(index)
		}
		h.must(err)
	}
	c, err := contentsOf(l)
	h.must(err)
	h.note("the log holds [%d, %d)", c.First, c.next())
	return c
}

// update returns false if the copy's history cannot go on.
func (h *updateRun) update(log contents) bool {
	e, dst := &h.expect, h.machine.Path(crashsim.Disk, copyDir)
	e.Want, e.Cut = log, nil
	if past := int(min(log.First, h.copied.next()) - h.copied.First); e.History && h.copied.First > 0 && past > 0 {
		e.Want.First, e.Want.Records = h.copied.First, slices.Concat(h.copied.Records[:past], log.Records)
	}
	if last := h.copied.next() - 1; len(e.Earlier) == 1 && e.Exists && last >= log.First {
		if data := h.read(dst, last); data != nil && !log.has(last, digestOf(data)) {
			e.Cut, e.CutAt, e.Stored = data, last, data
			if isPacked(dst) {
				e.Stored = h.lastStored(dst)
			}
		}
	}
	options := wal.BackupOptions{History: e.History, Workers: 1 + h.IntN(2), Direct: h.oneIn(3), BlockSize: 16 << 10 << h.IntN(3)}
	h.note("Update with %+v", options)
	var err error
	h.injected.Store(false)
	h.reach = 60
	moments := h.watch(h.oneIn(4), func() { err = update(h.machine.Path(h.volume, logDir), dst, options) })
	if e.History && errors.Is(err, wal.ErrNotFound) && !h.injected.Load() {
		return false
	}
	h.require(err == nil || h.injected.Load(), "with no fault: %v", err)
	e.Unsure = err != nil || !e.Exists || len(e.Earlier) > 1
	during, after := *e, *e
	if err == nil {
		after.Exists, after.Earlier = true, nil
	}
	h.examine("Update", "auto", moments, func(at moment) expectation {
		if at.call == "" {
			return after
		}
		return during
	})
	if *e = after; h.oneIn(3) {
		at := h.pickMoment(moments)
		if h.oneIn(2) {
			at = moments[max(0, len(moments)-2-h.IntN(4))]
		}
		h.note("killed before %q", at.call)
		h.reboot(at.state, false)
		*e = during
	}
	e.Earlier = slices.Concat(e.Earlier, []contents{e.Want})
	h.copied, err = load(dst, wal.Options{ReadOnly: true, Logger: quiet})
	h.require(err == nil || !e.Exists && errors.Is(err, fs.ErrNotExist), "the copy: %v", err)
	return true
}

// read returns nil if the log has no such record.
func (h *updateRun) read(dir string, index uint64) []byte {
	l, err := openLog(dir, &wal.Options{ReadOnly: true, Logger: quiet})
	h.must(err)
	defer l.Close()
	data, _ := l.Read(index)
	return data
}

func TestUpdates(t *testing.T) {
	histories := 0
	explore([]func(*run){playUpdates}, nil, func(seed uint64, _ *run, v *violation) bool {
		if histories++; v != nil {
			t.Errorf("seed %d: %s\n%s", seed, v.Message, strings.Join(v.Trace, "\n"))
		}
		return v != nil || histories >= *minHistories/4
	})
}
