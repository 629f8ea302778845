package crashtest

import (
	"bytes"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/wal/internal/format"
)

// A history's root says how its logs are stored, so that a state that was saved can be checked again.
const (
	compressed = "packed-"
	sealed     = "packed-sealed-"
	// period is that of the records which are meant to compress.
	period = 3 * wordSize
)

// storageOf gives keys only to histories that do not replay anyway, as nonces are random. Its divisors share no factor
// with the number of scripts.
func storageOf(seed uint64) string {
	switch {
	case isCrowded(seed) && seed%7 < 5:
		return sealed
	case seed%7 < 2:
		return compressed
	}
	return ""
}

func isPacked(path string) bool { return strings.Contains(path, compressed) }
func isSealed(path string) bool { return strings.Contains(path, sealed) }

var keys = [][]byte{
	bytes.Repeat([]byte{1}, wal.KeySize), bytes.Repeat([]byte{2}, wal.KeySize), bytes.Repeat([]byte{3}, wal.KeySize),
}

func withKeys(dir string, options wal.Options) *wal.Options {
	if isSealed(dir) {
		options.OldKeys = keys
		if options.Key == nil {
			options.Key = keys[0]
		}
	}
	return &options
}

func openLog(dir string, options *wal.Options) (*wal.Log, error) {
	return wal.Open(dir, withKeys(dir, *options))
}

// pickPacking changes the compression and the key from one Open to the next.
func (r *run) pickPacking(options *wal.Options) {
	if !isPacked(r.root) {
		return
	}
	options.Compression = []wal.Compression{0, wal.S2, wal.S2, wal.S2, wal.Zstd, wal.Zstd}[r.IntN(6)]
	if isSealed(r.root) {
		options.Key = keys[r.IntN(len(keys))]
	}
	r.note("Compression is %v, and the key %q", options.Compression, wal.KeyID(options.Key))
}

// locatePacks is locate by the headers. A pack's place has the index of the first of its records that the log holds.
func (r *run) locatePacks(dir string, log *wal.Log) (places []place) {
	slots, err := readFile(filepath.Join(dir, format.ControlName))
	r.must(err)
	state, err := format.ParseControl(slots)
	r.must(err)
	first, next := log.Bounds()
	var last uint64
	at := state.First
	for _, s := range log.Segments() {
		data, err := readFile(s.Path)
		r.must(err)
		header, err := format.ParseSegmentHeader(data)
		r.must(err)
		for at.Segment == header.Sequence {
			record, ok := header.Salt.ParseHeader(data[at.Offset:], at.Offset)
			if !ok || record.Index >= next || record.Index < last {
				return places
			}
			if record.Flags&(format.Seal|format.Gap) == 0 && record.Length >= 16 {
				middle := at.Offset + format.HeaderSize + int64(record.Length)/2
				places = append(places, place{max(first, record.Index), filepath.Base(s.Path), middle})
			}
			at, last = at.After(record), record.Index
		}
	}
	return places
}

// lastStored returns some of the bytes that stand for a log's last record.
func (r *run) lastStored(dir string) []byte {
	log, err := openLog(dir, &wal.Options{ReadOnly: true, Logger: quiet})
	r.must(err)
	defer log.Close()
	places := r.locatePacks(dir, log)
	last := places[len(places)-1]
	data, err := readFile(filepath.Join(dir, last.name))
	r.must(err)
	return data[last.offset-wordSize : last.offset+wordSize]
}

// playTrims cuts inside one pack after another, so that the control file no longer speaks for the earlier ones.
func playTrims(r *run) {
	h := newLogRun(r)
	defer h.abandon()
	h.insist = func(o *wal.Options) { o.Compression = wal.S2 }
	h.open()
	for range 3 {
		record := bytes.Repeat(h.randomBytes(period), 100)
		h.appendCall("Append, many", &call{records: [][]byte{record, record[1:], record[2:], h.randomBytes(5000)}})
		c, cut := h.model().Log, 1+h.IntN(3)
		c.Records = c.Records[:len(c.Records)-cut]
		h.note("TruncateBack(%d)", c.next())
		h.change("TruncateBack", c, func() error { return h.log.TruncateBack(c.next()) })
	}
}

func TestCutsInsideSeveralPacks(t *testing.T) {
	for seed := range uint64(8) {
		requireKept(t, *firstSeed+seed, playTrims)
	}
}
