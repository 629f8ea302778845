package crashtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/crashsim"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/wal/internal/format"
)

// salvaging is how a damaged log is to be salvaged, however often that takes.
type salvaging struct {
	How        wal.SalvageOptions
	BufferPath string
	FillsGaps  bool // until it is done, the log may lack records and show no damage
}

func (s salvaging) run(dir string) (wal.Report, error) {
	return wal.Salvage(context.Background(), dir, &wal.Options{BufferPath: s.BufferPath, Logger: quiet}, &s.How)
}

// checkSalvaged salvages a log. One that shows no damage beforehand must already be right.
func (e logExpectation) checkSalvaged(dir string) error {
	report, err := wal.Verify(context.Background(), dir, nil)
	if err == nil && len(report.Damage) == 0 && !e.Salvage.FillsGaps {
		err = e.checkEachIndex(dir)
	}
	if err == nil {
		_, err = e.Salvage.run(dir)
	}
	if err != nil {
		return err
	}
	return e.checkSound(dir)
}

// checkSound checks a log for which Salvage has returned.
func (e logExpectation) checkSound(dir string) error {
	report, err := wal.Verify(context.Background(), dir, nil)
	if err == nil && len(report.Damage)+len(report.Warnings) > 0 {
		err = fmt.Errorf("after Salvage, Verify says %+v", report)
	}
	if err != nil {
		return err
	}
	return e.checkEachIndex(dir)
}

// checkEachIndex looks every index up, as an entry of a sparse index may lead into a new gap.
func (e logExpectation) checkEachIndex(dir string) error {
	l, err := openLog(dir, &wal.Options{ReadOnly: true, Logger: quiet})
	if err != nil {
		return err
	}
	got, err := contentsOf(l)
	for i := 0; i < len(got.Records) && err == nil; i++ {
		err = got.checkRead(l, i)
	}
	if err == nil {
		err = e.admits(got)
	}
	return errors.Join(err, l.Close())
}

func (h *logRun) salvage() {
	h.note("Salvage with %+v", *h.expect.Salvage)
	old := h.unbind()
	h.injected.Store(false)
	var err error
	h.reach = 200
	moments := h.do(func() { _, err = h.expect.Salvage.run(h.dir()) })
	h.reach = 0
	h.excuse(err)
	after := h.expect
	if after.Damaged = err != nil; err == nil {
		after.Vacant = old
	}
	h.conclude("Salvage", moments, h.expect, after)
}

func (h *logRun) damageForSalvage() {
	h.damageForSalvageBy([]harm{flipBit, flipBit, cutShort, removeFile, flipHeader}[h.IntN(5)])
}

// damageForSalvageBy harms acknowledged records of a log that was closed or killed. Whatever happens
// after that, the log must end up as a dry run says now.
func (h *logRun) damageForSalvageBy(kinds ...harm) {
	if h.injected.Load() || h.full {
		return
	}
	c := h.emptyRing(h.appendUnwatched(h.model().Log, h.bytes(40)))
	s := salvaging{How: wal.SalvageOptions{NoCopy: h.oneIn(3)}}
	if h.oneIn(2) {
		s.How.From = []string{h.machine.Path(crashsim.Disk, fmt.Sprint("to-heal-", len(h.trace)))}
		h.must(h.log.Backup(context.Background(), s.How.From[0], nil))
	}
	places := h.locate()
	if h.bound != "" || h.oneIn(2) { // or else only the published end vouches for the last victim
		c = h.appendUnwatched(c, h.bytes(40))
	}
	h.stop()
	h.writeBackEnds()

	victims, names := slices.Clone(places), map[string]bool{}
	h.Shuffle(len(victims), func(i, j int) { victims[i], victims[j] = victims[j], victims[i] })
	victims = slices.DeleteFunc(victims, func(p place) bool { // one in each file
		defer func() { names[p.name] = true }()
		return names[p.name]
	})
	victims = victims[:min(len(victims), len(kinds))]
	for i, victim := range victims {
		h.inflict(kinds[i], victim)
	}
	report := h.expectSalvage(s, c)
	h.require(len(report.Damage) > 0, "Salvage finds no damage")
	h.require(report.Next == c.next(), "Salvage would end the log at %d, not %d", report.Next, c.next())
	h.require(h.bound == "" || slices.Contains(kinds, removeFile) || !among(report.Lost, c.next()-1), "Salvage would lose the record in the buffer")
	for _, p := range places {
		// What follows damage in its file may have been cut, and so may be lost too.
		atRisk := false
		for i, victim := range victims {
			atRisk = atRisk || victim.name == p.name && (kinds[i] == removeFile || kinds[i] != flipHeader && victim.index <= p.index)
		}
		h.require(atRisk || !among(report.Lost, p.index), "Salvage would lose record %d, which is intact", p.index)
	}
	for i, victim := range victims {
		h.require(kinds[i] != flipBit || among(report.Healed, victim.index) == (s.How.From != nil), "Salvage is wrong about healing record %d", victim.index)
		if data, err := readFile(filepath.Join(h.dir(), victim.name)); err == nil && !s.How.NoCopy {
			h.expect.Kept[victim.name] = digestOf(data)
		}
	}
	if s.How.NoCopy && slices.Equal(kinds, []harm{flipBit}) {
		h.machine.SetFree(h.volume, 0)
		h.full = true
	}
}

func among(ranges []wal.Range, index uint64) bool {
	return slices.ContainsFunc(ranges, func(r wal.Range) bool { return index >= r.First && index < r.Next })
}

// writeBackEnds makes the published end durable, as time would. Without it, the end of a damaged log can be anyone's guess.
func (h *logRun) writeBackEnds() {
	paths := []string{filepath.Join(h.dir(), format.LockName)}
	if h.bound != "" {
		paths = append(paths, ringPath(h.machine, h.bound))
	}
	for _, path := range paths {
		h.rewrite(path, func([]byte) {})
	}
}

// rewrite durably changes the bytes of a file.
func (h *logRun) rewrite(path string, change func([]byte)) {
	data, err := readFile(path)
	h.must(err)
	change(data)
	f, err := vfs.Open(path, os.O_RDWR, 0)
	h.must(err)
	_, err = f.WriteAt(data, 0)
	h.must(errors.Join(err, f.Sync(), f.Close()))
}

// expectSalvage expects a log that held c to lose what a dry run says, and no more.
func (h *logRun) expectSalvage(s salvaging, c contents) wal.Report {
	dry := s
	dry.How.DryRun = true
	report, err := dry.run(h.dir())
	h.must(err)
	h.note("  a dry run: %+v", report)
	h.require(report.First >= c.First && report.First <= c.next(), "Salvage would begin the log at %d", report.First)
	c.Records = slices.Clone(c.Records)
	for i := range c.Records {
		if index := c.First + uint64(i); among(report.Lost, index) {
			c.Records[i] = noRecord
		} else {
			h.require(index >= report.First || c.Records[i] == noRecord, "Salvage would drop record %d without a word", index)
		}
	}
	c.First, c.Records = report.First, c.Records[report.First-c.First:]
	h.expect = h.expecting(settled(c))
	h.expect.Damaged, h.expect.Salvage, h.expect.Kept, h.expect.Rescued = true, &s, map[string]digest{}, nil
	return report
}

// loseControl destroys the control file of a log that has never been truncated, or puts back an older one.
func (h *logRun) loseControl(older []byte) {
	c := h.model().Log
	putsBack := h.oneIn(3)
	if putsBack { // which only a record in a segment can show
		c = h.emptyRing(c)
	}
	c = h.appendUnwatched(c, h.bytes(40))
	h.stop()
	s := salvaging{How: wal.SalvageOptions{NoCopy: h.oneIn(2)}}
	if h.bound != "" {
		s.BufferPath = ringPath(h.machine, h.bound)
	}
	path := filepath.Join(h.dir(), format.ControlName)
	if putsBack {
		h.note("put an older control file back")
		h.rewrite(path, func(data []byte) { copy(data, older) })
	} else {
		h.note("destroy the control file")
		h.destroy(path)
	}
	c.Meta = nil
	report := h.expectSalvage(s, c)
	h.require(len(report.Damage) == 1 && len(report.Lost) == 0, "more than the control file is lost")
}

// salvageAgain kills Salvage at each barrier and runs it again, then does the same after a failure, and goes on.
func (h *logRun) salvageAgain() {
	state, expect := h.machine.Kill(), h.expect
	h.sample = 0
	h.retry(h.salvage, func() {
		h.sample = 2 // the moments of all the second runs are too many
		h.salvage()
	})
	for range 3 {
		h.reboot(state, false)
		h.expect, h.faults = expect, true
		h.salvage()
		h.faults = false
		h.salvage()
	}
	h.machine.SetFree(h.volume, -1)
	h.full = false
	h.open()
	h.appendMany()
}

func retrySalvage(h *logRun) {
	h.sample = 1 // other histories examine what leads up to the damage
	h.open()
	h.close()
	older, err := readFile(filepath.Join(h.dir(), format.ControlName))
	h.must(err)
	h.open()
	h.retry(h.setMeta, h.open)
	for range 1 + h.IntN(3) {
		h.appendMany()
		[]func(){h.appendOversized, h.appendOversized, h.skip, h.appendOne}[h.IntN(4)]()
	}
	switch script := h.IntN(8); {
	case script < 2:
		h.loseControl(older)
	case script < 4:
		h.damageForSalvageBy(flipBit, []harm{flipBit, cutShort, removeFile, flipHeader}[h.IntN(4)])
	case script == 4 && h.ring != "":
		h.loseRingForSalvage()
	default:
		h.damageForSalvage()
	}
	h.salvageAgain()
}

// loseRingForSalvage is loseRing, after which a flush that was torn may leave gaps.
func (h *logRun) loseRingForSalvage() {
	if h.loseRing(); h.expect.Damaged {
		h.expect.Salvage, h.expect.Models[0].Porous = &salvaging{}, true
	}
}
