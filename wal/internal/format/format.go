// Package format encodes and validates the bytes of a log's files. It does no I/O.
// docs/format.md describes the same bytes for people. All integers are little-endian.
package format

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/bits"
)

// Version is the format that this release writes, and the newest that it reads.
const Version = 3

var (
	// ErrCorrupt is matched by every Damage.
	ErrCorrupt = errors.New("log is damaged")
	// ErrVersion reports a log written in a newer format.
	ErrVersion = errors.New("log format is newer than this release")
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// Damage is a place where a log's bytes are not the ones that were written.
type Damage struct {
	Path   string
	Offset int64
	Index  uint64 // of the first record affected; 0 if unknown
	Next   uint64 // the index at which reading can go on; 0 if unknown
	Reason string
	Cause  error // of a read that failed
	Buffer bool  // it is the whole buffer that is lost
	Stale  bool  // the control file is older than the segments
	// Shutdown says that the device failed to flush at a power loss, so that any of the latest writes may be lost.
	Shutdown bool
}

func (d *Damage) Error() string {
	return fmt.Sprintf("%s in %s at offset %d", d.Reason, d.Path, d.Offset)
}

// Is matches ErrCorrupt.
func (d *Damage) Is(target error) bool { return target == ErrCorrupt }
func (d *Damage) Unwrap() error        { return d.Cause }

// Range is the indexes from First up to but not including Next.
type Range struct{ First, Next uint64 }

// AddRange adds r, unless it is empty, to ranges that all come before it, and joins it to one that it touches.
func AddRange(ranges []Range, r Range) []Range {
	switch last := len(ranges) - 1; {
	case r.First >= r.Next:
	case last >= 0 && ranges[last].Next == r.First:
		ranges[last].Next = r.Next
	default:
		ranges = append(ranges, r)
	}
	return ranges
}

// Position is a place between two records.
type Position struct {
	Segment uint64
	Offset  int64
	Index   uint64 // of the record that starts here, or will
	Logical uint64 // the logical offset: the summed RecordSize of all earlier records; differences give live bytes
}

// Before reports whether p lies before q in the log's files.
func (p Position) Before(q Position) bool {
	return p.Segment < q.Segment || p.Segment == q.Segment && p.Offset < q.Offset
}

// SamePlace reports whether p and q are at one offset of one segment.
func (p Position) SamePlace(q Position) bool { return p.Segment == q.Segment && p.Offset == q.Offset }

// NextSegment returns the position that follows a seal at p.
func (p Position) NextSegment() Position {
	p.Segment++
	p.Offset = DataStart
	return p
}

const positionSize = 32

func (p Position) put(b []byte) {
	le.PutUint64(b, p.Segment)
	le.PutUint64(b[8:], uint64(p.Offset))
	le.PutUint64(b[16:], p.Index)
	le.PutUint64(b[24:], p.Logical)
}

func getPosition(b []byte) Position {
	return Position{le.Uint64(b), int64(le.Uint64(b[8:])), le.Uint64(b[16:]), le.Uint64(b[24:])}
}

func (p Position) plausible() bool {
	return p.Segment > 0 && p.Index > 0 && p.Offset >= DataStart && p.Offset < MaxSegmentSize && p.Offset%Align == 0
}

// digest hashes four words under a key. It guards the two things written on every commit,
// where a call into hash/crc32 would be a tenth of the commit's time.
func digest(key, a, b, c, d uint64) uint64 {
	return fold(
		fold(a^key, b^0x9e3779b97f4a7c15)^0xbf58476d1ce4e5b9,
		fold(c^0x94d049bb133111eb, d^bits.RotateLeft64(key, 32))^0xd6e8feb86659fd93)
}

func fold(a, b uint64) uint64 {
	hi, lo := bits.Mul64(a, b)
	return hi ^ lo
}

func alignUp(n, to int64) int64 { return (n + to - 1) &^ (to - 1) }
