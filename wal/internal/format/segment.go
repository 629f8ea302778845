package format

import (
	"errors"
	"hash/crc32"
)

// A segment:
//
//	0        4096                                     DataEnd          size
//	+--------+--------+-----+--------+------+--------+---------+--------+
//	| header | record | ... | record | seal | unused | entries | footer |
//	+--------+--------+-----+--------+------+--------+---------+--------+
//
// Its header:
//
//	0       8     12        16       32         40     48     56
//	+-------+-----+---------+--------+----------+------+------+-------+
//	| magic | CRC | version | log id | sequence | salt | size | label |
//	+-------+-----+---------+--------+----------+------+------+-------+
const (
	DataStart         = 4096
	SegmentHeaderSize = 56
	MinSegmentSize    = 64 << 10
	MaxSegmentSize    = 4 << 30

	// UnknownEnd is an offset past the records of any segment.
	UnknownEnd = MaxSegmentSize - Align

	segmentMagic = "pmemkitS"
)

// SegmentHeader ties a file to its place in a log.
type SegmentHeader struct {
	Log      LogID
	Sequence uint64
	Salt     Salt
	Size     int64
}

// Filler returns the header of the smallest segment, to stand in for one that is lost or was never used.
func Filler(log LogID, sequence, random uint64) SegmentHeader {
	return SegmentHeader{Log: log, Sequence: sequence, Salt: Salt(random), Size: MinSegmentSize}
}

// Encode returns the header's bytes, with the label of the log's owner.
func (h SegmentHeader) Encode(owner Owner) []byte {
	b := make([]byte, SegmentHeaderSize)
	copy(b, segmentMagic)
	le.PutUint32(b[12:], Version)
	copy(b[16:], h.Log[:])
	le.PutUint64(b[32:], h.Sequence)
	le.PutUint64(b[40:], uint64(h.Salt))
	le.PutUint64(b[48:], uint64(h.Size))
	le.PutUint32(b[8:], crc32.Checksum(b[12:], castagnoli))
	return append(b, owner.Label(h.Salt)...)
}

// ParseSegmentHeader decodes the header at the start of b.
func ParseSegmentHeader(b []byte) (SegmentHeader, error) {
	if len(b) < SegmentHeaderSize || string(b[:8]) != segmentMagic ||
		le.Uint32(b[8:]) != crc32.Checksum(b[12:SegmentHeaderSize], castagnoli) {
		return SegmentHeader{}, errors.New("bad segment header")
	}
	if err := checkVersion(le.Uint32(b[12:])); err != nil {
		return SegmentHeader{}, err
	}
	h := SegmentHeader{LogID(b[16:32]), le.Uint64(b[32:]), Salt(le.Uint64(b[40:])), int64(le.Uint64(b[48:]))}
	if h.Size < MinSegmentSize || h.Size > MaxSegmentSize || h.Size%DataStart != 0 {
		return SegmentHeader{}, errors.New("impossible segment size")
	}
	return h, nil
}

// CorrectSegmentHeader decodes a header in which one byte is wrong. The CRC leaves only one such reading.
func CorrectSegmentHeader(b [SegmentHeaderSize]byte) (SegmentHeader, bool) {
	for i := range b {
		for range 256 { // the last turn puts the byte back
			b[i]++
			if h, err := ParseSegmentHeader(b[:]); err == nil {
				return h, true
			}
		}
	}
	return SegmentHeader{}, false
}

// DataEnd returns the offset that no record, seal included, passes in a segment of size bytes.
func DataEnd(size int64) int64 {
	return size - alignUp(int64(MaxEntries(size))*entrySize+FooterSize, Line)
}

// Limit returns the last offset at which a batch may end, which leaves room for its line
// padding and a seal.
func Limit(size int64) int64 { return DataEnd(size) - 2*Line }

// SegmentSizeFor returns the size of a segment that just holds a batch of n bytes.
func SegmentSizeFor(n int64) int64 {
	size := max(MinSegmentSize, alignUp(n, DataStart))
	for Limit(size) < DataStart+n {
		size += DataStart
	}
	return size
}
