package format

import "hash/crc32"

// A sealed segment ends with its sparse index:
//
//	entry:  | index-base u32 | offset u32 | logical-base u32 |
//	footer: | base index u64 | base logical u64 | entries u32 | CRC u32 |
//
// The CRC covers the entries and the footer, and is seeded like a record at offset 0.
const (
	FooterSize = 24

	entrySize  = 12
	minStride  = 4096
	maxStrides = 16384
)

// Stride returns the least distance between two entries of a segment of size bytes.
func Stride(size int64) int64 { return max(minStride, size/maxStrides) }

// MaxEntries returns how many entries a segment of size bytes has room for.
func MaxEntries(size int64) int { return int(size/Stride(size)) + 1 }

// Entry is a record's position, relative to its Trailer's base.
type Entry struct{ Index, Offset, Logical uint32 }

// Trailer is a segment's sparse index.
type Trailer struct {
	BaseIndex, BaseLogical uint64
	Entries                []Entry
}

// EncodeTrailer returns the bytes that end a sealed segment.
func (s Salt) EncodeTrailer(t Trailer) []byte {
	b := make([]byte, 0, len(t.Entries)*entrySize+FooterSize)
	for _, e := range t.Entries {
		b = le.AppendUint32(le.AppendUint32(le.AppendUint32(b, e.Index), e.Offset), e.Logical)
	}
	b = le.AppendUint64(le.AppendUint64(b, t.BaseIndex), t.BaseLogical)
	b = le.AppendUint32(b, uint32(len(t.Entries)))
	return le.AppendUint32(b, crc32.Update(s.Seed(0), castagnoli, b))
}

// ParseTrailer decodes the trailer at the end of b, the last bytes of a segment of size bytes.
func (s Salt) ParseTrailer(b []byte, size int64) (Trailer, bool) {
	if len(b) < FooterSize {
		return Trailer{}, false
	}
	footer := b[len(b)-FooterSize:]
	count := int64(le.Uint32(footer[16:]))
	if count == 0 || count > int64(min(MaxEntries(size), (len(b)-FooterSize)/entrySize)) {
		return Trailer{}, false
	}
	b = b[len(b)-FooterSize-int(count)*entrySize:]
	if le.Uint32(footer[20:]) != crc32.Update(s.Seed(0), castagnoli, b[:len(b)-4]) {
		return Trailer{}, false
	}
	t := Trailer{le.Uint64(footer), le.Uint64(footer[8:]), make([]Entry, count)}
	floor, end := int64(DataStart), DataEnd(size)
	for i := range t.Entries {
		at := b[i*entrySize:]
		e := Entry{le.Uint32(at), le.Uint32(at[4:]), le.Uint32(at[8:])}
		if int64(e.Offset) < floor || int64(e.Offset) >= end || e.Offset%Align != 0 {
			return Trailer{}, false
		}
		t.Entries[i], floor = e, int64(e.Offset)+HeaderSize
	}
	return t, true
}
