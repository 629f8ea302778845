package format

import (
	"errors"
	"hash/crc32"
	"hash/fnv"
)

// A buffer:
//
//	0       8     12        16       32      48         56     64          128    192    256   320   4096
//	+-------+-----+---------+--------+-------+----------+------+-----------+------+------+-----+-----+------+
//	| state | CRC | version | log id | nonce | capacity | home | shutdowns | head | head | end | end | ring |
//	+-------+-----+---------+--------+-------+----------+------+-----------+------+------+-----+-----+------+
//
// The state is one word, so it changes atomically. The heads are two copies of an End, and the
// ends are the published end, keyed by the nonce. From the
// head on, the byte at offset n of its segment lies at n modulo the capacity in the ring.
const (
	RingStateSize  = 8
	RingHeaderSize = 64
	RingShutdowns  = RingHeaderSize
	RingHeads      = 128
	RingEnds       = 256
	RingStart      = 4096
	MinRingSize    = 64 << 10
	MaxRingSize    = MaxSegmentSize

	// RingBound says that the header is valid, and that the ring may hold records.
	RingBound = "pmemkitB"
	// RingReleased says that any log may take the buffer. No checksum backs it, so it is not
	// text, with which another file could well begin.
	RingReleased = "pmemkit\xfe"
)

// RingHeader ties a buffer to one Open of one log.
type RingHeader struct {
	Log      LogID
	Nonce    [16]byte
	Capacity int64
	Home     uint64 // HomeOf the log's directory, which tells it from its copies
}

// EndKey returns the key of the published end in a buffer that was bound with this nonce.
func EndKey(nonce [16]byte) uint64 { return le.Uint64(nonce[:]) }

// HomeOf returns the hash of a log's directory.
func HomeOf(dir string) uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(dir)) // cannot fail
	return h.Sum64()
}

// Encode returns the header's bytes, with RingBound.
func (h RingHeader) Encode() []byte {
	b := make([]byte, RingHeaderSize)
	copy(b, RingBound)
	le.PutUint32(b[12:], Version)
	copy(b[16:], h.Log[:])
	copy(b[32:], h.Nonce[:])
	le.PutUint64(b[48:], uint64(h.Capacity))
	le.PutUint64(b[56:], h.Home)
	le.PutUint32(b[8:], crc32.Checksum(b[12:], castagnoli))
	return b
}

// ParseRingHeader decodes the header of a bound buffer.
func ParseRingHeader(b *[RingHeaderSize]byte) (RingHeader, error) {
	if string(b[:RingStateSize]) != RingBound || le.Uint32(b[8:]) != crc32.Checksum(b[12:], castagnoli) {
		return RingHeader{}, errors.New("bad buffer header")
	}
	if err := checkVersion(le.Uint32(b[12:])); err != nil {
		return RingHeader{}, err
	}
	h := RingHeader{LogID(b[16:32]), [16]byte(b[32:48]), int64(le.Uint64(b[48:])), le.Uint64(b[56:])}
	if h.Capacity < MinRingSize-RingStart || h.Capacity > MaxRingSize-RingStart || h.Capacity%RingStart != 0 {
		return RingHeader{}, errors.New("impossible buffer size")
	}
	return h, nil
}
