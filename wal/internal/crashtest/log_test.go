package crashtest

import (
	"bytes"
	"errors"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/crashsim"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/wal/internal/format"
)

// logRun is a history of one log.
type logRun struct {
	*run
	log    *wal.Log // nil while closed
	expect logExpectation
	acked  atomic.Uint64 // the index after the last record acknowledged in this operation

	faults, fills bool // what this history has in store
	full          bool // the volume has a limit
	crashOdds     int  // one operation in this many ends in a crash; 0 is none

	buffering

	kills []kill // one for each barrier of the latest operation

	insist func(*wal.Options) // if not nil, overrides what chance picks for Open
}

func newLogRun(r *run) *logRun {
	h := &logRun{run: r, expect: logExpectation{Volume: r.volume, Models: []model{settled(contents{First: 1})}}}
	r.seen = h.readable
	return h
}

func playLog(r *run) { newLogRun(r).wander(30) }

// playWorkloads goes from small commits, for which segments are zeroed, to large ones, for which they are not, and back.
func playWorkloads(r *run) {
	r.volume = crashsim.Disk
	h := newLogRun(r)
	phase := func(calls, size int) func() {
		return func() {
			for i := 0; i < calls && h.log != nil; i++ {
				h.appendCall("Append, a run", &call{records: [][]byte{h.bytes(size)}})
			}
		}
	}
	h.wander(8, slices.Repeat([]func(){phase(10, 4000), phase(3, 25_000)}, 20)...)
}

// wander takes steps at random, among the usual operations and some more.
func (h *logRun) wander(steps int, more ...func()) {
	r := h.run
	h.faults, h.fills, h.crashOdds = r.oneIn(3), r.oneIn(4), 3+r.IntN(8)
	defer h.abandon()
	if r.oneIn(2) { // as a user would, with no sync
		r.must(r.machine.Mkdir(r.machine.Path(r.volume, "data"), 0o700))
	}
	operations := []func(){
		h.appendOne, h.appendOne, h.appendOne, h.appendMany, h.appendMany, h.appendMany, h.appendOversized,
		h.appendAsync, h.appendAsync, h.appendContext,
		h.truncateFront, h.truncateFront, h.truncateBack, h.truncateBack, h.reset, h.setMeta, h.setMeta,
		h.skip, h.skip, h.close, h.readOnly, h.damage, h.damageForSalvage, h.backup, h.purge,
	}
	operations = append(operations, more...)
	if h.crowded { // few histories are, so they make the most of it
		operations = append(operations, slices.Repeat([]func(){h.appendConcurrently}, 14)...)
	}
	for range steps {
		if h.fills && h.oneIn(5) {
			h.fill()
		}
		switch {
		case h.expect.Damaged && h.expect.Salvage != nil:
			h.machine.SetFree(h.volume, -1)
			h.full = false
			h.salvage()
		case h.expect.Damaged:
			h.repair()
		case h.log != nil:
			operations[r.IntN(len(operations))]()
		case h.expect.Exists && h.oneIn(8):
			h.readOnly()
		default:
			h.open()
		}
	}
}

func (h *logRun) dir() string { return h.machine.Path(h.volume, logDir) }

// model returns the one model of an open log.
func (h *logRun) model() model { return h.expect.Models[0] }

// readable returns the index after the last record that a reader could see, in this process or another.
func (h *logRun) readable(s *crashsim.State) uint64 {
	if h.log == nil {
		return 0
	}
	_, next := h.log.Bounds()
	return max(next, h.acked.Load(), h.published(s))
}

func (h *logRun) published(s *crashsim.State) (next uint64) {
	peek := func(n int, name string) []byte {
		return s.Peek(n, strings.Split(path.Join(h.volume, logDir, name), "/")...)
	}
	slots := peek(format.ControlSize, format.ControlName)
	state, err := format.ParseControl(slots)
	if err != nil || !bytes.HasPrefix(slots[format.SlotBlock:], slots[:format.SlotHeadSize]) {
		return 0
	}
	consider := func(lines []byte, key uint64) {
		if end, ok := format.ParseKeyedEnds((*[2 * format.Line]byte)(lines), key); ok && end.Epoch == state.Epoch {
			next = max(next, end.Durable.Index)
		}
	}
	consider(peek(2*format.Line, format.LockName), 0)
	if ring, ok := strings.CutPrefix(state.Buffer.Path, h.root+string(filepath.Separator)); ok {
		consider(s.Peek(format.RingStart, strings.Split(ring, string(filepath.Separator))...)[format.RingEnds:], format.EndKey(state.Buffer.Nonce))
	}
	return next
}

func (h *logRun) abandon() {
	h.machine.Intercept(nil)
	if h.log != nil {
		_ = h.log.Close() // its machine has no future
		h.log = nil
	}
}

func (h *logRun) fill() {
	free := []int64{-1, 0, 0, 4096, segmentSize, 2 * segmentSize}[h.IntN(6)]
	if h.expect.Exists {
		h.note("%d bytes are free", free)
		h.machine.SetFree(h.volume, free)
		h.full = free >= 0
	}
}

func (h *logRun) do(operation func()) []moment {
	h.acked.Store(0)
	return h.watch(h.faults && (h.reach > 0 || h.oneIn(4)), operation)
}

// excuse requires that an error comes from an injected fault, and says so.
func (h *logRun) excuse(err error) {
	if err != nil {
		h.note("  %v", err)
		h.require(h.injected.Load(), "with no fault: %v", err)
		h.require(errors.Is(err, syscall.EIO) || errors.Is(err, syscall.ENOSPC), "the cause is lost: %v", err)
		h.require(!errors.Is(err, wal.ErrCorrupt), "a fault is taken for damage: %v", err)
	}
}

// conclude checks an operation's moments against during, and its end against after. The history
// then goes on from its end, or from a crash in it, in which case conclude returns false.
func (h *logRun) conclude(operation string, moments []moment, during, after logExpectation) bool {
	expect := func(at moment) logExpectation {
		e := during
		if at.call == "" {
			e = after
		}
		e.Models = slices.Clone(e.Models)
		for i, m := range e.Models {
			e.Models[i] = m.durableTo(at.seen)
		}
		return e
	}
	h.examine(operation, h.label(), moments, func(at moment) expectation { return expect(at) })
	after.Vacant = "" // a later Open may take it
	h.kills = nil
	for _, at := range moments {
		if at.call.Barrier() {
			h.kills = append(h.kills, kill{at, expect(at)})
		}
	}
	odds := h.crashOdds
	if operation == "Repair" || operation == "Salvage" || operation == "Open" {
		odds = min(odds, 3)
	}
	if odds == 0 || !h.oneIn(odds) {
		h.expect = expect(moments[len(moments)-1])
		return true
	}
	at, powerLost := h.pickMoment(moments), h.oneIn(3)
	h.note("killed before %q; power lost: %t", at.call, powerLost)
	h.abandon()
	h.reboot(at.state, powerLost)
	h.expect = expect(at)
	return false
}

func (h *logRun) expecting(models ...model) logExpectation {
	e := h.expect
	e.Models = models
	return e
}

// retire checks that a failure is final, and closes the log.
func (h *logRun) retire() {
	var appendErr, metaErr, closeErr error
	moments := h.watch(false, func() {
		_, appendErr = h.log.Append([]byte("after the failure"))
		metaErr = h.log.SetMeta("after the failure", []byte{1})
		closeErr = h.log.Close()
	})
	h.log = nil
	for _, err := range []error{appendErr, metaErr, closeErr} {
		h.require(errors.Is(err, wal.ErrFailed), "after a failure, a call returned %v", err)
	}
	h.conclude("Close, failed", moments, h.expect, h.expect)
}

func (h *logRun) open() {
	if h.oneIn(3) {
		h.machine.Evict()
	}
	h.method = pickMethod(h.Rand, h.volume)
	options := wal.Options{Method: h.method, SegmentSize: segmentSize << (h.IntN(8) / 7), KeepCache: h.oneIn(2), Owner: h.expect.Owner, Logger: quiet}
	if h.oneIn(6) && !h.full {
		options.Preallocate = segmentSize * int64(2+h.IntN(4)) / 2
	}
	h.pickPacking(&options)
	if h.insist != nil {
		h.insist(&options)
		h.method = options.Method
	}
	h.note("Open with %v on %s", h.method, h.volume)
	h.expect.Salvage = nil // its promises end here
	old := h.unbind()
	h.pickBuffer(&options)
	h.injected.Store(false)
	var l *wal.Log
	var err error
	moments := h.do(func() { l, err = openLog(h.dir(), &options) })
	// A buffer on the full volume may find no room.
	if !h.full || h.ring != h.volume || !vfs.IsFull(err) {
		h.excuse(err)
	}
	operation, after := "Open", h.expect
	if !h.expect.Exists {
		operation = "Open, new"
	}
	if err == nil {
		h.log, h.method = l, l.Stats().Method
		got, err := contentsOf(l)
		h.must(err)
		h.must(h.expect.admits(got))
		h.must(h.expect.checkKept(h.dir()))
		after = logExpectation{Volume: h.volume, Buffered: h.expect.Buffered, Exists: true, Models: []model{settled(got)}}
		after.Owner, after.RolledBack = h.expect.Owner, h.expect.RolledBack
		after.Labelled = after.Owner != "" && got.First < got.next()
		if h.bound = h.ring; old != h.ring {
			after.Vacant = old
		}
		h.require(l.Stats().Buffer.Path == options.BufferPath, "the buffer is %q", l.Stats().Buffer.Path)
		h.note("  it holds [%d, %d)", got.First, got.next())
	}
	if !h.conclude(operation, moments, h.expect, after) {
		h.unbind()
	}
}

func (h *logRun) close() {
	h.note("Close")
	old := h.unbind()
	var err error
	moments := h.do(func() { err = h.log.Close() })
	h.log = nil
	h.excuse(err)
	after := h.expect
	if err == nil {
		after = h.expecting(settled(h.model().Log))
		after.Vacant = old
	}
	h.conclude("Close", moments, h.expect, after)
}

// change runs an operation that commits the queue and then turns the log into changed, or not.
func (h *logRun) change(operation string, changed contents, call func() error) {
	var err error
	moments := h.do(func() { err = call() })
	h.excuse(err)
	during := h.expecting(h.model(), settled(changed))
	after, failed := h.expect, errors.Is(err, wal.ErrFailed)
	switch {
	case err == nil:
		after = h.expecting(settled(changed))
	case failed:
		after = during
	}
	if h.conclude(operation, moments, during, after) && failed {
		h.retire()
	}
}

// pickIndex returns an index from the first to the next, and favours both ends.
func (h *logRun) pickIndex() (index uint64, offset int) {
	c := h.model().Log
	offset = max(0, min(h.IntN(len(c.Records)+3)-1, len(c.Records)))
	return c.First + uint64(offset), offset
}

func (h *logRun) truncateFront() {
	c := h.model().Log
	first, offset := h.pickIndex()
	if offset == 0 && len(c.Records) > 0 {
		first, offset = c.next(), len(c.Records)
	}
	h.note("TruncateFront(%d)", first)
	h.change("TruncateFront", contents{first, c.Records[offset:], c.Meta}, func() error { return h.log.TruncateFront(first) })
}

func (h *logRun) truncateBack() {
	c := h.model().Log
	next, offset := h.pickIndex()
	h.note("TruncateBack(%d)", next)
	h.change("TruncateBack", contents{c.First, c.Records[:offset], c.Meta}, func() error { return h.log.TruncateBack(next) })
}

func (h *logRun) reset() {
	c := h.model().Log
	next := 1 + h.Uint64N(c.next()+20)
	h.note("Reset(%d)", next)
	h.change("Reset", contents{First: next, Meta: c.Meta}, func() error { return h.log.Reset(next) })
}

func (h *logRun) setMeta() {
	c := h.model().Log
	key, meta := string(rune('a'+h.IntN(2))), map[string]digest{}
	maps.Copy(meta, c.Meta)
	var value []byte
	if delete(meta, key); !h.oneIn(4) {
		value = h.bytes(h.IntN(wal.MaxMetaSize/2 - 8)) // long enough for a slot to tear
		meta[key] = digestOf(value)
	}
	h.note("SetMeta(%q, %d bytes)", key, len(value))
	h.change("SetMeta", contents{c.First, c.Records, meta}, func() error { return h.log.SetMeta(key, value) })
}

// readOnly reads and verifies the log, beside its writer if it has one.
func (h *logRun) readOnly() {
	h.note("ReadOnly and Verify")
	var got contents
	var err error
	moments := h.watch(false, func() {
		if got, err = load(h.dir(), wal.Options{ReadOnly: true, Logger: quiet}); err == nil {
			err = h.expect.checkUnopened(h.dir())
		}
	})
	h.must(err)
	h.must(h.expect.admits(got))
	after := h.expect
	if h.log != nil {
		after = h.expecting(h.model().durableTo(got.next()))
	} else {
		h.require(len(moments) == 1, "a reader made the call %q", moments[0].call)
	}
	h.conclude("ReadOnly, Verify", moments, h.expect, after)
}

// refused reports whether err is a lawful refusal for want of space.
func (h *logRun) refused(err error) bool {
	return h.full && errors.Is(err, wal.ErrFull) && vfs.IsFull(err) && !errors.Is(err, wal.ErrFailed)
}

func TestSomeHistoryGoesFromZeroedSegmentsToUnzeroedOnesAndBack(t *testing.T) {
	var kinds strings.Builder // z for a segment that was zeroed, and u for one that was not
	for seed := uint64(1); seed < 60; seed++ {
		r, v := playScript(t, seed, nil, func(r *run) {
			r.unchecked = true
			r.observe = func(c crashsim.Call) {
				switch {
				case c.Op == crashsim.OpCreate && path.Ext(c.Path) == ".wal":
					kinds.WriteString("u")
				case c.Op == crashsim.OpWriteback && strings.HasSuffix(kinds.String(), "u"):
					kinds.WriteString("z")
				}
			}
			playWorkloads(r)
		})
		require.Nil(t, v, r.trace)
		kinds.WriteString(" ")
	}
	assert.Regexp(t, "zu+z", strings.ReplaceAll(kinds.String(), "uz", "z"))
}
