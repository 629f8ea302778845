package crashtest

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/crashsim"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/walfile"
)

// kill is a moment from which a history can go on.
type kill struct {
	moment
	expect logExpectation
}

// retry runs first, and then runs second after a kill at each of first's barriers in turn. What
// the killed call wrote then looks done, and is not durable. Chance alone seldom gets there.
func (h *logRun) retry(first, second func()) {
	first()
	for _, k := range h.kills {
		h.note("from a kill before %q:", k.call)
		h.abandon()
		h.reboot(k.state, false)
		h.expect = k.expect
		h.unbind()
		second()
	}
}

func retryCreation(r *run) {
	h := newLogRun(r)
	defer h.abandon()
	h.retry(h.open, h.open)
}

// retryPreallocation fills the free files of a killed Open, with writes that each make only their own bytes durable.
func retryPreallocation(r *run) {
	r.volume = crashsim.Disk
	h := newLogRun(r)
	defer h.abandon()
	h.insist = func(o *wal.Options) { o.Preallocate = 0 }
	h.open()
	h.close()
	h.insist = func(o *wal.Options) {
		o.Method, o.SegmentSize, o.Preallocate = walfile.OpenDatasync, segmentSize, 2*segmentSize
	}
	h.retry(h.open, func() {
		h.open()
		for range 2 {
			h.appendCall("Append, one", &call{records: [][]byte{h.randomBytes(segmentSize * 2 / 3)}})
		}
	})
}

func retryRepair(kind harm) func(*run) {
	return func(r *run) {
		h := newLogRun(r)
		defer h.abandon()
		h.open()
		h.retry(h.setMeta, h.open)
		h.appendMany()
		if h.oneIn(2) {
			h.appendOversized()
		}
		h.damageBy(kind)
		h.retry(h.repair, h.repair)
		h.open()
		h.appendMany()
	}
}

// repairAfterKill loses the spare segment of a killed writer, so that Repair or Salvage keeps a commit
// that was never synced.
func repairAfterKill(r *run) {
	h := newLogRun(r)
	defer h.abandon()
	h.insist = func(o *wal.Options) { o.Preallocate = 0 } // in DiskBytes free files would pass for the spare segment
	h.open()
	h.appendCall("Append, one", &call{records: [][]byte{h.randomBytes(segmentSize / 2)}})
	h.await("a spare segment", func() bool { return h.log.Stats().DiskBytes != segmentSize })
	h.retry(func() { h.appendCall("Append, one", &call{records: [][]byte{h.randomBytes(2000)}}) }, func() {
		names, err := vfs.ReadDir(h.dir())
		h.must(err)
		names = slices.DeleteFunc(names, func(name string) bool { return !format.IsSegmentName(name) })
		h.note("remove the spare segment")
		h.must(vfs.Remove(filepath.Join(h.dir(), names[len(names)-1])))
		h.must(vfs.SyncDir(h.dir()))
		if h.expect.Damaged = true; h.oneIn(2) {
			h.retry(h.repair, h.openIfSound)
			return
		}
		h.expect.Salvage = &salvaging{}
		h.retry(h.salvage, h.openIfSound)
	})
}

// openIfSound is a user who takes an interrupted Repair or Salvage for done, as the damage no longer shows.
func (h *logRun) openIfSound() {
	report, err := wal.Verify(context.Background(), h.dir(), nil)
	if h.must(err); len(report.Damage) == 0 {
		h.open()
	}
}

func playRetries(r *run) {
	scripts := []func(*run){retryCreation, retryPreallocation, repairAfterKill, retryRepair(flipBit), retryRepair(cutShort), retryRepair(removeFile)}
	scripts[r.IntN(len(scripts))](r)
}

func TestRetryAfterKill(t *testing.T) {
	seeds := uint64(4)
	if testing.Short() {
		seeds = 1
	}
	for name, script := range map[string]func(*run){
		"the lock file keeps its block":     retryCreation,
		"the cut and what it keeps survive": retryRepair(flipBit),
		"a free file keeps its size":        retryPreallocation,
		"a restored length survives":        retryRepair(cutShort),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for seed := range seeds {
				if _, v := playScript(t, seed, nil, script); v != nil {
					require.Fail(t, v.Message, "seed %d\n%s", seed, strings.Join(v.Trace, "\n"))
				}
			}
		})
	}
}
