package main

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
)

// The file has a header, a bucket for each key that it can hold, and one cell more than
// that, so that a full table can still overwrite. Numbers are in the machine's byte order.
//
//	file:    | header (256) | bucket (8) | bucket | ... | cell (256) | cell | ... |
//	header:  | magic and capacity, in one word (8) | zeros |
//	bucket:  | link (8) |
//	cell:    | link (8) | CRC-32 of the rest (4) | key length (1) | value length (1) | key | value |
//
// A link is the offset of the next cell in a bucket's chain, or 0 at its end. As a cell
// starts with its link, the offset of a cell is also that of a link.
const (
	magic      = 0x31425448 // "HTB1"
	headerSize = 256
	cellSize   = 256

	checksumAt = 8
	lengthsAt  = 12
	keyAt      = 14

	// MaxEntrySize is the most bytes that a key and its value can have together.
	MaxEntrySize = cellSize - keyAt
	// MaxCapacity is the most keys that a table can be made for. Its file is then about 1 GiB.
	MaxCapacity = 1 << 22
)

// layout says where things are in a file.
type layout struct{ capacity int64 }

func (l layout) header() uint64       { return uint64(l.capacity)<<32 | magic }
func (l layout) bucket(n int64) int64 { return headerSize + 8*n }
func (l layout) cells() int64         { return l.capacity + 1 }
func (l layout) size() int64          { return l.cell(l.cells()) }

func (l layout) cell(n int64) int64 {
	first := (l.bucket(l.capacity) + cellSize - 1) / cellSize * cellSize
	return first + n*cellSize
}

// bucketOf uses a hash that is the same in every process, which hash/maphash is not.
func (l layout) bucketOf(key string) int64 {
	return l.bucket(int64(crc32.ChecksumIEEE([]byte(key))) % l.capacity)
}

// entry is what a cell holds.
type entry struct {
	next       int64
	key, value string
}

func (e entry) encode() []byte {
	cell := make([]byte, lengthsAt, cellSize)
	cell = append(cell, byte(len(e.key)), byte(len(e.value)))
	cell = append(append(cell, e.key...), e.value...)
	binary.NativeEndian.PutUint64(cell, uint64(e.next))
	binary.NativeEndian.PutUint32(cell[checksumAt:], crc32.ChecksumIEEE(cell[lengthsAt:]))
	return cell
}

// read returns the entry in the cell at off.
func (t *Table) read(off int64) (entry, error) {
	if off < t.cell(0) || off >= t.size() || off%cellSize != 0 {
		return entry{}, fmt.Errorf("%w: a link leads to offset %d, which is not a cell", ErrDamaged, off)
	}
	var cell [cellSize]byte
	if _, err := t.region.ReadAt(cell[:], off); err != nil {
		return entry{}, err
	}
	valueAt := keyAt + int(cell[lengthsAt])
	end := valueAt + int(cell[lengthsAt+1])
	if end > cellSize || crc32.ChecksumIEEE(cell[lengthsAt:end]) != binary.NativeEndian.Uint32(cell[checksumAt:]) {
		return entry{}, fmt.Errorf("%w: the cell at offset %d fails its checksum", ErrDamaged, off)
	}
	return entry{
		next:  int64(binary.NativeEndian.Uint64(cell[:])),
		key:   string(cell[keyAt:valueAt]),
		value: string(cell[valueAt:end]),
	}, nil
}
