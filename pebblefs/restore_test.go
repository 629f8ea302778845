package pebblefs_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/enginetest"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/pebblefs"
)

// seeds is read from the environment, which a test on forced pmem passes on.
func seeds(t *testing.T) int {
	text := os.Getenv("PMEMKIT_PEBBLE_SEEDS")
	if text == "" {
		return 6
	}
	n, err := strconv.Atoi(text)
	require.NoError(t, err)
	return n
}

// moment is both directories as a crash or a Close left them, and the rows that had been committed.
type moment struct {
	data, wal enginetest.Files
	rows      string
}

// history runs a database whose directories are copied, restored and lost, each by itself.
type history struct {
	t           *testing.T
	random      *rand.Rand
	dir, walDir string
	plainToo    bool // plain Pebble makes some of the runs
	copies      []moment
	committed   map[string]bool // the rows after each commit
	commits     int
	outcomes    map[string]int
}

func TestCopiesRestoresAndLosses(t *testing.T) {
	for _, force := range []string{"0", "1"} {
		t.Run(force, func(t *testing.T) {
			if !testenv.WithForce(t, force) {
				return
			}
			outcomes := map[string]int{}
			for seed := range seeds(t) {
				t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
					h := &history{
						t:         t,
						random:    rand.New(rand.NewPCG(uint64(seed), 0)),
						plainToo:  seed%3 == 2,
						committed: map[string]bool{"": true},
						outcomes:  outcomes,
					}
					h.dir, h.walDir = newDirs(t)
					var now moment
					for range 6 {
						now = h.disturb(h.run(now))
					}
				})
			}
			t.Log(outcomes)
			require.Len(t, outcomes, 3)
		})
	}
}

func (h *history) options() *pebble.Options {
	o := options(h.walDir)
	o.DisableAutomaticCompactions = true // so that the files are at rest between calls
	return o
}

// run opens a moment, which must be whole, and goes on until a crash or a Close.
func (h *history) run(from moment) moment {
	h.put(from)
	s := openAs(h.t, h.plainToo && h.random.IntN(2) == 0, h.dir, h.options())
	rows := h.rows(s)
	require.Equal(h.t, from.rows, rows)
	for range h.random.IntN(16) {
		switch h.random.IntN(4) {
		case 0:
			require.NoError(h.t, s.Flush())
		case 1:
			s.TestOnlyWaitForCleaning()
			h.copies = append(h.copies, h.take(rows))
		default:
			h.commits++
			require.NoError(h.t, s.Put(h.commits, nil))
			rows += fmt.Sprint(h.commits, " ")
			h.committed[rows] = true
		}
	}
	s.TestOnlyWaitForCleaning()
	end := h.take(rows)
	require.NoError(h.t, s.Close())
	if h.random.IntN(2) == 0 {
		end = h.take(rows)
	}
	h.copies = append(h.copies, end)
	return end
}

// disturb tries directories from different moments, and returns a moment to go on from.
func (h *history) disturb(now moment) moment {
	for range 4 {
		data, wal := h.pick(), h.pick()
		mixed := moment{data: data.data, wal: wal.wal}
		h.put(mixed)
		db, err := pebblefs.Open(h.dir, h.options(), nil)
		if err != nil {
			require.ErrorIs(h.t, err, pebblefs.ErrWALDir)
			require.NotSame(h.t, data, wal, "directories that belong together are refused")
			h.outcomes["refused"]++
			continue
		}
		mixed.rows = h.rows(store{db})
		require.NoError(h.t, db.Close())
		require.True(h.t, h.committed[mixed.rows], "no commit left %q", mixed.rows)
		require.Equal(h.t, wal.rows, mixed.rows, "the writes that the WAL directory had seen")
		if data.rows == wal.rows {
			h.outcomes["whole"]++
		} else {
			h.outcomes["mixed"]++
		}
		opened := h.take(mixed.rows)

		h.put(mixed)
		plain := openAs(h.t, true, h.dir, h.options())
		require.Equal(h.t, h.rows(plain), mixed.rows)
		require.NoError(h.t, plain.Close())
		if h.random.IntN(4) == 0 {
			if h.plainToo {
				h.copies = nil // plain Pebble leaves no marks, by which to tell two lines of descent apart
			}
			return opened
		}
	}
	return now
}

// pick returns a copy, often a recent one, or nothing. It returns the same pointer for the same copy.
func (h *history) pick() *moment {
	switch n := len(h.copies); h.random.IntN(8) {
	case 0:
		return &moment{}
	case 1, 2, 3:
		return &h.copies[h.random.IntN(n)]
	default:
		return &h.copies[max(n-1-h.random.IntN(3), 0)]
	}
}

func (h *history) take(rows string) moment {
	return moment{enginetest.ReadFiles(h.t, h.dir), enginetest.ReadFiles(h.t, h.walDir), rows}
}

func (h *history) put(m moment) {
	m.data.Write(h.t, h.dir)
	m.wal.Write(h.t, h.walDir)
}

func (h *history) rows(s store) (rows string) {
	require.NoError(h.t, s.Scan(func(key int, _ []byte) { rows += fmt.Sprint(key, " ") }))
	return rows
}
