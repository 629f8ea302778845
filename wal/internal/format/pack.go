package format

import (
	"encoding/binary"
	"errors"

	"github.com/pmemkit/pmem/internal/sys/cacheline"
)

// A pack is a record whose data stands for several of the caller's, or for one that is compressed or encrypted:
//
//	0       8       9     17      19     21   23     27
//	+-------+-------+-----+-------+------+----+------+-------+------+-------+
//	| tally | codec | key | total | from | to | body | table | body | zeros |
//	+-------+-------+-----+-------+------+----+------+-------+------+-------+
//
// The table has an Entry for each of the total records that it was made with. The body holds those from one up to
// another, which are all of them until a purge rewrites it.
//
// The tally says how many of them count, and their summed RecordSize. It is one aligned word with a check of its own,
// outside the record's CRC, so a cut can lower it in place and atomically.
const (
	MaxPackData    = 64 << 10 // unless it has just one record
	MaxPackRecords = 1 << 12
	TallySize      = 8
	packFields     = 19
	// PackOverhead is the most by which a pack is larger than its records would be.
	PackOverhead = 96
)

// PackEntry is a record's length, doubled, plus one if it ends a batch.
type PackEntry uint32

// Length returns that of the record.
func (e PackEntry) Length() int { return int(e >> 1) }

// Flags returns EndOfBatch if the record is the last of its append.
func (e PackEntry) Flags() Flags { return Flags(e) & EndOfBatch }

// PackLayout is what a pack says of itself in the clear.
type PackLayout struct {
	Codec    uint8
	Key      KeyID
	From, To int
	Table    []PackEntry
}

// DataSize returns the summed lengths of the entries' records.
func DataSize(table []PackEntry) (size int) {
	for _, e := range table {
		size += e.Length()
	}
	return size
}

// LogicalSize returns their summed RecordSize.
func LogicalSize(table []PackEntry) (size uint32) {
	for _, e := range table {
		size += uint32(RecordSize(e.Length()))
	}
	return size
}

// Append adds to b what lies between the tally and a body of the given size.
func (p *PackLayout) Append(b []byte, body int) []byte {
	b = le.AppendUint64(append(b, p.Codec), uint64(p.Key))
	b = le.AppendUint16(le.AppendUint16(le.AppendUint16(b, uint16(len(p.Table))), uint16(p.From)), uint16(p.To))
	b = le.AppendUint32(b, uint32(body))
	for _, e := range p.Table {
		b = binary.AppendUvarint(b, uint64(e))
	}
	return b
}

var errBadPack = errors.New("malformed pack")

// Parse decodes what follows a pack's tally, and returns the parts before the body and the body.
func (p *PackLayout) Parse(b []byte) (fields, body []byte, err error) {
	if len(b) < packFields {
		return nil, nil, errBadPack
	}
	p.Codec, p.Key, p.From, p.To = b[0], KeyID(le.Uint64(b[1:])), int(le.Uint16(b[11:])), int(le.Uint16(b[13:]))
	total, rest, size := int(le.Uint16(b[9:])), b[packFields:], uint64(0)
	if p.From >= p.To || p.To > total || total > min(MaxPackRecords, len(rest)) {
		return nil, nil, errBadPack
	}
	p.Table = p.Table[:0]
	for range total {
		e, n := binary.Uvarint(rest)
		if n <= 0 || e>>1 > MaxRecordSize {
			return nil, nil, errBadPack
		}
		p.Table, rest, size = append(p.Table, PackEntry(e)), rest[n:], size+e>>1
	}
	if total > 1 && size > MaxPackData || int64(le.Uint32(b[15:])) > int64(len(rest)) {
		return nil, nil, errors.New("pack claims more than its limit")
	}
	return b[:len(b)-len(rest)], rest[:le.Uint32(b[15:])], nil
}

// Tally is how much of a pack counts.
type Tally struct{ Count, Size uint32 }

// Tally returns the word that stores t in the pack h at offset.
func (s Salt) Tally(offset int64, h Header, t Tally) []byte {
	return le.AppendUint64(nil, s.tally(offset, h, t))
}

func (s Salt) tally(offset int64, h Header, t Tally) uint64 {
	word := uint64(t.Count-1) | uint64(t.Size/Align)<<12
	return word | digest(uint64(s), word, h.Index, h.Epoch, uint64(offset))<<40
}

// ParseTally decodes the word at the start of b, if it is valid for the pack h at offset.
func (s Salt) ParseTally(b []byte, offset int64, h Header) (Tally, bool) {
	word := le.Uint64(b)
	t := Tally{uint32(word&(MaxPackRecords-1)) + 1, uint32(word>>12&(1<<28-1)) * Align}
	return t, word == s.tally(offset, h, t) && h.Index+uint64(t.Count) > h.Index
}

// Trim is the latest cut inside a pack. It overrides the pack's own tally, which is lowered only once this is durable.
type Trim struct {
	Segment, Offset, Epoch uint64 // of the pack; all 0 if there was no such cut
	Count, Size            uint64
}

// Tally returns what counts of the pack.
func (t Trim) Tally() Tally { return Tally{uint32(t.Count), uint32(t.Size)} }

// Applies reports whether t is of the pack of the given epoch at a place.
func (t Trim) Applies(at Position, epoch uint64) bool {
	return t.Epoch == epoch && t.Segment == at.Segment && t.Offset == uint64(at.Offset)
}

// Cut is where a log is to end: at a place between two records, or after a pack that is trimmed.
type Cut struct {
	End  Position
	Trim Trim
}

// CutAt makes the log end at cut, and go on from next.
func (c *Control) CutAt(cut Cut, next uint64) {
	if cut.Trim.Epoch != 0 {
		c.Trim = cut.Trim
		if c.First.Index == cut.End.Index { // nothing is left of the pack
			c.First = cut.End
		}
	}
	c.EndAt(cut.End, next)
}

// PutPack encodes the pack h at offset into all of dst. stored is what follows its tally.
func (s Salt) PutPack(dst []byte, offset int64, h Header, stored []byte) {
	s.PutHeader((*[HeaderSize]byte)(dst), offset, h)
	le.PutUint64(dst[HeaderSize:], s.tally(offset, h, h.Tally))
	clear(dst[HeaderSize+TallySize+copy(dst[HeaderSize+TallySize:], stored):])
	le.PutUint32(dst, s.packCRC(dst[:HeaderSize+int(h.Length)], offset))
}

func (s Salt) packCRC(record []byte, offset int64) uint32 {
	return cacheline.Checksum(cacheline.Checksum(s.Seed(offset), record[4:HeaderSize]), record[HeaderSize+TallySize:])
}

// AppendPack adds a pack of the records in table to the commit in buf, as Append does a batch. With no table, stored is
// one plain record. It must not change meanwhile.
func (e *Encoder) AppendPack(buf []byte, first uint64, table []PackEntry, stored []byte, flags Flags) []byte {
	at, start, dataAt := e.Next, len(buf), HeaderSize
	h := Header{
		Index: at.Index, Epoch: e.Epoch, Length: uint32(len(stored)), Lag: uint32(at.Index - first), Stamp: e.Stamp,
		Flags: flags,
	}
	if table != nil {
		h.Tally, h.Flags = Tally{uint32(len(table)), LogicalSize(table)}, flags|Pack
		h.Length, dataAt = h.Length+TallySize, dataAt+TallySize
	}
	e.Pass(at.After(h))
	buf = buf[:start+int(e.Next.Offset-at.Offset)]
	record := buf[start:]
	e.Salt.PutHeader((*[HeaderSize]byte)(record), at.Offset, h)
	le.PutUint32(record, cacheline.Checksum(cacheline.Checksum(e.Salt.Seed(at.Offset), record[4:HeaderSize]), stored))
	if table != nil {
		le.PutUint64(record[HeaderSize:], e.Salt.tally(at.Offset, h, h.Tally))
	}
	clear(record[dataAt+len(stored):])
	if e.ForDevice && len(stored) >= minStreamed && cacheline.Fuses() { // as AppendForDevice explains
		cacheline.CopyPersist(record[dataAt:], stored)
	} else {
		copy(record[dataAt:], stored)
	}
	return buf
}
