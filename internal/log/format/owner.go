package format

import "hash/crc32"

// After the published end, the lock file says who wrote it:
//
//	128   132          136      152     160
//	+-----+------------+--------+-------+
//	| CRC | process id | log id | inode |
//	+-----+------------+--------+-------+
const (
	OwnerOffset = 2 * Line
	OwnerSize   = 32
)

// Owner ties a lock file to its log, and to its own inode, which tells it from a copy.
type Owner struct {
	Process uint32
	Log     LogID
	Inode   uint64
}

// Encode returns the owner's bytes.
func (o Owner) Encode() []byte {
	b := le.AppendUint64(append(le.AppendUint32(make([]byte, 4, OwnerSize), o.Process), o.Log[:]...), o.Inode)
	le.PutUint32(b, crc32.Checksum(b[4:], castagnoli))
	return b
}

// ParseOwner decodes an owner, if it is valid.
func ParseOwner(b *[OwnerSize]byte) (Owner, bool) {
	return Owner{le.Uint32(b[4:]), LogID(b[8:24]), le.Uint64(b[24:])}, le.Uint32(b[:]) == crc32.Checksum(b[4:], castagnoli)
}
