package streams_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

func TestEachCallerInAGroupGetsItsOwnResult(t *testing.T) {
	t.Parallel()
	set := open(t, testenv.MemDir(t), &wal.Options{MaxSize: 1 << 20})
	appendAt := func(index uint64, size int) func() error {
		return func() error {
			var b streams.Batch
			b.AppendAt("s", index, record("s", index, size))
			err := set.Commit(&b)
			_, next := set.Stream("s").Bounds()
			assert.GreaterOrEqual(t, next, min(index+1, 3), "a caller sees its batch, or why that was refused")
			return err
		}
	}
	const half = 500 << 10
	errs := set.InOneGroup(appendAt(1, half), appendAt(1, 10), appendAt(2, 10), appendAt(3, half))
	require.NoError(t, errs[0])
	require.ErrorIs(t, errs[1], streams.ErrConflict)
	require.NoError(t, errs[2])
	require.ErrorIs(t, errs[3], wal.ErrFull)
	got, err := contentsOf(set)
	require.NoError(t, err)
	assert.True(t, model{"s": {first: 1, records: [][]byte{record("s", 1, half), record("s", 2, 10)}}}.equal(got))
}
