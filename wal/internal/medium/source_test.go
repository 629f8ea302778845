package medium

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/segment"
	"github.com/pmemkit/pmem/wal/internal/testlog"
)

func TestReaderJoinsTheSegmentAndTheRingAtTheHead(t *testing.T) {
	inBubble(t, func(t *testing.T, x *fixture) {
		require.NoError(t, x.commit(2))
		require.NoError(t, x.flusher.Flush(x.End()))
		require.NoError(t, x.ring.Write(make([]byte, 2*testlog.RecordSize), x.Start(1).Offset)) // that space is free
		require.NoError(t, x.commit(2))
		cursor := x.catalog.Cursor(x.catalog.View(), x.Start(1), segment.CursorOptions{})
		for index := uint64(1); index <= 4; index++ {
			data, _, err := cursor.Next()
			require.NoError(t, err)
			assert.Equal(t, testlog.Data(index), data)
		}
		assert.EqualValues(t, 1, cursor.Reads())
	})
}

func TestWindowIsOneRingFromTheHead(t *testing.T) {
	x := newFixture(t)
	first, head := x.End(), x.Commit(2)
	require.NoError(t, x.ring.SetHead(x.end()))
	window := func(state format.Control) [2]format.Position {
		from, to, err := x.reader.Window(&state)
		require.NoError(t, err)
		return [2]format.Position{from, to}
	}
	assert.Equal(t, [2]format.Position{head, {Segment: 1, Offset: head.Offset + x.ring.Capacity()}}, window(*x.State))

	later, ahead := *x.State, *x.State
	later.Epoch++
	assert.Equal(t, [2]format.Position{first, first}, window(later))
	ahead.Checkpoint = x.Commit(1)
	_, _, err := x.reader.Window(&ahead)
	assert.ErrorContains(t, err, "the segments are ahead of it")

	require.NoError(t, x.reader.Close())
	assert.Equal(t, [2]format.Position{first, x.State.FarEnd()}, window(*x.State))
}

func TestAttachReportsALostBufferAsDamage(t *testing.T) {
	for reason, change := range map[string]func(*fixture) error{
		"is missing":           func(x *fixture) error { return os.Remove(x.request.Path) },
		"is cut short":         func(x *fixture) error { return os.Truncate(x.request.Path, format.RingStart) },
		"is wiped":             func(x *fixture) error { return os.WriteFile(x.request.Path, make([]byte, format.MinRingSize), 0o600) },
		"now belongs to log":   func(x *fixture) error { x.State.Log[0]++; return nil },
		"from another Open":    func(x *fixture) error { x.State.Buffer.Nonce[0]++; return nil },
		"if the log has moved": func(x *fixture) error { x.reader.Dir += "-copy"; return nil },
	} {
		t.Run(reason, func(t *testing.T) {
			x := newFixture(t)
			require.NoError(t, x.reader.Close())
			require.NoError(t, change(x))
			var damage *format.Damage
			require.ErrorAs(t, x.reader.Attach(x.State), &damage)
			assert.Contains(t, damage.Reason, reason)
			assert.True(t, damage.Buffer)
		})
	}
}
