package streams_test

import (
	"errors"
	"io"
	"io/fs"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/streams"
	"github.com/pmemkit/pmem/wal"
)

// tenant adds a last record when it is closed.
type tenant struct {
	set   *streams.Set
	lease *streams.Lease
	found uint64 // the stream's next index when it came
}

func (t *tenant) add(record string) error {
	var b streams.Batch
	b.Append("s", []byte(record))
	b.Sign(t.lease)
	return t.set.Commit(&b)
}

func (t *tenant) Close() error { return t.add("last") }

func hold(t *testing.T, set *streams.Set) *tenant {
	holder, err := set.Stream("s").Hold(func(l *streams.Lease) (io.Closer, error) {
		return &tenant{set, l, set.Stream("s").Stats().Next}, nil
	})
	require.NoError(t, err)
	return holder.(*tenant)
}

func TestALeaseEndsWithItsStream(t *testing.T) {
	t.Parallel()
	dir := testenv.MemDir(t)
	set := open(t, dir, nil)
	var deletion streams.Batch
	deletion.Delete("s")
	for _, commit := range []func(*streams.Batch) error{set.Commit, set.Defer} {
		for _, written := range []bool{false, true} {
			old := hold(t, set)
			require.Same(t, old, hold(t, set))
			if written {
				require.NoError(t, old.add("old"))
			}
			require.NoError(t, errors.Join(old.lease.Err(), commit(&deletion)))
			assert.ErrorIs(t, old.lease.Err(), streams.ErrDeleted)
			assert.ErrorIs(t, old.add("late"), streams.ErrDeleted)
			assert.EqualValues(t, 1, hold(t, set).found)
			assert.ErrorIs(t, old.add("late"), streams.ErrDeleted)
		}
	}
	require.NoError(t, set.Close())
	_, err := set.Stream("s").Hold(nil)
	assert.ErrorIs(t, err, wal.ErrClosed)
	s := open(t, dir, nil).Stream("s")
	last, err := s.Read(1)
	require.NoError(t, err)
	assert.Equal(t, "last", string(last))
	assert.EqualValues(t, 2, s.Stats().Next)
}

func TestOnlyTheHolderChangesRecords(t *testing.T) {
	t.Parallel()
	set := open(t, testenv.MemDir(t), nil)
	s := set.Stream("s")
	_, err := s.Hold(func(*streams.Lease) (io.Closer, error) { return nil, fs.ErrPermission })
	require.ErrorIs(t, err, fs.ErrPermission)
	fill(t, s, 2, 1)
	hold(t, set)
	_, err = s.Append(nil)
	for _, err := range []error{err, s.TruncateFront(2), s.TruncateBack(2), s.Reset(9)} {
		assert.ErrorIs(t, err, wal.ErrOwner)
	}
	assert.NoError(t, s.SetMeta("key", []byte("value")))
	var b streams.Batch
	b.Delete("s")
	b.Append("s", nil)
	assert.NoError(t, set.Commit(&b))
}
