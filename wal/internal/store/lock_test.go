package store

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/wal/internal/format"
)

func (x *fixture) acquire() *Lock {
	lock, err := Acquire(x.dir, 0o600)
	require.NoError(x.t, err)
	return lock
}

func (x *fixture) latest() (format.End, error) {
	ends := EndReader{Dir: x.dir}
	defer ends.Close()
	return ends.Latest()
}

func endAt(index uint64) format.End {
	return format.End{Epoch: 1, Durable: format.Position{Segment: 1, Offset: format.DataStart * int64(index), Index: index}}
}

func TestLockHasOneHolderAtATime(t *testing.T) {
	x := newFixture(t)
	lock := x.acquire()
	_, err := Acquire(x.dir, 0o600)
	assert.ErrorIs(t, err, ErrLocked)
	assert.ErrorContains(t, err, lock.Path())
	require.NoError(t, lock.Close())
	assert.NoError(t, x.acquire().Close())
}

func TestAnnounceReplacesAStaleEndAndLastsUntilClose(t *testing.T) {
	x := newFixture(t)
	lock, writer, reader := x.acquire(), x.open(true), x.open(false)
	defer lock.Close()
	announced := func() bool {
		live, err := reader.Announced()
		require.NoError(t, err)
		return live
	}
	stale, recovered := endAt(9), endAt(2)
	require.NoError(t, lock.Publish(&stale))
	require.NoError(t, lock.Publish(&stale))
	assert.False(t, announced(), "the lock alone announces nothing")

	require.NoError(t, writer.Announce(lock, &recovered))
	assert.True(t, announced())
	end, err := x.latest()
	require.NoError(t, err)
	assert.Equal(t, recovered, end)

	require.NoError(t, writer.Close())
	assert.False(t, announced())
}

func TestTornPublishLeavesTheEndBeforeIt(t *testing.T) {
	var survivors []format.End
	for line := range 2 {
		x := newFixture(t)
		lock := x.acquire()
		defer lock.Close()
		for _, published := range []format.End{endAt(1), endAt(2), endAt(3)} {
			require.NoError(t, lock.Publish(&published))
			end, err := x.latest()
			require.NoError(t, err)
			assert.Equal(t, published, end)
		}
		x.overwrite(lock.Path(), line*format.Line+16, []byte("torn"))
		end, err := x.latest()
		require.NoError(t, err)
		survivors = append(survivors, end)

		x.overwrite(lock.Path(), (1-line)*format.Line+16, []byte("torn"))
		_, err = x.latest()
		assert.ErrorContains(t, err, "does not hold the writer's position")
	}
	assert.ElementsMatch(t, []format.End{endAt(2), endAt(3)}, survivors)
}
