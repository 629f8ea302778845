package streams_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

func deferMeta(set *streams.Set, stream string, value []byte) error {
	var b streams.Batch
	b.SetMeta(stream, "commit", value)
	return set.Defer(&b)
}

func metaOf(set *streams.Set, stream, key string) string {
	value, _ := set.Stream(stream).Meta(key)
	return string(value)
}

func TestADeferredBatchGoesWithTheNextCommitOrWithClose(t *testing.T) {
	t.Parallel()
	dir := testenv.MemDir(t)
	set := open(t, dir, nil)
	fill(t, set.Stream("other"), 1, 10)
	before, value := set.Stats().Log, make([]byte, 0, 8)
	for i := range 10_000 {
		require.NoError(t, deferMeta(set, "s", fmt.Append(value, i)))
	}
	copy(value[:4], "junk")
	assert.Empty(t, metaOf(set, "s", "commit"))
	fill(t, set.Stream("other"), 1, 10)
	assert.Equal(t, "9999", metaOf(set, "s", "commit"))
	after := set.Stats().Log
	assert.Equal(t, [2]uint64{before.Commits + 1, before.Next + 3}, [2]uint64{after.Commits, after.Next})

	require.NoError(t, errors.Join(deferMeta(set, "s", []byte("old")), set.Stream("s").SetMeta("commit", []byte("9999"))))
	assert.Equal(t, "9999", metaOf(set, "s", "commit"), "the commit's own steps come last")
	require.NoError(t, errors.Join(deferMeta(set, "s", []byte("last")), set.Close()))
	assert.ErrorIs(t, deferMeta(set, "s", nil), wal.ErrClosed)
	assert.Equal(t, "last", metaOf(open(t, dir, nil), "s", "commit"))
}

func TestDeferChecksItsBatchAtOnce(t *testing.T) {
	t.Parallel()
	set := open(t, testenv.MemDir(t), nil)
	var b streams.Batch
	b.AppendAt("s", 1, []byte("first"))
	require.NoError(t, set.Defer(&b))
	for _, err := range []error{set.Defer(&b), set.Commit(&b)} {
		var conflict *streams.ConflictError
		require.ErrorAs(t, err, &conflict)
		assert.ErrorIs(t, err, streams.ErrConflict)
		assert.Equal(t, streams.ConflictError{Stream: "s", Next: 2}, *conflict)
	}
	last, err := set.Stream("s").Append([]byte("second"))
	require.NoError(t, err)
	assert.EqualValues(t, 2, last)
}

func TestLittleIsDeferred(t *testing.T) {
	t.Parallel()
	set := open(t, testenv.MemDir(t), &wal.Options{MaxSize: 1 << 20})
	var err error
	deferred := 0
	for ; err == nil; deferred++ {
		err = deferMeta(set, fmt.Sprint(deferred), make([]byte, 1000))
		require.Less(t, deferred-len(set.Names()), 33)
	}
	require.ErrorIs(t, err, wal.ErrFull)
	require.NoError(t, set.Commit(nil))
	assert.Len(t, set.Names(), deferred-1)
}
