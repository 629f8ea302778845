package format

import (
	"math"

	"github.com/pmemkit/pmem/internal/sys/cacheline"
)

// A record:
//
//	0     4       8       16       20    24      25      32
//	+-----+-------+-------+--------+-----+-------+-------+------+------------+
//	| CRC | check | index | length | lag | flags | epoch | data | zeros to 8 |
//	+-----+-------+-------+--------+-----+-------+-------+------+------------+
//
// The check guards the header alone, so that a length can be trusted before its data is read.
// The CRC covers everything from the check to the end of the data. Both depend on the record's
// offset and its segment's salt, so a record is valid only where it was written.
const (
	HeaderSize = 32
	Align      = 8
	Line       = 64

	MaxRecordSize = 1 << 30
	MaxBatchSize  = 3 << 29 // of one Append, in RecordSize bytes; it must fit an int everywhere
	MaxEpoch      = 1<<56 - 1
)

// Flags describe a record's place in the log.
type Flags uint8

const (
	// EndOfBatch marks the last record of an Append.
	EndOfBatch Flags = 1 << iota
	// Padded says that the next record starts on a Line boundary.
	Padded
	// Seal marks the empty record that leads to the next segment. It uses up no index.
	Seal
	// Gap marks the empty record that stands for indexes which have none. Its Index is the one after
	// them, its Lag how many they are, and its Length how many bytes after it are to be passed over.
	Gap
	// Pack marks a record that stands for as many as its Tally says.
	Pack

	knownFlags = EndOfBatch | Padded | Seal | Gap | Pack
)

// Header describes one record.
type Header struct {
	Index  uint64
	Epoch  uint64
	Length uint32
	Lag    uint32 // records below Index-Lag were durable before this one was written
	Stamp  Stamp  // 0 for a seal, a gap, and a record of an older version
	// Tally is a pack's, which ParseHeader leaves out. Seen from inside the pack, the header starts at that record,
	// after so many Skipped ones.
	Tally
	Skipped uint16
	Flags   Flags
}

// GapHeader returns the header of a gap that passes over skipped bytes.
func GapHeader(r Range, skipped int64, epoch uint64) Header {
	return Header{Index: r.Next, Epoch: epoch, Length: uint32(skipped),
		Lag: uint32(min(r.Next-r.First, math.MaxUint32)), Flags: Gap}
}

// IsData reports whether h is a caller's record, and neither a seal nor a gap.
func (h Header) IsData() bool { return h.Flags&(Seal|Gap) == 0 }

// Records returns how many of the caller's records a header that IsData stands for.
func (h Header) Records() uint64 { return uint64(max(h.Count, 1)) }

// Logical returns their summed RecordSize.
func (h Header) Logical() int64 {
	if h.Flags&Pack != 0 {
		return int64(h.Size)
	}
	return RecordSize(int(h.Length))
}

// DataLength returns how many bytes after the header the CRC covers.
func (h Header) DataLength() int64 {
	if h.Flags&Gap != 0 {
		return 0
	}
	return int64(h.Length)
}

// First returns the index that the log has reached before h. For a gap too wide for its Lag, it is too high.
func (h Header) First() uint64 {
	if h.Flags&Gap != 0 {
		return h.Index - uint64(h.Lag)
	}
	return h.Index
}

// Follows reports whether h may come where the log has reached index. The log's front may lie inside a gap.
func (h Header) Follows(index uint64) bool {
	return h.Index == index || h.Flags&Gap != 0 && index < h.Index && (h.First() <= index || h.Lag == math.MaxUint32)
}

// RecordSize returns the bytes that a record with length bytes of data takes, line padding aside.
func RecordSize(length int) int64 { return alignUp(HeaderSize+int64(length), Align) }

// After returns the position that follows the record h, which starts at p.
func (p Position) After(h Header) Position {
	if h.Flags&Seal != 0 {
		return p.NextSegment()
	}
	if h.Flags&Gap != 0 {
		p.Index, p.Offset = h.Index, p.Offset+alignUp(HeaderSize+int64(h.Length), Align)
		return p
	}
	p.Index += h.Records()
	p.Logical += uint64(h.Logical())
	p.Offset += RecordSize(int(h.Length))
	if h.Flags&Padded != 0 {
		p.Offset = alignUp(p.Offset, Line)
	}
	return p
}

// AfterPadded is After for a Padded record with length bytes of data.
func (p Position) AfterPadded(length int) Position {
	size := RecordSize(length)
	return Position{p.Segment, alignUp(p.Offset+size, Line), p.Index + 1, p.Logical + uint64(size)}
}

// Salt is drawn afresh each time a file becomes a segment, which voids the records of its past.
type Salt uint64

func (s Salt) check(offset int64, index, extent, mark uint64) uint32 {
	return uint32(digest(uint64(s), index, extent, mark, uint64(offset)) >> 16)
}

// Seed returns the initial CRC of the record at offset.
func (s Salt) Seed(offset int64) uint32 { return uint32(s) ^ uint32(offset) }

// PutHeader encodes all of h but the CRC, for a record at offset.
func (s Salt) PutHeader(b *[HeaderSize]byte, offset int64, h Header) {
	s.putFields(b, offset, h.Index, h.Epoch, h.Length, h.Lag, h.Stamp, h.Flags)
}

// putFields is PutHeader for the append path. A Header is too large to stay in registers, and a
// wide copy of one waits for every earlier store, and so for the last commit's fence.
func (s Salt) putFields(
	b *[HeaderSize]byte, offset int64, index, epoch uint64, length, lag uint32, stamp Stamp, flags Flags,
) {
	extent, flags := packExtent(length, lag, stamp, flags)
	mark := uint64(flags) | epoch<<8
	le.PutUint64(b[8:], index)
	le.PutUint64(b[16:], extent)
	le.PutUint64(b[24:], mark)
	le.PutUint64(b[0:], uint64(s.check(offset, index, extent, mark))<<32)
}

// PutRecord encodes a record at offset into all of dst, with zeros after the data.
func (s Salt) PutRecord(dst []byte, offset int64, h Header, data []byte) {
	s.PutHeader((*[HeaderSize]byte)(dst), offset, h)
	s.putData(dst, offset, data)
}

func (s Salt) putData(dst []byte, offset int64, data []byte) {
	end := HeaderSize + copy(dst[HeaderSize:], data)
	clear(dst[end:])
	le.PutUint32(dst, cacheline.Checksum(s.Seed(offset), dst[4:end]))
}

// AppendEmpty adds to b a seal or a gap that belongs at offset.
func (s Salt) AppendEmpty(b []byte, offset int64, h Header) []byte {
	var record [HeaderSize]byte
	s.PutRecord(record[:], offset, h, nil)
	return append(b, record[:]...)
}

// ParseHeader decodes the header at the start of b, read from offset, if it is valid there.
func (s Salt) ParseHeader(b []byte, offset int64) (Header, bool) {
	if len(b) < HeaderSize {
		return Header{}, false
	}
	index, extent, mark := le.Uint64(b[8:]), le.Uint64(b[16:]), le.Uint64(b[24:])
	h := Header{Index: index, Epoch: mark >> 8, Flags: Flags(mark)}
	ok := h.unpack(extent) && le.Uint32(b[4:]) == s.check(offset, index, extent, mark) &&
		h.DataLength() <= MaxRecordSize+PackOverhead && uint64(h.Lag) < index && h.Epoch != 0 &&
		h.Flags&^knownFlags == 0 && (h.Flags&Pack == 0 || h.Stamp != 0 && h.Length > TallySize)
	return h, ok
}

// DecodeHeader is ParseHeader with no check.
func DecodeHeader(b []byte) Header {
	h := Header{Index: le.Uint64(b[8:]), Flags: Flags(b[24]), Epoch: le.Uint64(b[24:]) >> 8}
	h.unpack(le.Uint64(b[16:]))
	return h
}

// Plain returns the data of the record at the start of b, and its size in the file, if it is the usual case: a caller's
// own record, whole and intact, with the given index and epoch. Otherwise the size is 0.
func (s Salt) Plain(b []byte, offset int64, index, epoch uint64) (data []byte, size int64) {
	if len(b) < HeaderSize {
		return nil, 0
	}
	extent, mark := le.Uint64(b[16:]), le.Uint64(b[24:])
	end := HeaderSize + extent&(1<<(lengthBits[uint8(mark)>>splitShift]&63)-1)
	usual := le.Uint64(b[8:]) == index && mark>>8 == epoch && Flags(mark)&(Seal|Gap|Pack) == 0 && end <= uint64(len(b))
	if !usual || le.Uint32(b[4:]) != s.check(offset, index, extent, mark) ||
		le.Uint32(b) != cacheline.Checksum(s.Seed(offset), b[4:end]) {
		return nil, 0
	}
	size = alignUp(int64(end), Align)
	if Flags(mark)&Padded != 0 {
		size = alignUp(offset+size, Line) - offset
	}
	return b[HeaderSize:end:end], size
}

// Intact reports whether record, a header and exactly its data, has the right CRC for offset.
func (s Salt) Intact(record []byte, offset int64) bool {
	if Flags(record[24])&Pack != 0 {
		return len(record) >= HeaderSize+TallySize && le.Uint32(record) == s.packCRC(record, offset)
	}
	return le.Uint32(record) == cacheline.Checksum(s.Seed(offset), record[4:])
}

// IntactParts is Intact for a header and data that lie apart.
func (s Salt) IntactParts(header, data []byte, offset int64) bool {
	crc := cacheline.Checksum(s.Seed(offset), header[4:HeaderSize])
	return le.Uint32(header) == cacheline.Checksum(crc, data)
}

// Epochs is the epochs from Min to Max, inclusive.
type Epochs struct{ Min, Max uint64 }

// Find returns the first multiple of Align at which b could hold a header of one of the epochs, or -1.
func (e Epochs) Find(b []byte) int {
	for at := 0; at+HeaderSize <= len(b); at += Align {
		if epoch := le.Uint64(b[at+24:]) >> 8; epoch >= e.Min && epoch <= e.Max {
			return at
		}
	}
	return -1
}
