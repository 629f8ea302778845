package wal_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/pack"
)

var (
	compressions = []wal.Compression{0, wal.S2, wal.Zstd}
	testKeys     = [][]byte{noise(1, wal.KeySize), noise(2, wal.KeySize), noise(3, wal.KeySize)}
)

// noise returns bytes that do not compress.
func noise(seed, size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(b)
	return b
}

// packings is how many different options withPacking makes.
const packings = 9

// withPacking returns opts with the nth pair of a compression and, if keyed, a key. The other keys are old ones.
func withPacking(opts wal.Options, n int, keyed bool) wal.Options {
	opts.Compression = compressions[n%3]
	if keyed {
		opts.Key, opts.OldKeys = testKeys[n/3], slices.Delete(slices.Clone(testKeys), n/3, n/3+1)
	}
	return opts
}

// withKeysFor returns opts with every key if the log in dir is encrypted.
func withKeysFor(t *testing.T, dir string, opts wal.Options) wal.Options {
	t.Helper()
	log := openLog(t, dir, wal.Options{ReadOnly: true})
	defer log.Close()
	return withPacking(opts, 0, len(log.Stats().Keys) > 0)
}

// storedUnit is an intact record or pack in a segment's file, whether or not it still counts.
type storedUnit struct {
	format.Header
	segment    format.SegmentHeader
	path       string
	from, to   int64
	layout     format.PackLayout
	rest, body []byte // what follows a pack's tally, and the body in that
	records    [][]byte
}

// unitsIn finds the records and packs of the given segments by their headers.
func unitsIn(t *testing.T, paths []string) (units []storedUnit) {
	t.Helper()
	codec := pack.NewCodec(pack.Raw, testKeys)
	for _, path := range paths {
		b := contentOf(t, path)
		segment, err := format.ParseSegmentHeader(b)
		for at := int64(format.DataStart); err == nil && at < int64(len(b)); at += format.Align {
			h, ok := segment.Salt.ParseHeader(b[at:], at)
			to := at + format.HeaderSize + int64(h.Length)
			if !ok || !h.IsData() || to > int64(len(b)) || !segment.Salt.Intact(b[at:to], at) {
				continue
			}
			u := storedUnit{Header: h, segment: segment, path: path, from: at, to: to}
			u.decode(t, codec, b[at+format.HeaderSize:to])
			units, at = append(units, u), (to-1)&^(format.Align-1)
		}
	}
	return units
}

func (u *storedUnit) decode(t *testing.T, codec *pack.Codec, b []byte) {
	if u.Flags&format.Pack == 0 {
		u.records = [][]byte{b}
		return
	}
	u.Tally, _ = u.segment.Salt.ParseTally(b, u.from, u.Header)
	u.rest = b[format.TallySize:]
	fields, body, err := u.layout.Parse(u.rest)
	require.NoError(t, err)
	at := pack.Place{Log: u.segment.Log, Salt: u.segment.Salt, Index: u.Index, Epoch: u.Epoch, Stamp: u.Stamp}
	data, err := codec.Decode(new(pack.Scratch), at, &u.layout, fields, body)
	require.NoError(t, err, "the pack of record %d", u.Index)
	u.body, u.records = body, make([][]byte, u.layout.From)
	for _, entry := range u.layout.Table[u.layout.From:u.layout.To] {
		u.records, data = append(u.records, data[:entry.Length()]), data[entry.Length():]
	}
}

// unitOf returns the last of units in which the record of an index starts with prefix, or one with no path.
func unitOf(units []storedUnit, index uint64, prefix []byte) storedUnit {
	for _, u := range slices.Backward(units) {
		if index-u.Index < min(u.Records(), uint64(len(u.records))) && bytes.HasPrefix(u.records[index-u.Index], prefix) {
			return u
		}
	}
	return storedUnit{}
}

// lines returns records that compress well together. Each has label in it.
func lines(label string, n int) (records [][]byte) {
	for i := range n {
		records = append(records, fmt.Appendf(nil, "%s %04d %x the rest of the line is always the same", label, i, noise(i, 4)))
	}
	return records
}

func appendBatch(t *testing.T, log *wal.Log, records [][]byte) {
	t.Helper()
	_, err := log.Append(records...)
	require.NoError(t, err)
}
