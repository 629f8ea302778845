package streams_test

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/pmemkit/pmem/internal/testkit/packing"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

// spaceSeedsVar says how many seeds TestAFullSetCanAlwaysDrop plays. A flag would not reach its other processes.
const spaceSeedsVar = "PMEMKIT_SPACE_SEEDS"

// fullSet is a set that is filled and emptied, on a small disk or under MaxSize.
type fullSet struct {
	*rand.Rand
	t       *testing.T
	disk    testenv.SmallDisk // empty under MaxSize
	dir     string
	options wal.Options
	set     *streams.Set

	names   []string
	largest int
	mixed   bool
	batch   int
	sizes   map[string][]int // of each stream's live records
	packs   *rand.Rand       // or nil for a set that stays plain
	crowded bool             // a neighbour takes the free space
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func playFullSet(t *testing.T, seed uint64, drops int, disk testenv.SmallDisk, dir string) {
	r := rand.New(rand.NewPCG(seed, 0))
	m := &fullSet{Rand: r, t: t, disk: disk, dir: dir, sizes: map[string][]int{}}
	m.options.SegmentSize = pick[int64](r, smallSegment, 256<<10, 512<<10, 0)
	if disk == "" {
		m.options.MaxSize = pick[int64](r, 256<<10, 1<<20, 3<<20)
	}
	segment := int(cmp.Or(m.options.SegmentSize, 512<<10))
	m.largest, m.mixed, m.batch = pick(r, 0, 20, 100, 1000, segment/8, segment*5/8, segment), r.IntN(2) == 0, pick(r, 1, 16, 500)
	m.largest = min(m.largest, int(cmp.Or(m.options.MaxSize, 1<<30)/4))
	prefix := strings.Repeat("n", pick(r, 0, 0, 200))
	for i := range pick(r, 1, 3, 100, 10_000) {
		m.names = append(m.names, fmt.Sprint(prefix, i))
	}
	t.Logf("seed %d: %d streams with names of %d bytes, records of %d (mixed: %t) in batches of %d, segments of %d, MaxSize %d",
		seed, len(m.names), len(m.names[0]), m.largest, m.mixed, m.batch, m.options.SegmentSize, m.options.MaxSize)

	if seed%3 == 1 {
		m.packs = rand.New(rand.NewPCG(seed, 1))
		m.options.Key = pick(m.packs, nil, packing.Key(0))
	}
	m.reopen()
	defer func() { require.NoError(t, errors.Join(m.set.Close(), os.RemoveAll(dir))) }()
	require.Positive(t, m.fill())
	for range 2 {
		m.crowd(m.IntN(2) == 0)
		m.dropInSteps(drops)
		m.check()
		m.fill()
	}
	m.crowd(m.IntN(2) == 0)
	m.dropAll()
	_, err := m.set.Stream("again").Append(nil)
	require.NoError(t, err)
	m.crowd(false)
	require.Positive(t, m.fill())
	m.check()
}

func (m *fullSet) reopen() {
	if m.set != nil {
		require.NoError(m.t, m.set.Close())
		m.takeSpace()
	}
	if m.packs != nil {
		packing.Vary(&m.options, m.packs.IntN(packing.Ways))
		m.t.Logf("compression %v, key %q", m.options.Compression, wal.KeyID(m.options.Key))
	}
	var err error
	m.set, err = streams.Open(m.dir, &m.options)
	require.NoError(m.t, err)
}

func (m *fullSet) crowd(crowded bool) {
	if m.crowded && !crowded {
		require.NoError(m.t, os.Truncate(m.disk.Path("filler"), 0))
		m.disk.Settle(m.t)
	}
	m.crowded = crowded && m.disk != ""
	m.takeSpace()
}

func (m *fullSet) takeSpace() {
	if m.crowded {
		m.set.Settle()
		m.disk.Fill(m.t)
	}
}

// fill appends until not one more record fits, and returns how many did.
func (m *fullSet) fill() (count int) {
	for n, at := m.batch, 0; n > 0; {
		var b streams.Batch
		added := map[string][]int{}
		for i := range n {
			name, size := m.names[(at+i)%len(m.names)], m.largest
			if m.mixed {
				size = pick(m.Rand, 0, m.IntN(1+min(size, 300)), m.IntN(1+size), size)
			}
			_, next := m.set.Stream(name).Bounds()
			b.Append(name, record(name, next+uint64(len(added[name])), size))
			added[name] = append(added[name], size)
			if (i+1)*m.largest > 1<<20 {
				break
			}
		}
		err := m.set.Commit(&b)
		if errors.Is(err, wal.ErrFull) || errors.Is(err, wal.ErrTooLarge) && n > 1 {
			n /= 2
			continue
		}
		require.NoError(m.t, err)
		for name, sizes := range added {
			m.sizes[name] = append(m.sizes[name], sizes...)
		}
		at, count = at+n, count+n
		m.checkCap()
	}
	return count
}

func (m *fullSet) checkCap() {
	if limit := m.options.MaxSize; limit > 0 && int64(m.largest) < limit/32 && m.IntN(8) == 0 {
		require.LessOrEqual(m.t, m.set.Stats().Log.LiveBytes, limit)
	}
}

// dropInSteps mostly drops where that frees nothing until all before it has been copied.
func (m *fullSet) dropInSteps(drops int) {
	step, fromBack, together := pick(m.Rand, 1, 1, 10, 1000), m.IntN(3) > 0, pick(m.Rand, 1, 1, 1, 50, 10_000)
	live := m.set.Names()
	for round := 0; round < drops/together+2 && len(live) > 0; round++ {
		var b streams.Batch
		for range min(together, len(live)) {
			at := m.IntN(len(live))
			name := live[at]
			if m.drop(&b, name, step, fromBack, together > 1) {
				live[at], live = live[len(live)-1], live[:len(live)-1]
			}
			if len(live) == 0 {
				break
			}
		}
		require.NoError(m.t, m.set.Commit(&b), "drop %d", round)
		m.checkCap()
		switch n := m.IntN(max(3000/together, 4)); {
		case n == 0:
			m.reopen()
		case n < 4:
			m.takeSpace()
			require.NoError(m.t, m.set.CheckFloor())
		}
	}
}

// drop adds a step to b, and reports whether that is the last for its stream.
func (m *fullSet) drop(b *streams.Batch, name string, step int, fromBack, once bool) (last bool) {
	first, next := m.set.Stream(name).Bounds()
	sizes := m.sizes[name]
	n := min(step, len(sizes))
	switch {
	case n == 0:
		b.Delete(name)
	case fromBack:
		b.TruncateBack(name, next-uint64(n))
		m.sizes[name] = sizes[:len(sizes)-n]
	default:
		b.TruncateFront(name, first+uint64(n))
		m.sizes[name] = sizes[n:]
	}
	return n == 0 || once
}

func (m *fullSet) dropAll() {
	var b streams.Batch
	for _, name := range m.set.Names() {
		b.Delete(name)
	}
	clear(m.sizes)
	require.NoError(m.t, m.set.Commit(&b))
}

func (m *fullSet) check() {
	for name, sizes := range m.sizes {
		s := m.set.Stream(name)
		first, next := s.Bounds()
		require.EqualValues(m.t, len(sizes), next-first)
		for i := 0; i < len(sizes); i += 1 + len(sizes)/50 {
			data, err := s.Read(first + uint64(i))
			require.NoError(m.t, err)
			require.Equal(m.t, string(record(name, first+uint64(i), sizes[i])), string(data))
		}
	}
}

// leaveFree takes all of a disk but size bytes, for good.
func leaveFree(t *testing.T, disk testenv.SmallDisk, size int64) {
	// A full xfs cannot make the file.
	require.NoError(t, os.WriteFile(disk.Path("filler"), nil, 0o600))
	var stat unix.Statfs_t
	require.NoError(t, unix.Statfs(disk.Path("."), &stat))
	file, err := os.Create(disk.Path("ballast"))
	require.NoError(t, err)
	require.NoError(t, unix.Fallocate(int(file.Fd()), 0, 0, max(1, int64(stat.Bavail)*int64(stat.Bsize)-size))) //nolint:unconvert // its type varies
	require.NoError(t, file.Close())
}

func TestAFullSetCanAlwaysDrop(t *testing.T) {
	t.Parallel()
	places := []string{"tmpfs", "ext4", "xfs", "pmem", "MaxSize", "tmpfs", "MaxSize", "tmpfs"}
	seeds, err := strconv.Atoi(cmp.Or(os.Getenv(spaceSeedsVar), "8"))
	require.NoError(t, err)
	for seed := range uint64(seeds) {
		place := places[seed%uint64(len(places))]
		t.Run(fmt.Sprint(seed, "-", place), func(t *testing.T) {
			play := func(disk testenv.SmallDisk) {
				drops := 5000
				if place == "tmpfs" || place == "pmem" {
					require.NoError(t, unix.Mount("", disk.Path(".."), "", unix.MS_REMOUNT, "size=8m"))
					drops = 20_000
				}
				leaveFree(t, disk, 4<<20)
				playFullSet(t, seed, drops, disk, disk.Path("set"))
			}
			switch place {
			case "MaxSize":
				t.Parallel()
				playFullSet(t, seed, 10_000, "", testenv.MemDir(t))
			case "xfs":
				testenv.OnFileSystem(t, testenv.XFS, play)
			case "pmem":
				testenv.OnSmallDisk(t, "tmpfs", "1", play)
			default:
				testenv.OnSmallDisk(t, place, "", play)
			}
		})
	}
}
