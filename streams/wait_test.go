package streams_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

func appendContext(ctx context.Context, set *streams.Set, stream string, size int) <-chan error {
	done := make(chan error, 1)
	var b streams.Batch
	b.Append(stream, make([]byte, size))
	go func() { done <- set.CommitContext(ctx, &b) }()
	synctest.Wait()
	return done
}

func TestCommitContextWaitsForRoomInOrder(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		set := open(t, testenv.MemDir(t), &wal.Options{MaxSize: 1 << 20})
		hog := set.Stream("hog")
		require.NoError(t, hog.SetMeta("cursor", []byte("1")))
		fillUp(t, hog)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		gaveUp := appendContext(ctx, set, "gave up", 2000)
		large, small := appendContext(t.Context(), set, "s", 400<<10), appendContext(t.Context(), set, "s", 10)
		assert.ErrorIs(t, <-gaveUp, context.DeadlineExceeded)
		assert.ErrorIs(t, <-appendContext(t.Context(), set, "s", 1<<20), wal.ErrTooLarge)

		var b streams.Batch
		b.SetMeta("hog", "cursor", []byte("2"))
		b.TruncateFront("hog", 200)
		require.NoError(t, set.CommitContext(t.Context(), &b), "it drops, and so passes those that wait")
		time.Sleep(time.Second)
		assert.Empty(t, small)
		_, err := hog.Append(nil)
		require.ErrorIs(t, err, wal.ErrFull)

		require.NoError(t, errors.Join(hog.TruncateFront(600), <-large, <-small))
		first, err := set.Stream("s").Read(1)
		require.NoError(t, err)
		assert.Len(t, first, 400<<10)
		assert.Equal(t, []string{"hog", "s"}, set.Names())

		ended := appendContext(t.Context(), set, "s", 800<<10)
		require.NoError(t, set.Close())
		assert.ErrorIs(t, <-ended, wal.ErrClosed)
	})
}

func TestProducersAndAConsumerShareASmallSet(t *testing.T) {
	t.Parallel()
	const producers, each = 8, 200
	set := open(t, testenv.MemDir(t), &wal.Options{MaxSize: 128 << 10})
	var callers sync.WaitGroup
	defer callers.Wait()
	for range producers {
		callers.Go(func() {
			for range each {
				var b streams.Batch
				b.Append("queue", make([]byte, 3000))
				assert.NoError(t, set.CommitContext(t.Context(), &b))
			}
		})
	}
	queue := set.Stream("queue")
	for r, err := range queue.Follow(t.Context(), 1) {
		require.NoError(t, err)
		var b streams.Batch
		b.SetMeta("queue", "cursor", fmt.Appendf(nil, "%08d", r.Index))
		b.TruncateFront("queue", r.Index+1)
		require.NoError(t, set.Commit(&b))
		if r.Index == producers*each {
			return
		}
	}
}
