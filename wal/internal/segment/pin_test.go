package segment

import (
	"os"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/testlog"
)

func pin(t *testing.T, c *Catalog, end format.Position, sequence uint64) *Pin {
	p, err := Snapshot{Dir: c.Dir(), State: c.View().State, End: end, Source: Files}.Pin(sequence)
	require.NoError(t, err)
	t.Cleanup(p.Close)
	return p
}

func pinned(c *Catalog, sequence uint64) bool { return c.Pinned(c.Path(sequence)) }

func TestSegmentIsPinnedUntilItsLastPinCloses(t *testing.T) {
	l := filled(t, 2, 4)
	c := newCatalog(t, l, l.End(), Files)
	first, second := pin(t, c, l.End(), 1), pin(t, c, l.End(), 1)
	assert.False(t, pinned(c, 2))
	first.Close()
	assert.True(t, pinned(c, 1))
	second.Close()
	assert.False(t, pinned(c, 1))
}

func TestPinsWalkExactlyTheSnapshot(t *testing.T) {
	l := filled(t, 3, 10)
	l.State.First = l.Start(3)
	end := l.Start(28)
	c := newCatalog(t, l, end, Files)
	middle, err := os.ReadFile(l.Path(2))
	require.NoError(t, err)

	at, next := l.State.First, l.State.First.Index
	for sequence := uint64(1); sequence <= 3; sequence++ {
		p := pin(t, c, end, sequence)
		if runtime.GOOS != "windows" { // where an open file may keep its name
			require.NoError(t, os.Remove(l.Path(sequence)))
		}
		result, err := p.Walk(nil, func(record []byte, at format.Position) error {
			if data := record[format.HeaderSize:]; len(data) > 0 {
				assert.Equal(t, testlog.Data(next), data)
				assert.Equal(t, l.Start(next).Offset, at.Offset)
				next++
			}
			return nil
		})
		require.NoError(t, err)
		early, late := *result, *result
		assert.ErrorIs(t, early.Follow(l.Start(1), 1), format.ErrCorrupt)
		assert.ErrorIs(t, late.Follow(at, 2), format.ErrCorrupt, "epochs never fall")
		require.NoError(t, result.Follow(at, 1))
		at = result.End

		trailer, _ := result.Trailer()
		assert.Equal(t, sequence == 3, trailer == nil)
		if sequence == 2 {
			assert.Equal(t, middle[len(middle)-len(trailer):], trailer)
		}
	}
	assert.Equal(t, end, at)
	assert.Equal(t, end.Index, next)
}

func TestWalkStopsAtADamagedRecord(t *testing.T) {
	l := filled(t, 1, 4)
	l.DamageData(3)
	visited := 0
	_, err := pin(t, newCatalog(t, l, l.End(), Files), l.End(), 1).Walk(nil, func([]byte, format.Position) error { visited++; return nil })
	assert.ErrorIs(t, err, format.ErrCorrupt)
	assert.Equal(t, 2, visited)
}
