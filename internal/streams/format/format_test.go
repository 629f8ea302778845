package format

import (
	"encoding/hex"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	sampleHeader = Header{At: 300, Records: 5, Steps: []Step{
		{Kind: Append, Stream: "a", Index: 7, Sizes: []uint32{0, 200}},
		{Kind: TruncateFront, Stream: "a", Index: 2},
		{Kind: TruncateBack, Stream: "b", Index: 3},
		{Kind: Reset, Stream: "b", Index: math.MaxUint64},
		{Kind: SetMeta, Stream: "b", Key: "k", Sizes: []uint32{4}},
		{Kind: DeleteMeta, Stream: "b"},
		{Kind: Delete, Stream: "c"},
		{Kind: MoveRecord, Stream: "a", Index: 5, From: 9, Sizes: []uint32{0}},
		{Kind: MoveMeta, Stream: "a", Key: "k", From: 11, Sizes: []uint32{0}},
		{Kind: Checkpoint, From: 12, Pieces: []uint64{13, 15}},
	}}
	sampleSnapshot = Snapshot{Name: "a", AsOf: 1 << 40, First: 7, Records: []Location{At(1<<33, 5), At(2, 0)}, Meta: []Value{{"k", At(9, 1)}}}
)

// Stored sets hold these bytes, so they never change.
func TestBytesOfVersion1(t *testing.T) {
	const beforeMoves, afterMoves = "f553ac0205010161070200c801020002030162030400ffffffffffffffffff010500016b0104060000070163", "0a0c020d0f"
	assert.Equal(t, beforeMoves+"0b09010161050100"+"0b0b0500016b0100"+afterMoves, hex.EncodeToString(sampleHeader.Encode(nil)))
	older, err := hex.DecodeString(beforeMoves + "0801610509" + "09000b016b" + afterMoves)
	require.NoError(t, err)
	h, ok := ParseHeader(older, sampleHeader.At)
	assert.True(t, ok)
	assert.Equal(t, sampleHeader, h)
	assert.Equal(t, "01618080808080200702808080804005fbffffff3f0001016b0901", hex.EncodeToString(sampleSnapshot.Encode(nil)))
	assert.Equal(t, "010000000000000002000000000000000300000000000000", hex.EncodeToString(Anchor{1, 2, 3}.Encode()))
}

func TestRoundTrip(t *testing.T) {
	h, ok := ParseHeader(sampleHeader.Encode(nil), 300)
	require.True(t, ok)
	assert.Equal(t, sampleHeader, h)
	_, ok = ParseHeader(sampleHeader.Encode(nil), 301)
	assert.False(t, ok, "a caller's record that holds a header")
	snapshots, ok := ParsePiece(sampleSnapshot.Encode(nil))
	require.True(t, ok)
	assert.Equal(t, []Snapshot{sampleSnapshot}, snapshots)
}

func FuzzHeader(f *testing.F) {
	f.Add(sampleHeader.Encode(nil))
	f.Fuzz(func(t *testing.T, b []byte) {
		if h, ok := ParseHeader(b, sampleHeader.At); ok {
			again, ok := ParseHeader(h.Encode(nil), h.At)
			require.True(t, ok)
			require.Equal(t, h, again)
		}
	})
}

func FuzzPiece(f *testing.F) {
	f.Add(sampleSnapshot.Encode(nil))
	f.Fuzz(func(t *testing.T, b []byte) {
		snapshots, ok := ParsePiece(b)
		for i := 0; ok && i < len(snapshots); i++ {
			again, ok := ParsePiece(snapshots[i].Encode(nil))
			require.True(t, ok)
			require.Equal(t, snapshots[i:i+1], again)
		}
	})
}
