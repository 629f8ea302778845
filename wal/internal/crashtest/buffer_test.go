package crashtest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/crashsim"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/wal/internal/format"
)

const ringSize = format.MinRingSize

var ringVolumes = []string{crashsim.Pmem, crashsim.Disk}

// buffering is what a history knows of its buffers. Each volume has one, which goes by the volume's name.
type buffering struct {
	ring   string // the one that the latest Open asked for
	latest string // the last one that any Open asked for
	bound  string // the one that the log is certain to be bound to
	size   int64  // if not 0, every Open asks for the same one, with this size
	steady bool   // every Open asks for one
}

func ringLabel(volume string) string { return "ring:" + volume }

// label names the column in which the present operation's states count.
func (h *logRun) label() string {
	if h.ring != "" || h.log == nil && h.latest != "" {
		return ringLabel(h.latest)
	}
	return h.method.String()
}

// unbind forgets the binding, which is about to end, and returns it.
func (h *logRun) unbind() (old string) {
	old, h.bound = h.bound, ""
	return old
}

// ringPath makes the buffer's directory as a user would, with no sync.
func ringPath(m *crashsim.Machine, volume string) string {
	_ = m.Mkdir(m.Path(volume, "rings"), 0o700) // it may be there; if not, Open says so
	return m.Path(volume, "rings", "ring")
}

// pickRing favours a buffer that exists, since taking it again is what a crash can spoil.
func pickRing(rng *rand.Rand, m *crashsim.Machine) string {
	first := rng.IntN(2)
	if _, err := m.Stat(m.Path(ringVolumes[first], "rings", "ring")); err != nil {
		return ringVolumes[1-first]
	}
	return ringVolumes[first]
}

// pickBuffer keeps, adds, moves, resizes or removes the buffer.
func (h *logRun) pickBuffer(options *wal.Options) {
	if !h.expect.Buffered {
		return
	}
	options.SegmentSize *= 2 // so that the ring wraps around within one
	if h.ring = ""; !h.steady && h.oneIn(5) {
		return
	}
	if h.latest == "" || h.size == 0 && h.oneIn(4) {
		h.latest = ringVolumes[h.IntN(2)]
	}
	h.ring = h.latest
	options.BufferPath, options.BufferSize = ringPath(h.machine, h.ring), cmp.Or(h.size, ringSize+[]int64{0, 0, 4096, 24 << 10}[h.IntN(4)])
	h.note("  and a buffer of %d bytes on %s", options.BufferSize, h.ring)
}

// checkVacant gives the buffer that was released to another log.
func (e logExpectation) checkVacant(m *crashsim.Machine) error {
	if e.Vacant == "" {
		return nil
	}
	if _, err := load(m.Path(e.Volume, "other"), wal.Options{BufferPath: ringPath(m, e.Vacant), Logger: quiet}); err != nil {
		return fmt.Errorf("the buffer was not released: %w", err)
	}
	return nil
}

func newBufferedRun(r *run) *logRun {
	h := newLogRun(r)
	h.expect.Buffered = true
	return h
}

func playBuffered(r *run) {
	h := newBufferedRun(r)
	h.wander(24, h.appendLarge, h.appendLarge, h.appendPastRing, h.overfill, h.overfill, h.awaitFlushInterval, h.loseRing)
}

// appendLarge is enough to start a flush.
func (h *logRun) appendLarge() {
	h.appendCall("Append, flushing", &call{records: [][]byte{h.randomBytes(8000 + h.IntN(4000)), h.randomBytes(8000 + h.IntN(9000))}})
}

// appendPastRing is about half the ring, the size at which a call goes straight to the segment.
func (h *logRun) appendPastRing() {
	h.appendCall("Append, past the ring", &call{records: [][]byte{h.bytes(100), h.randomBytes(30_000 + h.IntN(16_000))}})
}

// overfill appends more than the ring holds, faster than it can be flushed.
func (h *logRun) overfill() {
	var calls []*call
	for range 4 {
		calls = append(calls, &call{records: [][]byte{h.randomBytes(21_000 + h.IntN(9000))}})
	}
	h.appends("Append, filling the ring", calls, func() error {
		for _, c := range calls {
			h.send(c)
		}
		return nil
	})
}

func (h *logRun) awaitFill(limit int64) {
	h.await("the ring to be flushed", func() bool { return h.injected.Load() || h.log.Stats().Buffer.Fill < limit })
}

// followFlush often keeps an operation going to the end of the flush that it started, which would
// otherwise run partly between operations, where nothing is watched.
func (h *logRun) followFlush() {
	if h.ring != "" && !h.oneIn(3) {
		h.awaitFill(h.log.Stats().Buffer.Capacity / 4)
	}
}

// awaitFlushInterval leaves the flush to the timer.
func (h *logRun) awaitFlushInterval() {
	h.note("wait for the flush")
	h.conclude("Flush, by the timer", h.do(func() { h.awaitFill(1) }), h.expect, h.expect)
}

// emptyRing moves all of a log that holds c to the segments, and returns what it holds then.
func (h *logRun) emptyRing(c contents) contents {
	if h.ring != "" {
		c = h.appendUnwatched(c, h.randomBytes(int(h.log.Stats().Buffer.Capacity/4)))
		h.awaitFill(1)
	}
	return c
}

// loseRing crashes during some appends, and destroys the buffer. What had been flushed must survive.
func (h *logRun) loseRing() {
	if h.ring == "" || h.injected.Load() || h.full {
		return
	}
	m := settled(h.emptyRing(h.model().Log))
	moments := h.watch(false, func() {
		for range 3 {
			m.Log = h.appendUnwatched(m.Log, h.bytes(h.IntN(20_000)))
			m.CallEnds = append(m.CallEnds, m.Log.next())
		}
		h.followFlush()
	})
	at, powerLost := h.pickMoment(moments), h.oneIn(3)
	h.note("killed before %q; power lost: %t; the buffer is lost", at.call, powerLost)
	h.abandon()
	h.reboot(at.state, powerLost)
	path := ringPath(h.machine, h.unbind())
	h.destroy(path)

	for _, options := range []wal.Options{{}, {ReadOnly: true}, {BufferPath: path, BufferSize: ringSize}} {
		options.Logger = quiet
		_, err := load(h.dir(), options)
		h.require(errors.Is(err, wal.ErrCorrupt), "without its buffer, Open returned %v", err)
	}
	report, err := wal.Verify(context.Background(), h.dir(), nil)
	h.must(err)
	// A flush that was torn may show as damage before that.
	h.require(len(report.Damage) > 0 && report.Damage[len(report.Damage)-1].Path == path, "Verify says %+v", report)
	h.expect = logExpectation{Volume: h.volume, Buffered: true, Exists: true, Damaged: true, Models: []model{m}}
}

// destroy durably removes or empties a file.
func (h *logRun) destroy(path string) {
	if h.oneIn(2) {
		h.must(vfs.Remove(path))
		h.must(vfs.SyncDir(filepath.Dir(path)))
		return
	}
	f, err := vfs.Open(path, os.O_RDWR, 0)
	h.must(err)
	h.must(errors.Join(f.Truncate(0), f.Sync(), f.Close()))
}

// shrinkAfterKill asks for a smaller buffer when a killed Close has unbound the old one in the page cache alone.
func shrinkAfterKill(r *run) {
	h := newBufferedRun(r)
	defer h.abandon()
	h.steady, h.size = true, 2*ringSize
	h.open()
	h.appendMany()
	h.size = ringSize
	h.retry(h.close, h.open)
}

func TestShrinkAfterKill(t *testing.T) {
	if _, v := playScript(t, 0, nil, shrinkAfterKill); v != nil {
		require.Fail(t, v.Message, strings.Join(v.Trace, "\n"))
	}
}

// playBufferRetries kills binding, recovery, release or Repair at each barrier, and goes on from there.
func playBufferRetries(r *run) {
	h := newBufferedRun(r)
	defer h.abandon()
	h.steady = true
	script := h.IntN(6)
	if script == 0 {
		h.retry(h.open, h.open)
		return
	}
	h.open()
	h.appendLarge()
	h.appendMany()
	h.steady = false
	switch script {
	case 1:
		h.retry(h.close, h.open)
	case 2:
		h.note("killed")
		state := h.machine.Kill()
		h.abandon()
		h.reboot(state, h.oneIn(2))
		h.retry(h.open, h.open)
	case 3:
		h.loseRing()
		h.retry(h.repair, h.repair)
	case 4:
		h.damage()
		h.retry(h.repair, h.repair)
	default: // the damage is likely to be in an earlier segment, so that the tail is moved and not copied
		h.appendOversized()
		h.damageBy(flipBit)
		h.retry(h.repair, h.repair)
	}
}

// Readers take no lock against the writer's work on the ring and the control file, and check
// afterwards what they read.
func TestReadsMeetBackgroundWrites(t *testing.T) {
	m := crashsim.Boot(crashsim.Empty(), 0)
	defer m.Unmount()
	log, err := openLog(m.Path(crashsim.Disk, logDir), &wal.Options{
		BufferPath: ringPath(m, crashsim.Pmem), BufferSize: ringSize, SegmentSize: format.MinSegmentSize, Logger: quiet,
	})
	require.NoError(t, err)
	reader, err := openLog(m.Path(crashsim.Disk, logDir), &wal.Options{ReadOnly: true, Logger: quiet})
	require.NoError(t, err)
	for n := range 200 {
		want := bytes.Repeat([]byte{byte(n)}, ringSize/4+n) // each starts a flush
		index, err := log.Append(want)
		require.NoError(t, err)
		got, err := log.Read(index)
		require.NoError(t, err)
		require.Equal(t, want, got)
		var seen [][]byte
		for record, err := range reader.Records(index) {
			require.NoError(t, err)
			seen = append(seen, bytes.Clone(record.Data))
		}
		require.Equal(t, [][]byte{want}, seen)
	}
	require.NoError(t, errors.Join(reader.Close(), log.Close()))
}
