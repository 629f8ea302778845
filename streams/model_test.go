package streams_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pmemkit/pmem/internal/testkit/packing"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

func TestSetMatchesAMapOfSlices(t *testing.T) {
	t.Parallel()
	root := testenv.MemDir(t)
	var rewritten int64
	rapid.Check(t, func(t *rapid.T) {
		dir, opts, want := filepath.Join(root, "set"), small(), model{}
		if rapid.Bool().Draw(t, "buffered") {
			opts.BufferPath, opts.BufferSize = filepath.Join(root, "buffer"), 128<<10
		}
		if rapid.Bool().Draw(t, "encrypted") {
			opts.Key = packing.Key(0)
		}
		packing.Vary(opts, rapid.IntRange(0, packing.Ways-1).Draw(t, "packing"))
		set, err := streams.Open(dir, opts)
		require.NoError(t, err)
		defer func() { require.NoError(t, errors.Join(set.Close(), os.RemoveAll(dir))) }()
		choose := func(n int) int { return rapid.IntRange(0, n-1).Draw(t, "choice") }
		commit := func(t *rapid.T) {
			b, after, refusal := want.drawBatch(choose, 20_000)
			require.ErrorIs(t, set.Commit(b), refusal)
			want = after
		}
		t.Repeat(map[string]func(*rapid.T){
			"commit": commit, "commit more": commit, "commit yet more": commit,
			"checkpoint":                func(t *rapid.T) { require.NoError(t, set.Checkpoint()) },
			"reclaim":                   func(t *rapid.T) { require.NoError(t, set.Reclaim()) },
			"reclaim as on a full disk": func(t *rapid.T) { require.NoError(t, set.ReclaimSegments()) },
			"purge":                     func(t *rapid.T) { require.NoError(t, set.Purge(t.Context())) },
			"reopen": func(t *rapid.T) {
				rewritten += set.Stats().RewrittenBytes
				require.NoError(t, set.Close())
				packing.Vary(opts, rapid.IntRange(0, packing.Ways-1).Draw(t, "packing"))
				set, err = streams.Open(dir, opts)
				require.NoError(t, err)
			},
			"back up": func(t *rapid.T) { // the copy has a tail to replay
				require.NoError(t, set.Backup(t.Context(), dir+".copy", nil))
				copied, err := streams.Open(dir+".copy", &wal.Options{ReadOnly: true, Key: opts.Key, OldKeys: opts.OldKeys})
				require.NoError(t, err)
				got, err := contentsOf(copied)
				require.NoError(t, errors.Join(err, copied.Close(), os.RemoveAll(dir+".copy")))
				require.True(t, want.equal(got), "want %v\ngot %v", want, got)
			},
			"": func(t *rapid.T) {
				got, err := contentsOf(set)
				require.NoError(t, err)
				require.True(t, want.equal(got), "want %v\ngot %v", want, got)
				require.Len(t, want, set.Stats().Streams)
				require.NoError(t, set.CheckUsage())
			},
		})
	})
	assert.Positive(t, rewritten)
}

// Each stream has a writer that truncates it, a follower and a reader, while the cleaner moves their records.
func TestConcurrentCallers(t *testing.T) {
	t.Parallel()
	const count, records, size = 8, 300, 700
	dir := testenv.MemDir(t)
	set := open(t, dir, small())
	fill(t, set.Stream("idle"), 20, size)
	var callers sync.WaitGroup
	for i := range count {
		s, followed := set.Stream(fmt.Sprint(i)), make(chan uint64, records)
		callers.Go(func() {
			for index := uint64(1); index <= records; index++ {
				var b streams.Batch
				b.AppendAt(s.Name(), index, record(s.Name(), index, size))
				b.SetMeta(s.Name(), "last", fmt.Append(nil, index))
				if index > 10 {
					b.TruncateFront(s.Name(), <-followed)
				}
				assert.NoError(t, set.Commit(&b))
			}
		})
		callers.Go(func() {
			defer close(followed)
			for r, err := range s.Follow(t.Context(), 1) {
				if !assert.NoError(t, err) || !assert.Equal(t, record(s.Name(), r.Index, size), r.Data) || r.Index == records {
					return
				}
				followed <- r.Index
				data, err := set.Stream("idle").Read(1 + r.Index%20)
				assert.NoError(t, err)
				assert.True(t, bytes.Equal(record("idle", 1+r.Index%20, size), data))
			}
		})
	}
	callers.Wait()
	assert.Positive(t, set.Stats().RewrittenBytes)
	assert.Empty(t, set.Stats().ReclaimFailure)
	want, err := contentsOf(set)
	require.NoError(t, errors.Join(err, set.Close()))
	got, err := contentsOf(open(t, dir, nil))
	require.NoError(t, err)
	assert.True(t, want.equal(got))
}

func TestOfRacingAppendsAtOneIndexOneWins(t *testing.T) {
	t.Parallel()
	set := open(t, t.TempDir(), nil)
	var callers sync.WaitGroup
	wins := make(chan uint64, 1000)
	for range 8 {
		callers.Go(func() {
			for index := uint64(1); index <= 50; index++ {
				var b streams.Batch
				b.Append("count", nil)
				b.AppendAt("s", index, nil)
				if err := set.Commit(&b); err == nil {
					wins <- index
				} else if assert.ErrorIs(t, err, streams.ErrConflict) {
					_, next := set.Stream("s").Bounds()
					assert.Greater(t, next, index, "the loser sees the winner's record")
				}
			}
		})
	}
	callers.Wait()
	_, next := set.Stream("count").Bounds()
	assert.Len(t, wins, 50)
	assert.EqualValues(t, 51, next)
}

func TestACopyDoesNotUndoAChangeMadeMeanwhile(t *testing.T) {
	t.Parallel()
	root := testenv.MemDir(t)
	set := open(t, filepath.Join(root, "set"), nil)
	write := func(data string) {
		var b streams.Batch
		b.TruncateBack("s", 1)
		b.Append("s", []byte(data))
		b.SetMeta("s", "vote", []byte(data))
		require.NoError(t, set.Commit(&b))
	}
	write("old")
	require.NoError(t, set.MoveAround(func() { write("new") }))
	require.NoError(t, set.Backup(t.Context(), filepath.Join(root, "replayed"), nil))
	for _, set := range []*streams.Set{set, open(t, filepath.Join(root, "replayed"), nil)} {
		got, err := contentsOf(set)
		require.NoError(t, err)
		assert.Equal(t, model{"s": {1, [][]byte{[]byte("new")}, map[string][]byte{"vote": []byte("new")}}}, got)
	}
}

// A checkpoint shows some of the batches that are committed while it is written, and the replay must not repeat those.
func TestACheckpointAmongWritersOpens(t *testing.T) {
	t.Parallel()
	const count = 16
	root := testenv.MemDir(t)
	set := open(t, filepath.Join(root, "set"), small())
	var writer sync.WaitGroup
	defer writer.Wait()
	var b streams.Batch
	for i := range count {
		b.Append(fmt.Sprint(i), nil)
		require.NoError(t, set.Stream(fmt.Sprint(i)).SetMeta(string(make([]byte, 4<<10)), []byte{})) // a piece for each
	}
	for round := range 10 {
		started := make(chan struct{})
		writer.Go(func() {
			for i := range 50 {
				if assert.NoError(t, set.Commit(&b)); i == 0 {
					close(started)
				}
			}
		})
		<-started
		require.NoError(t, set.Checkpoint())
		writer.Wait()
		dir := filepath.Join(root, fmt.Sprint(round))
		require.NoError(t, set.Backup(t.Context(), dir, nil))
		copied := open(t, dir, &wal.Options{ReadOnly: true})
		for i := range count {
			_, next := copied.Stream(fmt.Sprint(i)).Bounds()
			require.EqualValues(t, 50*(round+1)+1, next)
		}
	}
}
