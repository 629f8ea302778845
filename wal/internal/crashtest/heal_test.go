package crashtest

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/crashsim"
	"github.com/pmemkit/pmem/wal"
)

// retryHealing loses records to a Salvage without a backup, may go on writing, and then heals them from one.
func retryHealing(h *logRun) {
	h.sample = 1 // other histories examine what leads up to the damage
	h.open()
	for range 1 + h.IntN(3) {
		h.appendMany()
		[]func(){h.appendOversized, h.appendOversized, h.skip, h.appendOne}[h.IntN(4)]()
	}
	c := h.emptyRing(h.appendUnwatched(h.model().Log, h.bytes(40)))
	backup := h.machine.Path(crashsim.Disk, "to-heal")
	healing := salvaging{How: wal.SalvageOptions{From: []string{backup}, NoCopy: h.oneIn(2)}, FillsGaps: true}
	h.must(h.log.Backup(context.Background(), backup, nil))
	places := h.locate()
	h.stop()
	h.writeBackEnds()
	victim := places[[]int{0, h.IntN(len(places)), len(places) - 1}[h.IntN(3)]]
	h.inflict([]harm{flipBit, cutShort, removeFile, removeFile}[h.IntN(4)], victim)

	if h.oneIn(4) { // the damage is healed at once
		h.expectSalvage(healing, c)
		h.salvageAgain()
		return
	}
	h.expectSalvage(salvaging{}, c)
	h.salvage()
	lossy := h.model().Log
	if h.oneIn(2) {
		h.open()
		h.appendMany()
		lossy = h.emptyRing(h.model().Log)
		h.stop()
		h.writeBackEnds()
	}
	c.Records = slices.Concat(c.Records, lossy.Records[c.next()-lossy.First:])
	report := h.expectSalvage(healing, c)
	h.require(len(report.Lost) == 0, "Salvage would lose %v", report.Lost)
	h.salvageAgain()
}

func playHealing(r *run) {
	h := newLogRun(r)
	defer h.abandon()
	retryHealing(h)
}

func requireKept(t *testing.T, seed uint64, script func(*run)) {
	t.Helper()
	r, v := playScript(t, seed, nil, script)
	if v != nil {
		require.Fail(t, v.Message, "seed %d\n%s", seed, strings.Join(v.Trace, "\n"))
	}
	t.Logf("seed %d: %d distinct crash states", seed, len(r.states))
}

func TestPowerCutsWhileHealing(t *testing.T) {
	seeds := uint64(*minHistories) / 3
	if testing.Short() {
		seeds = 2
	}
	for seed := range seeds {
		requireKept(t, *firstSeed+seed, playHealing)
	}
}

// healLastSegment heals a gap that no record follows, from a backup that lacks some of the last records.
func healLastSegment(r *run, lacking int) {
	h := newLogRun(r)
	defer h.abandon()
	h.sample = 1
	h.open()
	h.appendOne()
	h.appendOversized()
	c := h.model().Log
	backup := h.machine.Path(crashsim.Disk, "to-heal")
	h.must(h.log.Backup(context.Background(), backup, nil))
	places := h.locate()
	all := c
	for range lacking {
		all = h.appendUnwatched(all, h.bytes(40))
	}
	h.expect = h.expecting(settled(all))
	h.close()
	h.inflict(removeFile, places[len(places)-1])
	h.expectSalvage(salvaging{}, all)
	h.salvage()

	c.Records = slices.Concat(c.Records, slices.Repeat([]digest{noRecord}, lacking))
	h.expectSalvage(salvaging{How: wal.SalvageOptions{From: []string{backup}}, FillsGaps: true}, c)
	h.sample = 0
	h.salvage()
}

func TestPowerCutsWhileHealingAGapAtTheEnd(t *testing.T) {
	for lacking := range 2 {
		requireKept(t, *firstSeed, func(r *run) { healLastSegment(r, lacking) })
	}
}
