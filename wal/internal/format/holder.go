package format

import "hash/crc32"

// After the published end, the lock file says who wrote it:
//
//	128   132          136      152     160
//	+-----+------------+--------+-------+
//	| CRC | process id | log id | inode |
//	+-----+------------+--------+-------+
const (
	HolderOffset = 2 * Line
	HolderSize   = 32
)

// Holder ties a lock file to its log, and to its own inode, which tells it from a copy.
type Holder struct {
	Process uint32
	Log     LogID
	Inode   uint64
}

// Encode returns the holder's bytes.
func (o Holder) Encode() []byte {
	b := le.AppendUint64(append(le.AppendUint32(make([]byte, 4, HolderSize), o.Process), o.Log[:]...), o.Inode)
	le.PutUint32(b, crc32.Checksum(b[4:], castagnoli))
	return b
}

// ParseHolder decodes a holder, if it is valid.
func ParseHolder(b *[HolderSize]byte) (Holder, bool) {
	return Holder{le.Uint32(b[4:]), LogID(b[8:24]), le.Uint64(b[24:])}, le.Uint32(b[:]) == crc32.Checksum(b[4:],
		castagnoli)
}
