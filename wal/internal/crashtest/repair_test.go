package crashtest

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/wal/internal/format"
)

type harm int

const (
	flipBit harm = iota
	cutShort
	removeFile
	flipHeader // of the segment
)

// place is where a record's data lies.
type place struct {
	index  uint64
	name   string
	offset int64
}

// damage harms an acknowledged record of a log that was closed or killed.
func (h *logRun) damage() { h.damageBy([]harm{flipBit, flipBit, cutShort, removeFile}[h.IntN(4)]) }

func (h *logRun) damageBy(kind harm) {
	if h.injected.Load() || h.full {
		return
	}
	// A later commit vouches for all before it; without one, damage would pass for a torn write.
	c := h.model().Log
	for range 2 {
		c = h.appendUnwatched(c, h.bytes(40))
	}
	c = h.emptyRing(c)
	places := h.locate()
	var inRing []byte
	if h.bound != "" {
		inRing = h.bytes(40)
		c = h.appendUnwatched(c, inRing)
	}
	h.stop()
	victim := places[h.IntN(len(places)-1)]
	h.inflict(kind, victim)

	report, err := wal.Verify(context.Background(), h.dir(), nil)
	h.must(err)
	h.note("  Verify: %+v", report)
	h.require(len(report.Damage) > 0, "Verify found no damage")
	h.require(filepath.Base(report.Damage[0].Path) == victim.name, "Verify blames %v", report.Damage[0])
	h.require(report.LostFrom >= c.First && report.LostFrom <= victim.index, "Verify would cut at %d", report.LostFrom)
	h.require(kind != flipBit || report.LostFrom == victim.index && report.LostTo == c.next(), "Verify is wrong about what is lost")

	c.Records = c.Records[:report.LostFrom-c.First]
	h.expect = h.expecting(settled(c))
	h.expect.Damaged, h.expect.Kept = true, map[string]digest{}
	for _, p := range places {
		if data, err := readFile(filepath.Join(h.dir(), p.name)); err == nil && p.index >= report.LostFrom {
			h.expect.Kept[p.name] = digestOf(data)
		}
	}
	if h.expect.Rescued = nil; h.bound != "" { // Repair adds the buffer's records to the tail before it keeps that
		delete(h.expect.Kept, places[len(places)-1].name)
		if kind == flipBit && !isSealed(h.root) {
			h.expect.Rescued = inRing
		}
	}
}

// stop closes the log, or kills its writer.
func (h *logRun) stop() {
	killed, state := h.oneIn(2), h.machine.Kill()
	h.note("stop; killed: %t", killed)
	h.must(h.log.Close())
	if h.log = nil; killed {
		h.reboot(state, false)
	} else {
		h.unbind()
	}
}

// appendUnwatched appends a record to a log that holds c, and returns what it holds then.
func (h *logRun) appendUnwatched(c contents, data []byte) contents {
	_, err := h.log.Append(data)
	h.must(err)
	c.Records = append(slices.Clip(c.Records), digestOf(data))
	return c
}

// holds reports whether a segment in dir contains the record.
func holds(dir string, record []byte) bool {
	names, _ := vfs.ReadDir(dir) // what cannot be read holds nothing
	return slices.ContainsFunc(names, func(name string) bool {
		data, _ := readFile(filepath.Join(dir, name))
		return format.IsSegmentName(name) && bytes.Contains(data, record)
	})
}

// locate finds the records that are long enough to be unique, without knowing the format.
func (h *logRun) locate() (places []place) {
	if isPacked(h.root) {
		return h.locatePacks(h.dir(), h.log)
	}
	names, err := vfs.ReadDir(h.dir())
	h.must(err)
	files := map[string][]byte{}
	for _, name := range names {
		if format.IsSegmentName(name) {
			files[name], _ = readFile(filepath.Join(h.dir(), name)) // a spare may come and go
		}
	}
	for index, next := h.log.Bounds(); index < next; index++ {
		data, err := h.log.Read(index)
		h.require(err == nil || errors.Is(err, wal.ErrGap), "%v", err)
		for _, name := range names {
			if at := bytes.Index(files[name], data); at >= 0 && len(data) >= 16 {
				places = append(places, place{index, name, int64(at)})
				break
			}
		}
	}
	return places
}

// inflict durably damages a record.
func (h *logRun) inflict(kind harm, p place) {
	path := filepath.Join(h.dir(), p.name)
	f, err := vfs.Open(path, os.O_RDWR, 0)
	h.must(err)
	defer f.Close()
	switch kind {
	case removeFile:
		h.note("remove the segment of record %d", p.index)
		h.must(vfs.Remove(path))
	case cutShort:
		h.note("cut the file short in record %d", p.index)
		h.must(f.Truncate(p.offset + 1))
	case flipBit, flipHeader:
		if kind == flipHeader {
			p.offset = h.Int64N(format.SegmentHeaderSize)
		}
		h.note("flip a bit at %d in the segment of record %d", p.offset, p.index)
		b := []byte{0}
		_, err = f.ReadAt(b, p.offset)
		h.must(err)
		_, err = f.WriteAt([]byte{b[0] ^ 1}, p.offset)
		h.must(err)
	}
	h.must(f.Sync())
	h.must(vfs.SyncDir(h.dir()))
}

func (h *logRun) repair() {
	h.note("Repair")
	old := h.unbind()
	h.machine.SetFree(h.volume, -1)
	h.full = false
	h.injected.Store(false)
	var err error
	moments := h.do(func() {
		_, err = wal.Repair(context.Background(), h.dir(), withKeys(h.dir(), wal.Options{Logger: quiet}))
	})
	h.excuse(err)
	after := h.expect
	if after.Damaged = err != nil; err == nil {
		after.Vacant = old
	}
	h.conclude("Repair", moments, h.expect, after)
}
