package wal_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/wal"
	"github.com/pmemkit/pmem/walfile"
)

// history gives a log a random past, and knows what it should hold.
type history struct {
	contents
	t         *testing.T
	random    *rand.Rand
	root, dir string
	log       *doomedLog
	serial    int
	backups   []keptBackup
	givenUp   map[uint64][]byte // by an earlier Salvage, and not cut since
	// forgot says that the control file has been rebuilt or restored, and so knows less of the log's lineage.
	forgot        bool
	packed, keyed bool
}

// keptBackup is a backup of this history or of one that was abandoned.
type keptBackup struct {
	contents
	dir     string
	givenUp map[uint64][]byte
}

func (h *history) oneIn(n int) bool { return h.random.IntN(n) == 0 }

func (h *history) open() {
	opts := wal.Options{Method: []walfile.Method{walfile.Auto, walfile.Fdatasync}[h.random.IntN(2)]}
	if h.oneIn(5) {
		h.serial++
		opts.BufferPath, opts.BufferSize = filepath.Join(h.root, fmt.Sprint("buffer", h.serial)), smallSegment
	}
	if h.packed {
		opts = withPacking(opts, h.random.IntN(packings), h.keyed)
	}
	h.t.Logf("open with %v, %v %s", opts.Method, opts.Compression, opts.BufferPath)
	h.log = openDoomedWith(h.t, h.dir, opts)
	require.Equal(h.t, [2]uint64{h.first, h.next}, boundsOf(h.log.Log))
}

func (h *history) stop() {
	if h.oneIn(2) {
		h.t.Log("close")
		require.NoError(h.t, h.log.Close())
	}
	h.log.crash()
}

// live opens the log, changes it and leaves it closed or killed.
func (h *history) live(steps int) {
	h.open()
	for range steps {
		switch n := h.random.IntN(40); {
		case n < 20:
			h.appendSome()
		case n < 24:
			h.keep(h.first, h.near(h.next, h.first))
			require.NoError(h.t, h.log.TruncateBack(h.next))
		case n < 26:
			h.keep(h.near(h.first, h.next), h.next)
			require.NoError(h.t, h.log.TruncateFront(h.first))
		case n < 29:
			h.keep(h.first, h.next+[]uint64{1, 7, 1000, 1 << 40}[h.random.IntN(4)])
			require.NoError(h.t, h.log.Skip(h.next))
		case n < 33:
			h.stop()
			h.open()
		case n < 37:
			h.backUp()
		case n < 39 && len(h.backups) > 0:
			h.restore()
		case h.oneIn(3):
			next := 1 + h.random.Uint64N(h.next+5)
			clear(h.records)
			clear(h.givenUp)
			h.keep(next, next)
			require.NoError(h.t, h.log.Reset(next))
		}
	}
	h.stop()
}

// near returns an index that is not far from one bound, on the way to the other.
func (h *history) near(bound, other uint64) uint64 {
	distance := min(h.random.Uint64N(40), max(bound, other)-min(bound, other))
	if other < bound {
		return bound - distance
	}
	return bound + distance
}

func (h *history) keep(first, next uint64) {
	h.t.Logf("bounds from %d, %d to %d, %d", h.first, h.next, first, next)
	truncated := first != h.first
	h.first, h.next = first, next
	outside := func(index uint64, _ []byte) bool { return index < first || index >= next }
	maps.DeleteFunc(h.records, outside)
	maps.DeleteFunc(h.givenUp, func(index uint64, _ []byte) bool { return index >= next || truncated && index < first })
}

// appendSome favours a few sizes, so that records of different histories take the same places.
func (h *history) appendSome() {
	size := []int{32, 2016, 2016, 2016, 6000, 0}[h.random.IntN(6)]
	for range 1 + h.random.IntN(6) {
		batch := make([][]byte, 1+h.random.IntN(4))
		for i := range batch {
			h.serial++
			batch[i] = pattern(".", size)
			if size == 0 {
				batch[i] = pattern(".", 16+h.random.IntN(9000))
			}
			copy(batch[i], noise(h.serial, len(batch[i])*3/4))
			copy(batch[i], fmt.Sprintf("<serial %d>", h.serial))
			h.records[h.next], h.next = batch[i], h.next+1
		}
		last, err := h.log.Append(batch...)
		require.NoError(h.t, err)
		require.Equal(h.t, h.next-1, last)
	}
}

func (h *history) backUp() {
	b := keptBackup{h.contents, filepath.Join(h.root, "backup"+strconv.Itoa(len(h.backups))), maps.Clone(h.givenUp)}
	h.t.Logf("%s holds %d, %d", b.dir, h.first, h.next)
	b.records = maps.Clone(h.records)
	require.NoError(h.t, h.log.Backup(h.t.Context(), b.dir, nil))
	h.backups = append(h.backups, b)
}

func (h *history) restore() {
	b := h.backups[h.random.IntN(len(h.backups))]
	h.backUp()
	h.stop()
	h.t.Log("restore", b.dir)
	h.forgot = true
	require.NoError(h.t, os.RemoveAll(h.dir))
	copyInto(h.t, b.dir, h.dir)
	h.first, h.next, h.records, h.givenUp = b.first, b.next, maps.Clone(b.records), maps.Clone(b.givenUp)
	h.open()
}
