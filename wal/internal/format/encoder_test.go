package format

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func newEncoder() *Encoder {
	return &Encoder{Next: Position{3, DataStart, 10, 800}, Epoch: 5, Salt: testSalt, Index: NewIndex(MinSegmentSize)}
}

// decode returns the records of a commit that starts at a position, and where it ends.
func decode(t *testing.T, commit []byte, at Position) (headers []Header, records [][]byte, end Position) {
	for end = at; end.Offset-at.Offset < int64(len(commit)); {
		b := commit[end.Offset-at.Offset:]
		require.True(t, validRecord(testSalt, b, end.Offset), "record %d", end.Index)
		h, _ := testSalt.ParseHeader(b, end.Offset)
		headers, records, end = append(headers, h), append(records, b[HeaderSize:][:h.Length]), end.After(h)
	}
	require.Len(t, commit, int(end.Offset-at.Offset))
	return headers, records, end
}

func TestEncoderMarksBatchesAndLagsWithinACommit(t *testing.T) {
	e, want := newEncoder(), [][]byte{[]byte("one"), {}, []byte("three")}
	start := e.Next
	commit := e.Append(make([]byte, 0, 256), 10, want[:2], 0)
	commit = e.Append(commit, 10, want[2:], Padded)
	headers, records, end := decode(t, commit, start)
	assert.Equal(t, []Header{
		{Index: 10, Epoch: 5, Length: 3},
		{Index: 11, Epoch: 5, Lag: 1, Flags: EndOfBatch},
		{Index: 12, Epoch: 5, Length: 5, Lag: 2, Flags: EndOfBatch | Padded},
	}, headers)
	assert.Equal(t, want, records)
	assert.Equal(t, Position{3, DataStart + 128, 13, 800 + 40 + 32 + 40}, e.Next, "line padding is not logical")
	assert.Equal(t, e.Next, end)
}

func TestEmptySegmentIsSealedWithAUsableIndex(t *testing.T) {
	e := newEncoder()
	seal, b := e.Seal()
	require.True(t, validRecord(testSalt, seal, DataStart))
	h, _ := testSalt.ParseHeader(seal, DataStart)
	assert.Equal(t, Header{Index: 10, Epoch: 5, Flags: Seal}, h)
	trailer, ok := testSalt.ParseTrailer(b, MinSegmentSize)
	require.True(t, ok)
	assert.Equal(t, Trailer{10, 800, []Entry{{Offset: DataStart}}}, trailer)
}

func TestIndexTakesNoLogicalOffsetBelowItsLast(t *testing.T) {
	x := NewIndex(MinSegmentSize)
	x.Note(Position{Segment: 1, Offset: DataStart, Index: 10, Logical: 5000})
	x.Note(Position{Segment: 1, Offset: MinSegmentSize / 2, Index: 20, Logical: 4000})
	at, _, _ := x.Find(1, 20)
	assert.Equal(t, Position{Segment: 1, Offset: MinSegmentSize / 2, Index: 20, Logical: 5000}, at)
}

func TestIndexFindsTheNearestRecordAStrideApart(t *testing.T) {
	e := newEncoder()
	var starts []Position
	for e.Next.Offset+1024 <= Limit(MinSegmentSize) {
		starts = append(starts, e.Next)
		e.Append(make([]byte, 0, 1024+Line), e.Next.Index, [][]byte{bytes.Repeat([]byte{1}, 1024-HeaderSize)}, 0)
	}
	_, b := e.Seal()
	trailer, ok := testSalt.ParseTrailer(b, MinSegmentSize)
	require.True(t, ok)

	for _, c := range []struct {
		index *Index
		known int // records
	}{{e.Index, len(starts)}, {IndexOf(trailer), len(starts)}, {e.Index.Before(starts[8], MinSegmentSize), 8}} {
		_, _, ok := c.index.Find(3, 9)
		assert.False(t, ok)
		for i, record := range starts {
			nearest, want := min(i, c.known-1)/4*4, int64(0) // four records make a stride
			if nearest+4 < c.known {
				want = starts[nearest+4].Offset
			}
			at, following, ok := c.index.Find(3, record.Index)
			require.True(t, ok)
			assert.Equal(t, starts[nearest], at)
			assert.Equal(t, want, following)
		}
	}
}

func TestBatchIsFramedOnlyIfItsPaddingIsSmallAndFits(t *testing.T) {
	for name, c := range map[string]struct {
		lengths           []int
		skew, spare, want int64 // spare is the room beyond the batch's size
	}{
		"one empty record":  {lengths: []int{0}, want: 64},
		"one, most padded":  {lengths: []int{33}, want: 128},
		"off a line":        {lengths: []int{1024}, skew: Align, spare: 4096},
		"too long":          {lengths: []int{1024, 256<<10 + 1}, spare: 4096},
		"whole lines":       {lengths: []int{32, 96, 32}, want: 256},
		"small records":     {lengths: []int{128, 128, 128, 128}, spare: 4096},
		"large records":     {lengths: []int{1024, 1024, 1024, 1024}, spare: 72, want: 4352},
		"no room to pad in": {lengths: []int{1024, 1024, 1024, 1024}, spare: 64},
	} {
		e, size := newEncoder(), int64(0)
		var records [][]byte
		for _, length := range c.lengths {
			records, size = append(records, make([]byte, length)), size+RecordSize(length)
		}
		e.Next.Offset += c.skew
		assert.Equal(t, c.want, e.FramedSize(records, size, e.Next.Offset+size+c.spare), name)
	}
}
