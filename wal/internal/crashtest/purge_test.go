package crashtest

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/internal/testkit/crashsim"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/wal/internal/format"
)

const wordSize = 8

// erasure is what a Purge that has returned promises.
type erasure struct {
	Words map[uint64]bool // of every dropped record and value; they are random, and so unique
	Ring  string          // the volume of the log's buffer, if it had one
}

func (e *erasure) check(m *crashsim.Machine, dir string) error {
	if e == nil {
		return nil
	}
	var err error
	if e.Ring != "" {
		err = e.search(m.Path(e.Ring, "rings"))
	}
	return errors.Join(err, e.search(dir))
}

func (e *erasure) search(path string) error {
	if names, err := vfs.ReadDir(path); err == nil {
		for _, name := range names {
			err = errors.Join(err, e.search(filepath.Join(path, name)))
		}
		return err
	}
	data, err := readFile(path)
	step := wordSize
	if filepath.Base(path) == format.ControlName || isPacked(path) {
		step = 1
	}
	for at := 0; at+wordSize <= len(data); at += step {
		if word := binary.LittleEndian.Uint64(data[at:]); word != 0 && e.Words[word] {
			return fmt.Errorf("%s has dropped bytes at offset %d", path, at)
		}
	}
	return err
}

// dropped returns the words of all that the history has made and the log does not hold.
func (h *logRun) dropped() map[uint64]bool {
	c, words := h.model().Log, map[uint64]bool{}
	live := slices.AppendSeq(slices.Clone(c.Records), maps.Values(c.Meta))
	for _, data := range h.made {
		if slices.Contains(live, digestOf(data)) {
			continue
		}
		for ; len(data) >= wordSize; data = data[wordSize:] {
			words[binary.LittleEndian.Uint64(data)] = true
		}
	}
	return words
}

// untilReplaced is cancelled once a file has lost its name.
type untilReplaced struct {
	context.Context //nolint:containedctx // it is one
	path            string
	info            fs.FileInfo
}

func (c untilReplaced) Err() error {
	if vfs.Replaced(c.path, c.info) {
		return context.Canceled
	}
	return nil
}

// pin holds a segment as a backup would. It returns a context for Purge, which may end at that segment.
func (h *logRun) pin(path string) (ctx context.Context, release func()) {
	file, err := vfs.Open(path, os.O_RDONLY, 0)
	h.must(err)
	_, err = file.TryLock(false)
	h.must(err)
	info, err := file.Stat()
	h.must(err)
	ctx, cancels := context.Background(), h.oneIn(2)
	if cancels {
		ctx = untilReplaced{ctx, path, info}
	}
	h.note("  with %s pinned; cancelled once that is replaced: %t", filepath.Base(path), cancels)
	return ctx, func() { _ = file.Close() } // only read
}

func (h *logRun) purge() {
	h.note("Purge")
	ctx, release := context.Background(), func() {}
	segments := h.log.Segments()
	pinned := len(segments) > 0 && h.oneIn(2)
	if pinned {
		ctx, release = h.pin(segments[h.IntN(2)*(len(segments)-1)].Path)
	}
	var err error
	h.reach = 150
	moments := h.watch(h.faults && h.oneIn(2), func() { err = h.log.Purge(ctx) })
	h.reach = 0
	release()
	lawful := errors.Is(err, context.Canceled) || (pinned || isPacked(h.root)) && h.refused(err) // a segment has to be copied
	// What is left of a pack may not compress without the rest. Nothing may be lost then, but nothing need be erased.
	unfit := isPacked(h.root) && err != nil && strings.Contains(err.Error(), "does not fit in its place")
	if !lawful && !unfit {
		h.excuse(err)
	}
	after := h.expect
	if err == nil {
		after = h.expecting(settled(h.model().Log))
		after.Erased, after.Kept, after.Rescued = &erasure{h.dropped(), h.ring}, nil, nil
	}
	if h.conclude("Purge", moments, h.expect, after) && errors.Is(err, wal.ErrFailed) {
		h.retire()
	}
}

// retryPurge drops some of everything, kills Purge at each barrier, and purges again. Then it does so after failures.
func retryPurge(h *logRun) {
	defer h.abandon()
	h.sample = 1 // other histories examine what leads up to it
	h.open()
	for range 1 + h.IntN(3) {
		h.appendMany()
		[]func(){h.appendOversized, h.appendMany, h.setMeta, h.setMeta, h.skip}[h.IntN(5)]()
		h.appendMany()
		[]func(){h.truncateFront, h.truncateFront, h.truncateBack, h.truncateBack, h.reset}[h.IntN(5)]()
	}
	if h.oneIn(3) {
		h.appendMany()
		h.damageForSalvageBy(flipBit)
		h.salvage()
		h.machine.SetFree(h.volume, -1)
		h.full = false
		h.open()
	}
	state, expect := h.machine.Kill(), h.expect
	h.sample = 0
	var kills []kill
	purgeAndGoOn := func() {
		h.purge()
		kills, h.sample = h.kills, 1
		h.appendOne()
		h.kills = kills
	}
	h.retry(purgeAndGoOn, func() {
		h.open()
		purgeAndGoOn()
	})
	for range 2 {
		h.abandon()
		h.reboot(state, false)
		h.expect = expect
		h.unbind()
		h.open()
		h.faults = true
		h.purge()
		h.faults = false
		if h.log == nil {
			h.open()
		}
		h.purge()
	}
}

func playPurge(r *run) { retryPurge(newLogRun(r)) }

func playBufferedPurge(r *run) {
	h := newBufferedRun(r)
	h.steady = true
	retryPurge(h)
}

func TestPurge(t *testing.T) {
	histories := 0
	explore([]func(*run){playPurge, playPurge, playBufferedPurge}, nil, func(seed uint64, _ *run, v *violation) bool {
		if v != nil {
			t.Errorf("seed %d\n%s\n%s", seed, strings.Join(v.Trace, "\n"), v.Message)
		}
		histories++
		return v != nil || histories >= *minHistories/4
	})
}
