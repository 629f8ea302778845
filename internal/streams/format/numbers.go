package format

import (
	"encoding/binary"
	"math/bits"
)

func appendNumbers(b []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		b = binary.AppendUvarint(b, n)
	}
	return b
}

func appendString(b []byte, s string) []byte { return append(appendNumbers(b, uint64(len(s))), s...) }

func appendList[N uint32 | uint64](b []byte, list []N) []byte {
	b = appendNumbers(b, uint64(len(list)))
	for _, n := range list {
		b = binary.AppendUvarint(b, uint64(n))
	}
	return b
}

// decoder yields zeros once it has failed.
type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) more() bool { return !d.failed && len(d.rest) > 0 }

func (d *decoder) require(ok bool) {
	if !ok {
		d.rest, d.failed = nil, true
	}
}

func (d *decoder) number() uint64 {
	n, size := binary.Uvarint(d.rest)
	d.require(size > 0)
	if d.failed {
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

// count reads the number of items that follow, each of a byte or more. So no input makes a reader allocate out of
// proportion.
func (d *decoder) count() int {
	n := d.number()
	d.require(n <= uint64(len(d.rest)))
	if d.failed {
		return 0
	}
	return int(n)
}

func (d *decoder) take(n int) (b []byte) {
	b, d.rest = d.rest[:n], d.rest[n:]
	return b
}

func (d *decoder) string() string { return string(d.take(d.count())) }

func (d *decoder) size() uint32 {
	n := d.number()
	d.require(n == uint64(uint32(n)))
	return uint32(n)
}

func list[N uint32 | uint64](d *decoder) []N {
	list := make([]N, d.count())
	for i := range list {
		n := d.number()
		list[i] = N(n)
		d.require(uint64(list[i]) == n)
	}
	return list
}

// NumberSize returns how many bytes a number takes.
func NumberSize(n uint64) int64 { return int64(uint32(bits.Len64(n|1)+6) / 7) }
