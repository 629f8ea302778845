package format

import (
	"encoding/binary"
	"math"
)

// Location is where a record or a value lies in the log. Its halves keep it to 12 bytes, as memory holds one for
// each record.
type Location struct{ low, high, Size uint32 }

// At returns the Location of size bytes at an index of the log.
func At(index uint64, size uint32) Location {
	return Location{uint32(index), uint32(index >> 32), size}
}

// Index returns the index in the log.
func (l Location) Index() uint64 { return uint64(l.high)<<32 | uint64(l.low) }

// Value is one key of a stream's meta.
type Value struct {
	Key string
	Location
}

// Snapshot is one stream in a piece of a checkpoint:
//
//	| name | as of | first | records | (step from the last log index, size) ... | keys | (key, log index, size) ...
//
// A step is a zigzag varint, as a record that was moved lies after later ones.
type Snapshot struct {
	Name    string
	AsOf    uint64 // it shows the batches before this index of the log
	First   uint64 // 0 if the stream does not exist
	Records []Location
	Meta    []Value
}

// StreamBound and the two below add up to the most that a Snapshot takes, in a log of up to 2^41 records.
func StreamBound(name string) int64 { return int64(len(name)) + 2 + 4*binary.MaxVarintLen64 }

// RecordBound is for a record of the given size: see StreamBound.
func RecordBound(size uint32) int64 { return 6 + NumberSize(uint64(size)) }

// ValueBound is for a key of the meta: see StreamBound.
func ValueBound(key string) int64 {
	return int64(len(key)) + 2 + binary.MaxVarintLen64 + binary.MaxVarintLen32
}

// Encode appends the snapshot to a piece.
func (s *Snapshot) Encode(b []byte) []byte {
	b = appendNumbers(appendString(b, s.Name), s.AsOf, s.First, uint64(len(s.Records)))
	var last uint64
	for _, l := range s.Records {
		step := int64(l.Index() - last)
		b = binary.AppendUvarint(binary.AppendVarint(b, step), uint64(l.Size))
		last = l.Index()
	}
	b = appendNumbers(b, uint64(len(s.Meta)))
	for _, v := range s.Meta {
		b = appendNumbers(appendString(b, v.Key), v.Index(), uint64(v.Size))
	}
	return b
}

// ParsePiece decodes the snapshots in a piece.
func ParsePiece(b []byte) (snapshots []Snapshot, ok bool) {
	d := decoder{rest: b}
	for d.more() {
		s := Snapshot{Name: d.string(), AsOf: d.number(), First: d.number()}
		s.Records = make([]Location, d.count())
		var last uint64
		for i := range s.Records {
			step := d.number()
			last += step>>1 ^ -(step & 1)
			s.Records[i] = At(last, d.size())
			d.require(last < s.AsOf)
		}
		for keys := d.count(); keys > 0 && !d.failed; keys-- {
			v := Value{d.string(), At(d.number(), d.size())}
			s.Meta = append(s.Meta, v)
			d.require(v.Index() < s.AsOf)
		}
		d.require(s.Name != "" && len(s.Name) <= MaxName && uint64(len(s.Records)) <= math.MaxUint64-s.First)
		d.require(s.First > 0 || len(s.Records)+len(s.Meta) == 0)
		snapshots = append(snapshots, s)
	}
	return snapshots, !d.failed
}
