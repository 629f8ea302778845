package streams_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pmemkit/pmem/internal/testkit/packing"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

// everHeld is each record and value that a set has had, with its place.
type everHeld map[string]bool

func placed[K uint64 | string](stream string, at K, data []byte) string {
	return fmt.Sprintf("%q %T %#v %s", stream, at, at, data)
}

func (e everHeld) note(m model) {
	for name, s := range m {
		for i, data := range s.records {
			e[placed(name, s.first+uint64(i), data)] = true
		}
		for key, data := range s.meta {
			e[placed(name, key, data)] = true
		}
	}
}

// check reads all of a set, and returns what it has if that has no holes.
func (e everHeld) check(t *rapid.T, set *streams.Set) model {
	losses, err := set.Losses(t.Context())
	require.NoError(t, err)
	named, unreadable := uint64(0), uint64(0)
	for _, lost := range losses.Records {
		named += lost.Next - lost.First
	}
	for _, name := range set.Names() {
		s := set.Stream(name)
		for index, next := s.Bounds(); index < next; index++ {
			data, err := s.Read(index)
			if errors.Is(err, wal.ErrGap) || errors.Is(err, wal.ErrCorrupt) {
				unreadable++
				continue
			}
			require.NoError(t, err)
			require.True(t, e[placed(name, index, data)], "record %d of %.8q is wrong", index, name)
		}
		for _, key := range s.MetaKeys() {
			data, _ := s.Meta(key)
			require.True(t, e[placed(name, key, data)], "the value %q of %.8q is wrong", key, name)
		}
	}
	require.Equal(t, unreadable, named)
	got, _ := contentsOf(set)
	return got
}

// harm damages a log's files in one way.
func harm(t *rapid.T, dir string, choose chooser) {
	paths, err := filepath.Glob(filepath.Join(dir, "*.wal"))
	require.NoError(t, err)
	if len(paths) == 0 {
		return
	}
	path := paths[choose(len(paths))]
	file, err := os.ReadFile(path)
	require.NoError(t, err)
	used := len(file) - 4096
	for used > 4097 && file[used-1] == 0 {
		used--
	}
	at := used - 1 - choose(used-4096)
	how := choose(20)
	t.Logf("harm %d at %d of %d in %s, of %d segments", how, at, used, path, len(paths))
	switch {
	case how == 0:
		require.NoError(t, os.Remove(path))
		return
	case how < 10:
		file[at] ^= 1
	default:
		clear(file[at:min(len(file), at+[]int{48, 512, 4096}[choose(3)])])
	}
	require.NoError(t, os.WriteFile(path, file, 0o600))
}

// closeAsIfKilled leaves in to the files that the set had while it was open. The lock file keeps its inode, and so
// still says how far the log was durable.
func closeAsIfKilled(t *rapid.T, set *streams.Set, from, to string) {
	set.Settle()
	require.NoError(t, set.Log().StartSegment(0)) // which ends the preparing of a segment
	require.NoError(t, errors.Join(testenv.CopyLive(to, from), set.Close()))
	lock := filepath.Join(to, "lock")
	content, err := os.ReadFile(lock)
	require.NoError(t, errors.Join(err, os.Rename(filepath.Join(from, "lock"), lock), os.WriteFile(lock, content, 0o600)))
}

func TestASetOpensAfterAnySalvage(t *testing.T) {
	t.Parallel()
	root := testenv.MemDir(t)
	rapid.Check(t, func(t *rapid.T) {
		live, dir, want, held := filepath.Join(root, "live"), filepath.Join(root, "damaged"), model{}, everHeld{}
		defer func() { require.NoError(t, errors.Join(os.RemoveAll(live), os.RemoveAll(dir))) }()
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		choose := random.IntN
		key := [][]byte{nil, packing.Key(0)}[choose(2)]
		varied := func(opts *wal.Options) *wal.Options {
			opts.Key = key
			packing.Vary(opts, choose(packing.Ways))
			return opts
		}
		set, err := streams.Open(live, varied(small()))
		require.NoError(t, err)
		largest := []int{200, 9000}[choose(2)]
		for range 1 + choose(150) {
			// Each step is a batch, so that the model shows every record that the log has.
			var b streams.Batch
			after := maps.Clone(want)
			if after.drawStep(&b, choose, largest) == nil {
				require.NoError(t, set.Commit(&b))
				want = after
				held.note(want)
			}
			if n := choose(60); n < 3 {
				require.NoError(t, []func() error{set.Checkpoint, set.Reclaim, set.ReclaimSegments}[n]())
			}
		}
		if choose(2) == 0 {
			closeAsIfKilled(t, set, live, dir)
		} else {
			require.NoError(t, errors.Join(set.Close(), os.Rename(live, dir)))
		}

		for range 1 + choose(3) {
			harm(t, dir, choose)
		}
		reader, err := streams.Open(dir, varied(&wal.Options{ReadOnly: true}))
		require.NoError(t, err)
		held.check(t, reader)
		require.NoError(t, reader.Close())
		switch choose(8) {
		case 0:
			_, err = wal.Repair(t.Context(), dir, &wal.Options{Owner: streams.Owner})
		case 1:
			if paths, _ := filepath.Glob(filepath.Join(dir, "*.wal")); len(paths) > 0 {
				require.NoError(t, os.Remove(filepath.Join(dir, "control")))
			}
			fallthrough
		default:
			_, err = wal.Salvage(t.Context(), dir, nil, &wal.SalvageOptions{NoCopy: true})
		}
		require.NoError(t, err)

		set, err = streams.Open(dir, varied(small()))
		require.NoError(t, err)
		defer func() { require.NoError(t, set.Close()) }()
		if got := held.check(t, set); !set.Recovery().RolledBack {
			require.True(t, got != nil && want.equal(got), "it has lost something, and is not rolled back: %+v\nwant %v\ngot %v", set.Recovery(), want, got)
		}

		// It goes on, and what it then holds outlives a replay and reclaiming.
		for _, name := range names {
			last, err := set.Stream(name).Append([]byte("more"))
			require.NoError(t, err)
			held[placed(name, last, []byte("more"))] = true
		}
		require.NoError(t, errors.Join(os.RemoveAll(live), set.Backup(t.Context(), live, nil), set.Reclaim()))
		reader, err = streams.Open(live, varied(&wal.Options{ReadOnly: true}))
		require.NoError(t, err)
		defer reader.Close()
		got, replayed := held.check(t, set), held.check(t, reader)
		require.True(t, got.equal(replayed), "it holds %v\nand its replay %v", got, replayed)
		for _, name := range names {
			require.Equal(t, set.Stream(name).Stats().Next, reader.Stream(name).Stats().Next)
		}
		require.NoError(t, set.CheckUsage())
	})
}
