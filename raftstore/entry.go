package raftstore

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/hashicorp/raft"
)

// An entry is one record, whose index is the entry's. Integers are little-endian.
//
//	0        1      2       3      11        19            23       27           31
//	+--------+------+-------+------+---------+-------------+--------+------------+------------+------+
//	| format | type | flags | term | seconds | nanoseconds | offset | ext length | extensions | data |
//	+--------+------+-------+------+---------+-------------+--------+------------+------------+------+
//
// Seconds, nanoseconds and the zone's offset are AppendedAt's, in Unix time. A time in UTC or the local zone
// needs no offset, so that field can hold commitMark plus the entry's distance from the commit index.
const (
	entryFormat = 0xe1 // starts neither ASCII text nor JSON
	headerSize  = 31
	commitMark  = 1 << 30 // above any zone's offset

	maxIndex = math.MaxInt64
	// maxKept bounds the buffer that stays allocated between calls.
	maxKept = 4 << 20
)

const (
	hasData       = 1 << iota // Data is not nil
	hasExtensions             // nor is Extensions
	inUTC
	inLocalZone

	knownFlags = hasData | hasExtensions | inUTC | inLocalZone
)

var le = binary.LittleEndian

func encodedSize(entry *raft.Log) int64 {
	return headerSize + int64(len(entry.Extensions)) + int64(len(entry.Data))
}

// batch encodes the entries of one call, in memory that the next call reuses.
type batch struct {
	buffer  []byte
	records [][]byte
}

func (b *batch) encode(entries []*raft.Log, commit uint64) [][]byte {
	var size int64
	for _, entry := range entries {
		size += encodedSize(entry)
	}
	b.buffer = slices.Grow(b.buffer, int(size))
	for _, entry := range entries {
		start := len(b.buffer)
		b.buffer = appendEntry(b.buffer, entry)
		if distance := entry.Index - min(commit, entry.Index); commit > 0 && distance < commitMark {
			putCommitDistance(b.buffer[start:], uint32(distance))
		}
		b.records = append(b.records, b.buffer[start:])
	}
	return b.records
}

func (b *batch) reset() {
	clear(b.records)
	b.buffer, b.records = b.buffer[:0], b.records[:0]
	if cap(b.buffer) > maxKept {
		*b = batch{}
	}
}

func appendEntry(b []byte, entry *raft.Log) []byte {
	var flags byte
	if entry.Data != nil {
		flags |= hasData
	}
	if entry.Extensions != nil {
		flags |= hasExtensions
	}
	switch entry.AppendedAt.Location() {
	case time.UTC:
		flags |= inUTC
	case time.Local:
		flags |= inLocalZone
	}
	_, offset := entry.AppendedAt.Zone()
	b = le.AppendUint64(append(b, entryFormat, byte(entry.Type), flags), entry.Term)
	b = le.AppendUint64(b, uint64(entry.AppendedAt.Unix()))
	b = le.AppendUint32(le.AppendUint32(b, uint32(entry.AppendedAt.Nanosecond())), uint32(offset))
	b = le.AppendUint32(b, uint32(len(entry.Extensions)))
	return append(append(b, entry.Extensions...), entry.Data...)
}

// putCommitDistance costs a time its zone, unless that is the local one.
func putCommitDistance(record []byte, distance uint32) {
	if record[2]&inLocalZone == 0 {
		record[2] |= inUTC
	}
	le.PutUint32(record[23:], commitMark+distance)
}

// commitIndexIn returns the commit index that was stored with an entry, or 0.
func commitIndexIn(index uint64, record []byte) uint64 {
	if len(record) < headerSize || record[0] != entryFormat || record[2]&(inUTC|inLocalZone) == 0 {
		return 0
	}
	if distance := le.Uint32(record[23:]) - commitMark; distance < commitMark {
		return index - min(uint64(distance), index)
	}
	return 0
}

// decode leaves entry pointing into record.
func decode(index uint64, record []byte, entry *raft.Log) error {
	if len(record) < headerSize || record[0] != entryFormat || record[2]&^knownFlags != 0 ||
		int64(le.Uint32(record[27:])) > int64(len(record)-headerSize) {
		return fmt.Errorf("raftstore: record %d is not a raft entry: another program wrote it, or a newer release", index)
	}
	flags, split := record[2], headerSize+int(le.Uint32(record[27:]))
	*entry = raft.Log{
		Index: index, Type: raft.LogType(record[1]), Term: le.Uint64(record[3:]),
		AppendedAt: time.Unix(int64(le.Uint64(record[11:])), int64(le.Uint32(record[19:]))),
	}
	if flags&inUTC != 0 {
		entry.AppendedAt = entry.AppendedAt.UTC()
	} else if flags&inLocalZone == 0 {
		entry.AppendedAt = entry.AppendedAt.In(time.FixedZone("", int(int32(le.Uint32(record[23:])))))
	}
	if flags&hasExtensions != 0 {
		entry.Extensions = record[headerSize:split:split]
	}
	if flags&hasData != 0 {
		entry.Data = record[split:]
	}
	return nil
}
