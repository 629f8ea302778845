package format

import (
	"bytes"
	"errors"
	"hash/crc32"
	"math"
	"testing"

	"github.com/stretchr/testify/require"
)

// Each target parses its input as it is, and again with the checksums made right, since no
// mutation would get past them.

func signSlot(slot []byte) {
	if len(slot) < 20 {
		return
	}
	copy(slot, controlMagic)
	length := min(max(int64(le.Uint32(slot[12:])), 12), int64(len(slot)))
	le.PutUint32(slot[8:], crc32.Checksum(slot[12:length], castagnoli))
}

func FuzzControl(f *testing.F) {
	used := NewControl(LogID{1}, OwnedBy(""))
	used.Clean, used.Epoch, used.ResetEpoch, used.PriorEpoch, used.LastSegment = false, 9, 2, 3, 7
	used.First, used.Checkpoint = Position{3, 8192, 50, 4000}, Position{6, 4160, 900, 200000}
	used.Buffer = Binding{[16]byte{5}, "ring", "home"}
	used.Meta = map[string][]byte{"": {}, "vote": []byte("n1")}
	f.Add(NewControl(LogID{1}, OwnedBy("")).Encode(), uint32(0))
	f.Add(used.Encode(), uint32(1000))
	for _, c := range []*Control{used, NewControl(LogID{1}, OwnedBy(""))} {
		c.EndAt(c.Checkpoint, 1<<40)
		f.Add(c.Encode(), uint32(8*slotShared))
	}
	used.Advance(Position{7, DataStart, 1<<40 + 1, 200040})
	used.Owner, used.Lineage.Spans = OwnedBy("owner"), []Span{{2, 1, 70}, {3, 60, 900}}
	f.Add(used.Encode(), uint32(8*16))
	used.Upgraded = 1 << 30
	used.Consumers = []Consumer{{Name: "a", Next: 50}, {Name: "b", Next: 60, Lost: 3, Acked: []Range{{61, 62}, {900, 1 << 40}}}}
	f.Add(used.Encode(), uint32(8*300))
	for version := uint32(1); version < Version; version++ {
		f.Add(oldSlot(version, "raft/migration", ""), uint32(0))
	}

	f.Fuzz(func(t *testing.T, input []byte, bit uint32) {
		slot := bytes.Clone(input)
		checkSlot(t, slot, bit)
		signSlot(slot)
		checkSlot(t, slot, bit)
		if len(slot) >= 20 {
			le.PutUint32(slot[12:], uint32(len(slot)))
			signSlot(slot)
			checkSlot(t, slot, bit)
		}
	})
}

func checkSlot(t *testing.T, slot []byte, bit uint32) {
	c, err := ParseControl(slot)
	if errors.Is(err, ErrVersion) {
		require.Greater(t, le.Uint32(slot[16:]), uint32(Version))
	}
	if err != nil {
		require.Nil(t, c)
		return
	}
	require.Equal(t, c.Version, le.Uint32(slot[16:]))
	if c.Gap != (Position{}) {
		require.True(t, c.EndsInGap(c.Checkpoint))
	}

	// Open allocates, seeks and subtracts by these without another look.
	require.LessOrEqual(t, c.First.Segment, c.LastSegment+1)
	require.LessOrEqual(t, c.LastSegment+1-c.First.Segment, uint64(MaxSegments))
	require.False(t, c.Checkpoint.Before(c.First))
	require.True(t, c.Checkpoint.Segment <= c.LastSegment || c.Checkpoint.SamePlace(c.First))
	require.True(t, 0 < c.First.Index && c.First.Index <= c.Checkpoint.Index)
	require.LessOrEqual(t, c.First.Logical, c.Checkpoint.Logical)
	require.True(t, 0 < c.Epoch && c.Epoch < MaxEpoch)
	requireRecordOffset(t, c.First.Offset, MaxSegmentSize)
	requireRecordOffset(t, c.Checkpoint.Offset, MaxSegmentSize)

	encoded := c.Encode()
	require.LessOrEqual(t, len(encoded), MaxSlotSize)
	require.Equal(t, slot[24:144], encoded[24:144])

	damaged := bytes.Clone(slot[:le.Uint32(slot[12:])])
	flip(damaged, bit)
	_, err = ParseControl(damaged)
	require.Error(t, err)
	require.NotErrorIs(t, err, ErrVersion, "damage must not pass for a newer release")

	again, err := ParseControl(encoded)
	require.NoError(t, err)
	clear(encoded) // the result must not share the caller's buffer
	c.Version = Version
	require.Equal(t, c, again)
}

func FuzzConsumer(f *testing.F) {
	f.Add((&Consumer{Name: "a", Next: 1}).encode())
	f.Add((&Consumer{Name: "b", Next: 5, Lost: 2, Acked: []Range{{6, 7}, {300, math.MaxUint64}}}).encode())

	f.Fuzz(func(t *testing.T, input []byte) {
		c, ok := parseConsumer(input)
		if !ok {
			return
		}
		at := c.Next
		for _, run := range c.Acked {
			require.True(t, 0 < at && at < run.First && run.First < run.Next, "runs are in order, and apart")
			require.Equal(t, run.Next, c.Unacked(run.First))
			at = run.Next
		}
		require.LessOrEqual(t, c.Pending(at), at-c.Next)
		require.LessOrEqual(t, len(c.encode()), consumerRoom)
		again, ok := parseConsumer(c.encode())
		require.True(t, ok)
		require.Equal(t, c, again)
	})
}

func FuzzSegment(f *testing.F) {
	for _, size := range []int64{MinSegmentSize, 64 << 20, MaxSegmentSize} {
		last := uint32(DataEnd(size) - HeaderSize)
		f.Add(SegmentHeader{LogID{1}, 7, testSalt, size}.Encode(OwnedBy("a")),
			testSalt.EncodeTrailer(Trailer{40, 9000, []Entry{{0, DataStart, 0}, {3, 8256, 4120}, {90, last, 50000}}}),
			uint32(size>>10))
	}

	f.Fuzz(func(t *testing.T, header, trailer []byte, bit uint32) {
		header, trailer = bytes.Clone(header), bytes.Clone(trailer)
		checkSegment(t, header, trailer, bit)
		if len(header) < SegmentHeaderSize {
			return
		}
		copy(header, segmentMagic)
		le.PutUint32(header[8:], crc32.Checksum(header[12:SegmentHeaderSize], castagnoli))
		signTrailer(Salt(le.Uint64(header[40:])), trailer)
		checkSegment(t, header, trailer, bit)
	})
}

func signTrailer(salt Salt, b []byte) {
	if len(b) < FooterSize {
		return
	}
	size := int64(le.Uint32(b[len(b)-8:]))*entrySize + FooterSize
	start := max(0, int64(len(b))-size)
	le.PutUint32(b[len(b)-4:], crc32.Update(salt.Seed(0), castagnoli, b[start:len(b)-4]))
}

func checkSegment(t *testing.T, header, tail []byte, bit uint32) {
	h, err := ParseSegmentHeader(header)
	if errors.Is(err, ErrVersion) {
		require.Greater(t, le.Uint32(header[12:]), uint32(Version))
	}
	if err != nil {
		return
	}
	encoded := h.Encode(Owner{})[:SegmentHeaderSize]
	le.PutUint32(header[12:], Version)
	le.PutUint32(header[8:], crc32.Checksum(header[12:SegmentHeaderSize], castagnoli))
	if owner := ParseLabel(header[SegmentHeaderSize:], h.Salt); owner.Known {
		require.Equal(t, owner, ParseLabel(owner.Label(h.Salt), h.Salt))
	}
	require.Equal(t, header[:SegmentHeaderSize], encoded)
	require.True(t, DataStart < Limit(h.Size) && h.Size <= MaxSegmentSize && h.Size%DataStart == 0)
	flip(encoded, bit)
	_, err = ParseSegmentHeader(encoded)
	require.Error(t, err)
	require.NotErrorIs(t, err, ErrVersion, "damage must not pass for a newer release")

	trailer, ok := h.Salt.ParseTrailer(tail, h.Size)
	if !ok {
		return
	}
	require.NotEmpty(t, trailer.Entries)
	previous := uint32(0)
	for _, entry := range trailer.Entries {
		requireRecordOffset(t, int64(entry.Offset), DataEnd(h.Size))
		require.GreaterOrEqual(t, entry.Offset, previous+HeaderSize)
		previous = entry.Offset
	}
	encoded = h.Salt.EncodeTrailer(trailer)
	require.True(t, bytes.HasSuffix(tail, encoded))
	require.LessOrEqual(t, int64(len(encoded)), h.Size-DataEnd(h.Size), "the index overlaps the records")
	_, ok = (h.Salt ^ 1<<(bit%32)).ParseTrailer(encoded, h.Size)
	require.False(t, ok, "an index from the file's past")
	flip(encoded, bit)
	_, ok = h.Salt.ParseTrailer(encoded, h.Size)
	require.False(t, ok)
}

func FuzzRecord(f *testing.F) {
	for _, h := range []Header{
		{Index: 1, Epoch: 1, Flags: EndOfBatch},
		{Index: 42, Epoch: 7, Length: 21, Lag: 3, Flags: EndOfBatch | Padded},
		{Index: 1 << 40, Epoch: MaxEpoch - 1, Flags: Seal},
		{Index: 2, Epoch: 1, Length: 300},
		{Index: 42, Epoch: 7, Length: 21, Lag: 3, Stamp: 1 << 30, Flags: EndOfBatch},
		{Index: 1 << 40, Epoch: 7, Length: 1 << 12, Lag: 1 << 20, Stamp: math.MaxUint32},
		GapHeader(Range{5, 9}, 0, 3),
		GapHeader(Range{5, 1 << 40}, 2*MaxRecordSize, 3),
	} {
		record := make([]byte, RecordSize(int(h.DataLength())))
		testSalt.PutRecord(record, DataStart, h, bytes.Repeat([]byte{'x'}, int(h.DataLength())))
		f.Add(record, uint64(testSalt), uint32(DataStart), h.Length)
	}
	// No writer makes these: a split that is wider than the length needs, and a lag of all ones at a low index.
	for split, extent := range map[uint64]uint64{2: 1 << 32, 1: 1<<32 | 0xfffff000} {
		header := le.AppendUint64(le.AppendUint64(le.AppendUint64(make([]byte, 8), 5), extent), 1<<8|split<<splitShift)
		f.Add(header, uint64(testSalt), uint32(DataStart), uint32(0))
	}

	f.Fuzz(func(t *testing.T, input []byte, key uint64, at, bit uint32) {
		b, salt, offset := bytes.Clone(input), Salt(key), max(DataStart, int64(at)&^(Align-1))
		checkRecord(t, salt, b, offset, bit)
		if len(b) < HeaderSize {
			return
		}
		le.PutUint32(b[4:], salt.check(offset, le.Uint64(b[8:]), le.Uint64(b[16:]), le.Uint64(b[24:])))
		h := Header{Flags: Flags(b[24])}
		h.unpack(le.Uint64(b[16:]))
		end := min(HeaderSize+h.DataLength(), int64(len(b)))
		le.PutUint32(b, crc32.Update(salt.Seed(offset), castagnoli, b[4:end]))
		checkRecord(t, salt, b, offset, bit)
	})
}

func checkRecord(t *testing.T, salt Salt, b []byte, offset int64, bit uint32) {
	h, ok := salt.ParseHeader(b, offset)
	if !ok {
		return
	}
	require.LessOrEqual(t, h.DataLength(), int64(MaxRecordSize+PackOverhead))
	require.Less(t, uint64(h.Lag), h.Index)
	require.NotZero(t, h.Epoch)
	require.True(t, h.Stamp == 0 || h.IsData(), "only a record has a time")
	require.Zero(t, h.Flags&^(EndOfBatch|Padded|Seal|Gap|Pack))
	require.Zero(t, Epochs{h.Epoch, h.Epoch}.Find(b), "recovery's scan would miss it")

	start := Position{Segment: 1, Offset: offset, Index: h.Index}
	next := start.After(h)
	require.True(t, start.Before(next), "a walk would never end")
	require.Zero(t, next.Offset%Align)
	if h.Flags&Seal == 0 {
		gap := next.Offset - offset - HeaderSize - int64(h.Length)
		require.True(t, 0 <= gap && gap < Line, "%d bytes to the next record", gap)
	}

	if h.Flags&(Gap|Seal) == Gap {
		require.True(t, 0 < h.First() && h.First() <= h.Index && h.Follows(h.First()))
		require.False(t, h.Index < math.MaxUint64 && h.Follows(h.Index+1), "a gap that leads backwards")
		require.Equal(t, Position{1, next.Offset, h.Index, 0}, next, "a gap uses no index and no live bytes")
	}

	if h.DataLength() > int64(len(b)-HeaderSize) {
		return
	}
	record := b[:HeaderSize+h.DataLength()]
	if h.Flags&Pack != 0 { // its tally has a check of its own
		intact := le.Uint32(record) == salt.packCRC(record, offset)
		require.Equal(t, intact, salt.Intact(record, offset))
		require.False(t, intact && validRecord(salt, record, offset^1<<(bit%32)), "a pack that was moved")
		return
	}
	encoded := make([]byte, len(record))
	salt.PutRecord(encoded, offset, h, record[HeaderSize:])
	intact := bytes.Equal(record, encoded)
	require.Equal(t, intact, salt.Intact(record, offset), "valid means exactly what a writer would write")
	require.Equal(t, intact, salt.IntactParts(record[:HeaderSize], record[HeaderSize:], offset))

	require.False(t, validRecord(salt, encoded, offset^1<<(bit%32)), "a record that was moved")
	require.False(t, validRecord(salt^1<<(bit%32), encoded, offset), "a record from the file's past")
	require.False(t, validRecord(salt, encoded[:len(encoded)-1], offset), "a record cut short")
	flip(encoded, bit)
	require.False(t, validRecord(salt, encoded, offset))
}

func FuzzHolder(f *testing.F) {
	f.Add(Holder{4242, LogID{1}, 1 << 33}.Encode(), uint32(0))
	f.Add([]byte{}, uint32(200))

	f.Fuzz(func(t *testing.T, input []byte, bit uint32) {
		var b [HolderSize]byte
		copy(b[:], input)
		holder, ok := ParseHolder(&b)
		require.Equal(t, bytes.Equal(b[:], holder.Encode()), ok, "valid means exactly what a writer would write")
		require.False(t, ok && b == [HolderSize]byte{}, "zeros name no holder")

		le.PutUint32(b[:], crc32.Checksum(b[4:], castagnoli))
		holder, ok = ParseHolder(&b)
		require.True(t, ok)
		require.Equal(t, b[:], holder.Encode())
		flip(b[:], bit)
		_, ok = ParseHolder(&b)
		require.False(t, ok)
	})
}

func requireRecordOffset(t *testing.T, offset, end int64) {
	require.True(t, DataStart <= offset && offset < end && offset%Align == 0, "offset %d", offset)
}

func flip(b []byte, bit uint32) { b[bit/8%uint32(len(b))] ^= 1 << (bit % 8) }
