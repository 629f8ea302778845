package segment

import (
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/testlog"
)

type read struct {
	sequence     uint64
	offset, size int64
}

// stubSource records its reads, and gives them to answer if that is set.
type stubSource struct {
	reads  []read
	answer func(p []byte, offset int64) (int, error)
}

func (*stubSource) InFile(Stored, int64) bool { return false }

func (s *stubSource) ReadAt(f Stored, p []byte, offset int64) (int, error) {
	s.reads = append(s.reads, read{f.Sequence(), offset, int64(len(p))})
	if s.answer != nil {
		return s.answer(p, offset)
	}
	return f.ReadAt(p, offset)
}

// walk reads from the first record to the end of the View or an error.
func walk(t *testing.T, c *Catalog) error {
	v := c.View()
	cursor := c.Cursor(v, v.State.First, CursorOptions{})
	for index, next := v.Bounds(); index < next; index++ {
		data, _, err := cursor.Next()
		if err != nil {
			return err
		}
		require.Equal(t, index+1, cursor.Position().Index)
		require.Equal(t, testlog.Data(index), data)
	}
	return nil
}

func TestCursorCrossesSealsAndReadsNothingPastTheEnd(t *testing.T) {
	l, source := filled(t, 3, 40), new(stubSource)
	end := l.Start(100)
	require.NoError(t, walk(t, newCatalog(t, l, end, source)))
	last := source.reads[len(source.reads)-1]
	assert.Equal(t, end.Segment, last.sequence)
	assert.Equal(t, end.Offset, last.offset+last.size)
	assert.Less(t, len(source.reads), 10, "its reads grow")
}

func TestCursorTakesRecordsFromItsSourceAlone(t *testing.T) {
	l := testlog.New(t, format.MinSegmentSize)
	held, start := l.Encode(20)
	source := &stubSource{answer: func(p []byte, offset int64) (int, error) { return copy(p, held[offset-start:]), nil }}
	c := newCatalog(t, l, l.End(), source)
	require.NoError(t, walk(t, c))

	held = held[:len(held)-1]
	assert.Equal(t, &format.Damage{Path: l.Path(1), Offset: l.Start(20).Offset, Index: 20, Next: 21, Reason: "segment ends early"}, walk(t, c))

	source.answer = func([]byte, int64) (int, error) { return 0, syscall.EIO }
	assert.Equal(t, &format.Damage{Path: l.Path(1), Offset: start, Index: 1, Next: 21, Reason: "unreadable bytes", Cause: syscall.EIO}, walk(t, c))

	source.answer = func([]byte, int64) (int, error) { return 0, syscall.ENOMEM }
	assert.Equal(t, syscall.ENOMEM, walk(t, c))
}

func TestCursorNamesTheFirstRecordThatDamageAffects(t *testing.T) {
	for _, c := range []struct {
		reason string
		index  uint64
		change func(*testlog.Log)
	}{
		{"checksum mismatch", 3, func(l *testlog.Log) { l.DamageData(3) }},
		{"bad record header", 6, func(l *testlog.Log) { l.DamageHeader(6) }},
		{"missing segment", 5, func(l *testlog.Log) { assert.NoError(t, os.Remove(l.Path(2))) }},
		{"segment 3 of log", 5, func(l *testlog.Log) { assert.NoError(t, os.Rename(l.Path(3), l.Path(2))) }},
		{"record 3 is out of place", 2, func(l *testlog.Log) { l.State.First.Index, l.State.First.Offset = 2, l.Start(3).Offset }},
		{"epoch 2 is out of place", 13, func(l *testlog.Log) { l.State.Epoch = 2; l.Commit(1); l.State.Epoch = 1 }},
		{"epoch 1 is out of place", 14, func(l *testlog.Log) {
			for _, l.State.Epoch = range []uint64{2, 1, 2} {
				l.State.Checkpoint = l.Commit(1)
			}
		}},
	} {
		t.Run(c.reason, func(t *testing.T) {
			l := filled(t, 3, 4)
			c.change(l)
			var damage *format.Damage
			require.ErrorAs(t, walk(t, newCatalog(t, l, l.End(), Files)), &damage)
			assert.Contains(t, damage.Reason, c.reason)
			assert.Equal(t, c.index, damage.Index)
		})
	}
}

func TestSearchFindsTheCurrentEpochsHeadersPastDamage(t *testing.T) {
	l := filled(t, 1, 20)
	l.State.Epoch++
	l.Commit(3)
	l.Rotate()
	l.Commit(2)
	l.DamageHeader(22)
	c := newCatalog(t, l, l.State.FarEnd(), Files)
	var found []uint64
	require.NoError(t, c.Cursor(c.View(), l.State.First, CursorOptions{}).Search(format.Epochs{Min: l.State.Epoch, Max: l.State.Epoch}, l.State.FarEnd(), func(h format.Header) (bool, error) {
		found = append(found, h.Index)
		return true, nil
	}))
	assert.Equal(t, []uint64{21, 23, 24, 24, 25}, found, "a seal has the next record's index")
}

func TestCursorThatATruncationOvertakesTeachesTheIndexNothing(t *testing.T) {
	l, source := filled(t, 2, 40), new(stubSource)
	c := newCatalog(t, l, l.End(), source)
	cursor := c.Cursor(c.View(), l.Start(30), CursorOptions{})
	trimmed := *l.State
	trimmed.First = l.Start(41)
	source.answer = func(p []byte, offset int64) (int, error) {
		if sequence := source.reads[len(source.reads)-1].sequence; sequence > 1 {
			return Stored{c, c.View().segment(sequence)}.ReadAt(p, offset)
		}
		c.Trim(&trimmed) // the first segment is dropped and reused during the read
		clear(p)
		return len(p), nil
	}
	_, err := cursor.walkTo(80, true)
	require.NoError(t, err)
	require.Less(t, cursor.Position().Logical, l.Start(80).Logical)

	at, _, err := c.Find(c.View(), 80)
	require.NoError(t, err)
	assert.Equal(t, l.Start(80), at)
}
