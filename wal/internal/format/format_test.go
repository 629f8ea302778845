package format

import (
	"bytes"
	"hash/crc32"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const testSalt Salt = 0x0123456789abcdef

func validRecord(s Salt, b []byte, offset int64) bool {
	h, ok := s.ParseHeader(b, offset)
	return ok && h.DataLength() <= int64(len(b)-HeaderSize) && s.Intact(b[:HeaderSize+h.DataLength()], offset)
}

func TestRecordIsValidOnlyWhereItWasWritten(t *testing.T) {
	data := []byte("twenty-one bytes long")
	want := Header{Index: 42, Epoch: 7, Length: uint32(len(data)), Lag: 3, Flags: EndOfBatch}
	b := bytes.Repeat([]byte{0xff}, int(RecordSize(len(data))))
	testSalt.PutRecord(b, 8192, want, data)

	got, ok := testSalt.ParseHeader(b, 8192)
	require.True(t, ok)
	assert.Equal(t, want, got)
	assert.True(t, validRecord(testSalt, b, 8192))
	assert.True(t, testSalt.IntactParts(b, data, 8192))
	assert.Equal(t, []byte{0, 0, 0}, b[HeaderSize+len(data):])

	for bit := range 64 {
		_, ok = (testSalt ^ 1<<bit).ParseHeader(b, 8192)
		assert.False(t, ok, "salt bit %d", bit)
		_, ok = testSalt.ParseHeader(b, 8192^1<<bit)
		assert.False(t, ok, "offset bit %d", bit)
	}
	for bit := range 8 * (HeaderSize + len(data)) {
		b[bit/8] ^= 1 << (bit % 8)
		assert.False(t, validRecord(testSalt, b, 8192), "bit %d", bit)
		if _, ok = testSalt.ParseHeader(b, 8192); bit >= 32 && bit < 8*HeaderSize {
			assert.False(t, ok, "the header's own check misses bit %d", bit)
		}
		b[bit/8] ^= 1 << (bit % 8)
	}
}

func TestFullestControlFitsItsSlot(t *testing.T) {
	want := NewControl(LogID{1}, OwnedBy(""))
	want.Buffer = Binding{[16]byte{9}, strings.Repeat("p", MaxPathSize), strings.Repeat("h", MaxPathSize)}
	want.Meta = map[string][]byte{"": {}, "k": make([]byte, MaxMetaSize-9)}
	want.EndAt(want.Checkpoint, 9)
	want.Owner, want.Lineage.Spans = OwnedBy(strings.Repeat("o", MaxOwnerSize)), make([]Span, maxSpans)
	require.Equal(t, MaxMetaSize, MetaSize(want.Meta))
	b := want.Encode()
	require.LessOrEqual(t, len(b), MaxSlotSize)
	got, err := ParseControl(b)
	require.NoError(t, err)
	assert.Equal(t, want, got)
}

func TestNewerVersionIsNotDamage(t *testing.T) {
	b := NewControl(LogID{1}, OwnedBy("")).Encode()
	le.PutUint32(b[16:], Version+1)
	_, err := ParseControl(b)
	require.ErrorContains(t, err, "checksum")
	le.PutUint32(b[8:], crc32.Checksum(b[12:], castagnoli))
	_, err = ParseControl(b)
	require.ErrorIs(t, err, ErrVersion)
}

func TestSegmentMadeToFitHoldsItsCall(t *testing.T) {
	for _, n := range []int64{32, 61000, 61440, 1 << 20, 64<<20 + 32, MaxBatchSize} {
		size := SegmentSizeFor(n)
		assert.GreaterOrEqual(t, Limit(size), DataStart+n)
		assert.Less(t, size, max(MinSegmentSize, n+n/200+2*DataStart)+1)
	}
}

func TestTornHintLeavesTheOther(t *testing.T) {
	var lines [2 * Line]byte
	older := End{Position{1, DataStart + 64, 2, 40}, 3}
	newer := End{Position{1, DataStart + 128, 3, 80}, 3}
	newer.Put((*[EndSize]byte)(lines[:]))
	older.Put((*[EndSize]byte)(lines[Line:]))
	got, _ := ParseEnds(&lines)
	assert.Equal(t, newer, got)
	lines[16]++
	got, _ = ParseEnds(&lines)
	assert.Equal(t, older, got)
	_, ok := ParseEnds(new([2 * Line]byte))
	assert.False(t, ok)
}
