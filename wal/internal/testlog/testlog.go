// Package testlog writes a log's segments with package format alone, so that the packages
// that read them can be tested without a writer.
package testlog

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/wal/internal/format"
)

// RecordSize is the room that each record takes.
const RecordSize = 1024

// Data returns the data of the record with the given index.
func Data(index uint64) []byte {
	return bytes.Repeat(fmt.Appendf(nil, "%7d,", index), (RecordSize-format.HeaderSize)/8)
}

// Log is a directory of segments. It has no control file.
type Log struct {
	Dir   string
	State *format.Control // not closed, with the checkpoint at the first record

	t       testing.TB
	size    int64
	encoder format.Encoder
	starts  map[uint64]format.Position
}

// New returns a Log with one empty segment. Each segment has size bytes.
func New(t testing.TB, size int64) *Log {
	l := &Log{Dir: t.TempDir(), State: format.NewControl(format.LogID{1}, format.OwnedBy("")), t: t, size: size, starts: map[uint64]format.Position{}}
	l.State.Clean = false
	l.begin(l.State.First)
	return l
}

func (l *Log) begin(at format.Position) {
	header := format.SegmentHeader{Log: l.State.Log, Sequence: at.Segment, Salt: format.Salt(at.Segment * 0x0123456789abcdef), Size: l.size}
	require.NoError(l.t, os.WriteFile(l.Path(at.Segment), header.Encode(l.State.Owner), 0o600))
	require.NoError(l.t, os.Truncate(l.Path(at.Segment), l.size))
	l.encoder = format.Encoder{Next: at, Salt: header.Salt, Index: format.NewIndex(l.size)}
	l.State.LastSegment = at.Segment
}

// Path returns the file name of a segment.
func (l *Log) Path(sequence uint64) string {
	return filepath.Join(l.Dir, l.State.Log.SegmentName(sequence))
}

// End returns where the next record goes.
func (l *Log) End() format.Position { return l.encoder.Next }

// Start returns where a record starts.
func (l *Log) Start(index uint64) format.Position { return l.starts[index] }

// Encode is Commit that returns the bytes and their offset, and does not write them.
func (l *Log) Encode(batches ...int) (commit []byte, offset int64) {
	first := l.End()
	l.encoder.Epoch = l.State.Epoch
	for _, count := range batches {
		require.LessOrEqual(l.t, l.End().Offset+int64(count)*RecordSize, format.Limit(l.size), "the segment is full")
		var records [][]byte
		for at := l.End(); len(records) < count; at = at.After(format.Header{Length: RecordSize - format.HeaderSize}) {
			l.starts[at.Index], records = at, append(records, Data(at.Index))
		}
		commit = append(commit, l.encoder.Append(make([]byte, 0, count*RecordSize+format.Line), first.Index, records, 0)...)
	}
	return commit, first.Offset
}

// Commit writes one commit, whose batches have the given numbers of records, and returns its end.
func (l *Log) Commit(batches ...int) format.Position {
	commit, offset := l.Encode(batches...)
	l.write(l.End().Segment, offset, commit)
	return l.End()
}

// Rotate seals the last segment and begins the next.
func (l *Log) Rotate() {
	l.encoder.Epoch = l.State.Epoch
	at := l.End()
	seal, trailer := l.encoder.Seal()
	l.write(at.Segment, at.Offset, seal)
	l.write(at.Segment, l.size-int64(len(trailer)), trailer)
	l.begin(at.NextSegment())
}

// Damage inverts one byte of a segment.
func (l *Log) Damage(sequence uint64, offset int64) {
	b, err := os.ReadFile(l.Path(sequence))
	require.NoError(l.t, err)
	l.write(sequence, offset, []byte{^b[offset]})
}

// DamageData changes a record's data, and leaves its header valid.
func (l *Log) DamageData(index uint64) {
	l.Damage(l.Start(index).Segment, l.Start(index).Offset+format.HeaderSize)
}

// DamageHeader makes a record's header invalid.
func (l *Log) DamageHeader(index uint64) { l.Damage(l.Start(index).Segment, l.Start(index).Offset+8) }

func (l *Log) write(sequence uint64, offset int64, b []byte) {
	file, err := os.OpenFile(l.Path(sequence), os.O_WRONLY, 0)
	require.NoError(l.t, err)
	_, err = file.WriteAt(b, offset)
	require.NoError(l.t, err)
	require.NoError(l.t, file.Close())
}
