package wal_test

import (
	"bytes"
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/wal/internal/format"
)

var (
	salvageSeeds     = flag.Int("salvage-seeds", 16, "how many logs TestSalvageOfRandomDamage makes")
	firstSalvageSeed = flag.Int("salvage-first-seed", 0, "the seed of its first log")
)

func TestSalvageOfRandomDamage(t *testing.T) {
	for seed := range *salvageSeeds {
		seed += *firstSalvageSeed
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			root := testenv.MemDir(t)
			h := &history{t: t, random: rand.New(rand.NewPCG(uint64(seed), 15)), root: root, dir: filepath.Join(root, "log")}
			h.contents, h.givenUp = contents{first: 1, next: 1, records: map[uint64][]byte{}}, map[uint64][]byte{}
			h.packed, h.keyed = seed%3 > 0, seed%3 == 2
			for _, steps := range []int{25, 4} { // the second round damages what the first has mended
				h.live(steps)
				w := survey(h)
				w.harm()
				w.salvage()
			}
			h.live(3)
			h.healEarlierLosses()
		})
	}
}

// storedRecord is where a record, or its pack, lay before the damage.
type storedRecord struct {
	index, epoch uint64
	path         string
	from, to     int64
	buffered     bool // the segment may not have it
}

// wreck is one round of damage to a history's log.
type wreck struct {
	*history
	state         *format.Control
	paths         []string // of the segments, up to the one that the log ends in
	stored        []storedRecord
	before, after map[string][]byte
	bad           *badPages
	lostControl   bool
}

func survey(h *history) *wreck {
	w := &wreck{history: h, before: filesOf(h.t, h.dir)}
	var err error
	w.state, err = format.ParseControl(w.before[filepath.Join(h.dir, "control")])
	require.NoError(h.t, err)
	log := openLog(h.t, h.dir, withPacking(wal.Options{ReadOnly: true}, 0, h.keyed))
	defer log.Close()
	requireHolds(h.t, h.contents, readThrough(h.t, log))
	for _, s := range log.Segments() {
		w.paths = append(w.paths, s.Path)
	}
	units := unitsIn(h.t, w.paths)
	for _, index := range h.indexes() {
		r := storedRecord{index: index, path: w.paths[len(w.paths)-1], epoch: w.state.Epoch}
		if u := unitOf(units, index, h.records[index]); u.path != "" {
			r.path, r.from, r.to, r.epoch = u.path, u.from, u.to, u.Epoch
		}
		r.buffered = w.state.Buffer.Path != "" && r.epoch == w.state.Epoch
		require.True(h.t, r.to > 0 || r.buffered, "record %d is in no segment", index)
		w.stored = append(w.stored, r)
	}
	return w
}

func (w *wreck) harm() {
	w.bad = mountBadPages(w.t, w.dir)
	for range 1 + w.random.IntN(5) {
		if paths := segmentPaths(w.t, w.dir); len(paths) > 0 {
			w.harmSegment(paths[w.random.IntN(len(paths))])
		}
	}
	if w.lostControl = w.oneIn(5) && len(segmentPaths(w.t, w.dir)) > 0; w.lostControl {
		w.t.Log("lose the control file")
		w.forgot = true
		if path := filepath.Join(w.dir, "control"); w.oneIn(2) {
			require.NoError(w.t, os.Remove(path))
		} else {
			overwriteAt(w.t, path, 0, make([]byte, format.ControlSize))
		}
	}
	w.after = filesOf(w.t, w.dir)
}

func (w *wreck) harmSegment(path string) {
	size := int64(len(contentOf(w.t, path)))
	if size == 0 {
		return
	}
	offset := w.random.Int64N(size)
	inside := slices.DeleteFunc(slices.Clone(w.stored), func(r storedRecord) bool { return r.path != path })
	switch n := w.random.IntN(8); {
	case n == 0:
		offset = w.random.Int64N(format.SegmentHeaderSize)
	case n == 1:
		offset = size - 1
	case len(inside) == 0:
	case n == 2: // a seal or a gap
		offset = inside[len(inside)-1].to + w.random.Int64N(format.Line)
	case n < 6:
		offset = inside[w.random.IntN(len(inside))].from + w.random.Int64N(2*format.Line) - format.Line
	}
	offset = max(0, min(offset, size-1))
	kind := []string{"bit", "bit", "bit", "bit", "zeros", "zeros", "noise", "unreadable", "cut", "missing"}[w.random.IntN(10)]
	w.t.Logf("%s in %s at %d", kind, path[len(path)-8:], offset)
	switch start := offset &^ 511; kind {
	case "bit":
		xorByte(w.t, path, offset, 1<<w.random.IntN(8))
	case "zeros", "noise":
		block := make([]byte, min(512<<w.random.IntN(6), size-start))
		for i := 0; i < len(block) && kind == "noise"; i++ {
			block[i] = byte(w.random.Uint32())
		}
		overwriteAt(w.t, path, start, block)
	case "unreadable":
		w.bad.add(path, offset)
	case "cut":
		w.bad.Delete(path)
		require.NoError(w.t, os.Truncate(path, offset))
	case "missing":
		require.NoError(w.t, os.Remove(path))
	}
}

func (w *wreck) untouched(path string, from, to int64) bool {
	return to <= int64(len(w.after[path])) && bytes.Equal(w.before[path][from:to], w.after[path][from:to]) && !w.bad.overlap(path, from, to)
}

func (w *wreck) hasHeader(path string) bool { return w.untouched(path, 0, format.SegmentHeaderSize) }

func (w *wreck) intact(r storedRecord) bool {
	return w.hasHeader(r.path) && w.untouched(r.path, r.from, r.to)
}

// neverCut reports whether what is left shows that the i-th record is not one that was truncated.
func (w *wreck) neverCut(i int) bool {
	r, size := w.stored[i], int64(len(w.before[w.stored[i].path]))
	if !w.lostControl && (r.epoch == w.state.Epoch || r.path == w.paths[len(w.paths)-1]) {
		return true
	}
	indexed := r.path != w.paths[len(w.paths)-1] && w.untouched(r.path, format.DataEnd(size), size)
	return slices.ContainsFunc(w.stored[i+1:], func(later storedRecord) bool {
		if later.path == r.path {
			return indexed && later.from >= r.from+format.Stride(size)
		}
		return later.epoch == r.epoch && w.intact(later) && !later.buffered
	})
}

// owed returns the records that must stay as they are, and those that must come back from the backups.
func (w *wreck) owed(backups []keptBackup) (kept, healed map[uint64]bool) {
	kept, healed = map[uint64]bool{}, map[uint64]bool{}
	for i, r := range w.stored {
		reached := i > 0 && kept[w.stored[i-1].index] && w.stored[i-1].path == r.path && w.untouched(r.path, w.stored[i-1].from, max(r.from, w.stored[i-1].from))
		if r.buffered && w.lostControl || !reached && !w.neverCut(i) || !w.hasHeader(r.path) {
			continue
		}
		kept[r.index] = w.intact(r)
		// Its CRC is left, or all that the CRC covers.
		recognized := w.untouched(r.path, r.from, r.from+4) || w.untouched(r.path, r.from+4, r.to) && !w.bad.overlap(r.path, r.from, r.to)
		healed[r.index] = recognized && !w.lostControl && slices.ContainsFunc(backups, func(b keptBackup) bool { return w.shares(b, r) })
	}
	for _, b := range backups {
		proven := false
		for _, r := range slices.Backward(w.stored) {
			proven = proven || kept[r.index] && w.shares(b, r)
			// Without the control file, nothing says that the log began before its first intact record.
			healed[r.index] = healed[r.index] || proven && w.shares(b, r) && !w.lostControl
		}
	}
	return kept, healed
}

func (w *wreck) shares(b keptBackup, r storedRecord) bool {
	return bytes.Equal(b.records[r.index], w.records[r.index])
}

func (w *wreck) salvage() {
	t, how := w.t, wal.SalvageOptions{NoCopy: w.oneIn(2)}
	backups := slices.DeleteFunc(slices.Clone(w.backups), func(keptBackup) bool { return w.oneIn(2) })
	for _, b := range backups {
		how.From = append(how.From, b.dir)
	}
	t.Log("salvage from", how.From)
	kept, healed := w.owed(backups)
	changed := map[uint64]bool{}
	for _, r := range w.stored {
		changed[r.index] = !r.buffered && !w.untouched(r.path, r.from, r.to)
	}
	if !w.lostControl {
		w.requireRight(readStored(t, w.dir), kept)
	}

	report := salvaged(t, w.dir, &wal.Options{BufferPath: w.state.Buffer.Path}, how)
	t.Logf("%+v", report)
	got := readStored(t, w.dir)
	w.requireRight(got, kept)
	require.Equal(t, [2]uint64{got.first, got.next}, [2]uint64{report.First, report.Next})
	for _, r := range w.stored {
		_, present := got.records[r.index]
		wasHealed, lost := inRanges(report.Healed, r.index), inRanges(report.Lost, r.index)
		switch {
		case healed[r.index] && !present:
			t.Fatalf("%+v was not healed", r)
		case wasHealed && (!present || kept[r.index]) || present && changed[r.index] && !wasHealed && !w.lostControl:
			t.Fatalf("Healed is wrong about %+v", r)
		case lost == present && (lost || !w.lostControl):
			t.Fatalf("Lost is wrong about %+v", r)
		}
	}
	if !w.lostControl {
		require.Equal(t, between(min(w.first, got.first), w.next, got.indexes()), joined(t, report.Lost, report.Gaps))
	}

	again, err := wal.Salvage(t.Context(), w.dir, nil, &how)
	require.NoError(t, err)
	again.Warnings = slices.DeleteFunc(again.Warnings, func(w string) bool { return strings.Contains(w, "moved the first index") })
	require.Empty(t, again.Warnings)
	again.Warnings = nil
	require.Equal(t, wal.Report{First: got.first, Next: got.next, LostFrom: got.next, LostTo: got.next, Gaps: got.gaps}, again)
	w.bad.unmount()
	for index, data := range w.records {
		w.givenUp[index] = data
	}
	if w.keyed && w.lostControl && len(got.records) == 0 { // nothing may be left to say that there was a key
		require.NoError(t, openLog(t, w.dir, withPacking(wal.Options{SegmentSize: smallSegment}, 0, true)).Close())
	}
	w.contents = requireWhole(t, w.dir, got)
	w.keep(w.first, w.next)
}

// healEarlierLosses salvages an undamaged log from all its backups.
func (h *history) healEarlierLosses() {
	var how wal.SalvageOptions
	for _, b := range h.backups {
		how.From = append(how.From, b.dir)
	}
	report := salvaged(h.t, h.dir, nil, how)
	h.t.Logf("%+v", report)
	require.Empty(h.t, report.Lost)
	for index, data := range h.givenUp {
		inBackup := slices.ContainsFunc(h.backups, func(b keptBackup) bool { return bytes.Equal(b.records[index], data) })
		owed := inBackup && !h.forgot && index >= h.first && h.records[index] == nil
		if inRanges(report.Healed, index) {
			h.records[index], h.first = data, min(h.first, index)
		} else if owed {
			h.t.Fatalf("record %d was not healed", index)
		}
	}
	if len(report.Healed) > 0 {
		requireExactSizes(h.t, h.dir)
	}
	requireWhole(h.t, h.dir, h.contents)
}

// requireRight checks that the records which are owed are there, and that none is wrong or has come back.
func (w *wreck) requireRight(got contents, owed map[uint64]bool) {
	w.t.Helper()
	var lastOwed uint64
	for _, r := range w.stored {
		if owed[r.index] {
			if lastOwed = r.index; got.records[r.index] == nil {
				w.t.Fatalf("the intact %+v is gone", r)
			}
		}
	}
	for index, data := range got.records {
		mayBeBack := w.lostControl && (index < w.first || index > lastOwed)
		if !mayBeBack && !bytes.Equal(w.records[index], data) && (w.records[index] != nil || !bytes.Equal(w.givenUp[index], data)) {
			w.t.Fatalf("record %d is %.20q, and was %.20q", index, data, w.records[index])
		}
	}
	if !w.lostControl {
		require.Equal(w.t, w.next, got.next)
	} else if len(w.stored) > 0 {
		require.Greater(w.t, got.next, w.stored[len(w.stored)-1].index, "indexes would be given out again")
	}
}

// joined returns the union of ranges that must not overlap.
func joined(t *testing.T, a, b []wal.Range) (all []wal.Range) {
	for _, r := range slices.SortedFunc(slices.Values(slices.Concat(a, b)), func(x, y wal.Range) int { return cmp.Compare(x.First, y.First) }) {
		if last := len(all) - 1; last >= 0 && all[last].Next >= r.First {
			require.Equal(t, all[last].Next, r.First, "%v and %v overlap", a, b)
			all[last].Next = r.Next
		} else {
			all = append(all, r)
		}
	}
	return all
}
