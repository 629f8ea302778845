package streams_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

func TestRecordsMayBeKeptAndAppendedTo(t *testing.T) {
	t.Parallel()
	const count, size = 200, 100
	s := open(t, testenv.MemDir(t), small()).Stream("s")
	fill(t, s, count, size)
	for _, records := range []func(func(wal.Record, error) bool){s.Records(1), s.Follow(t.Context(), 1)} {
		var kept [][]byte
		for r, err := range records {
			require.NoError(t, err)
			kept = append(kept, append(r.Data, "more"...))
			if r.Index == count {
				break
			}
		}
		require.Len(t, kept, count)
		for i, data := range kept {
			require.Equal(t, slices.Concat(record("s", uint64(i+1), size), []byte("more")), data)
		}
	}
	requireIntact(t, s, count, size)
}

func TestAFollowerThatHasDeliveredNothingNoticesACut(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		records int
		from    uint64
		change  func(b *streams.Batch)
		want    error // context.Canceled if it goes on
	}{
		"a cut below it":       {5, 6, func(b *streams.Batch) { b.TruncateBack("s", 5) }, wal.ErrTruncated},
		"a cut far below it":   {5, 9, func(b *streams.Batch) { b.TruncateBack("s", 5) }, wal.ErrTruncated},
		"a cut of nothing":     {5, 6, func(b *streams.Batch) { b.TruncateBack("s", 6) }, context.Canceled},
		"a reset of records":   {5, 6, func(b *streams.Batch) { b.Reset("s", 6) }, wal.ErrTruncated},
		"a reset of nothing":   {0, 9, func(b *streams.Batch) { b.Reset("s", 9) }, context.Canceled},
		"a delete":             {5, 6, func(b *streams.Batch) { b.Delete("s") }, wal.ErrTruncated},
		"a delete of the meta": {0, 1, func(b *streams.Batch) { b.Delete("s") }, wal.ErrTruncated},
		"another's delete":     {5, 6, func(b *streams.Batch) { b.Delete("other") }, context.Canceled},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				set := open(t, testenv.MemDir(t), nil)
				s := set.Stream("s")
				require.NoError(t, s.SetMeta("key", []byte("value")))
				fill(t, s, test.records, 10)
				ctx, cancel := context.WithCancel(t.Context())
				ended := lastOf(s.Follow(ctx, test.from))

				var b streams.Batch
				test.change(&b)
				b.Append("s", make([][]byte, 10)...)
				require.NoError(t, set.Commit(&b))
				synctest.Wait()
				cancel()
				assert.ErrorIs(t, <-ended, test.want)
			})
		})
	}
}
