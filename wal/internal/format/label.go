package format

import "hash/crc32"

// A segment's header ends in a label, which says what must outlast the control file. It has a CRC of its own, so
// damage to it costs no record, and an older segment can be given one in place:
//
//	56    60       61      125   133
//	+-----+--------+-------+-----+
//	| CRC | length | owner | key |
//	+-----+--------+-------+-----+
const (
	MaxOwnerSize = 64
	LabelSize    = 5 + MaxOwnerSize + 8
)

// Owner is the layer that keeps its data in a log. The empty name is one too.
type Owner struct {
	Name  string
	Key   KeyID // with which it writes
	Known bool  // false until a writer decides, if the files do not tell
}

// OwnedBy returns a known Owner.
func OwnedBy(name string) Owner { return Owner{Name: name, Known: true} }

// Label returns the label of a segment with the given salt. It is all zeros unless the owner is known.
func (o Owner) Label(salt Salt) []byte {
	b := make([]byte, LabelSize)
	if o.Known {
		b[4] = byte(copy(b[5:], o.Name))
		le.PutUint64(b[5+MaxOwnerSize:], uint64(o.Key))
		le.PutUint32(b, labelCRC(b, salt))
	}
	return b
}

// ParseLabel returns the owner that a label names, which is unknown if it is damaged or absent.
func ParseLabel(b []byte, salt Salt) Owner {
	if len(b) < LabelSize || b[4] > MaxOwnerSize || le.Uint32(b) != labelCRC(b, salt) {
		return Owner{}
	}
	return Owner{string(b[5:][:b[4]]), KeyID(le.Uint64(b[5+MaxOwnerSize:])), true}
}

func labelCRC(b []byte, salt Salt) uint32 {
	return crc32.Update(salt.Seed(SegmentHeaderSize), castagnoli, b[4:LabelSize])
}
