// Package format encodes and validates what package streams keeps in a log. It does no I/O.
// docs/format.md describes the same bytes for people.
package format

import (
	"bytes"
	"cmp"
	"encoding/binary"
)

// A batch is a header record and then its data records, which hold callers' bytes as they are:
//
//	| magic | the header's own log index | data records | step | step | ...
//
// A step is its kind, its stream's name (empty if it is the previous step's), and the fields that
// the kind has. Numbers are uvarints, and a string has its length before it.
const magic = "\xf5S"

// MaxName is the length of the longest name of a stream.
const MaxName = 255

// Kind is what a Step does.
type Kind byte

// The kinds of step. Append, SetMeta and the moves take the batch's next data records.
const (
	Append        Kind = iota + 1 // Sizes are those of the records from Index on
	TruncateFront                 // to Index
	TruncateBack                  // to Index
	Reset                         // to Index
	SetMeta                       // Key gets a value of Sizes[0] bytes
	DeleteMeta                    // Key
	Delete
	MoveRecord // copies of the records from Index on, of which each counts if its original lies at or before From
	MoveMeta   // likewise a copy of Key's value
	Checkpoint // the batches at Pieces hold every stream, and replay starts at From

	// copies makes moves of the appends and values that follow it, so that a move takes no more bytes than its
	// original did. No Step has this kind. Older sets have a move's own kind for each record, and no size.
	copies
)

type fields struct{ stream, index, from, key, sizes, pieces bool }

var fieldsOf = [...]fields{
	Append:        {stream: true, index: true, sizes: true},
	TruncateFront: {stream: true, index: true},
	TruncateBack:  {stream: true, index: true},
	Reset:         {stream: true, index: true},
	SetMeta:       {stream: true, key: true, sizes: true},
	DeleteMeta:    {stream: true, key: true},
	Delete:        {stream: true},
	MoveRecord:    {stream: true, index: true, from: true},
	MoveMeta:      {stream: true, from: true, key: true},
	Checkpoint:    {from: true, pieces: true},
	copies:        {from: true},
}

// storedAs and movedAs translate between a move's kind and its original's.
var (
	storedAs = [len(fieldsOf)]Kind{MoveRecord: Append, MoveMeta: SetMeta}
	movedAs  = [len(fieldsOf)]Kind{Append: MoveRecord, SetMeta: MoveMeta}
)

// Step is one change.
type Step struct {
	Kind        Kind
	Stream, Key string
	Index, From uint64
	Sizes       []uint32
	Pieces      []uint64
}

// Records returns how many data records the step takes.
func (s *Step) Records() uint64 { return uint64(len(s.Sizes)) }

// IsMove reports whether the step only says where copies lie.
func (s *Step) IsMove() bool { return s.Kind == MoveRecord || s.Kind == MoveMeta }

// MaxSize bounds the bytes that the step adds to a header.
func (s *Step) MaxSize() int64 {
	return int64(len(s.Stream)+len(s.Key)+binary.MaxVarintLen32*len(s.Sizes)) + 2*binary.MaxVarintLen64
}

// Header describes a batch.
type Header struct {
	At      uint64 // its own index in the log
	Records uint64 // how many data records follow; a checkpoint's piece is one, with no step
	Steps   []Step
}

// Encode appends the header's bytes to b. No append or value may follow a move.
func (h *Header) Encode(b []byte) []byte {
	b = appendNumbers(append(b, magic...), h.At, h.Records)
	previous, from := "", uint64(0)
	for i := range h.Steps {
		s := &h.Steps[i]
		if s.IsMove() && s.From != from {
			b, from = appendNumbers(append(b, byte(copies)), s.From), s.From
		}
		kind := cmp.Or(storedAs[s.Kind], s.Kind)
		has := fieldsOf[kind]
		b = append(b, byte(kind))
		if has.stream && s.Stream == previous {
			b = appendString(b, "")
		} else if has.stream {
			b, previous = appendString(b, s.Stream), s.Stream
		}
		if has.index {
			b = appendNumbers(b, s.Index)
		}
		if has.from {
			b = appendNumbers(b, s.From)
		}
		if has.key {
			b = appendString(b, s.Key)
		}
		if has.sizes {
			b = appendList(b, s.Sizes)
		}
		if has.pieces {
			b = appendList(b, s.Pieces)
		}
	}
	return b
}

// ParseHeader decodes the record at the given index of the log, if it is a header that was written there.
func ParseHeader(b []byte, at uint64) (h Header, ok bool) {
	b, ok = bytes.CutPrefix(b, []byte(magic))
	d := decoder{rest: b, failed: !ok}
	h.At, h.Records = d.number(), d.number()
	if h.At != at || h.Records >= ^at {
		return Header{}, false
	}
	taken, previous, from := uint64(0), "", uint64(0)
	for d.more() {
		s := Step{Kind: Kind(d.take(1)[0])}
		if s.Kind == 0 || int(s.Kind) >= len(fieldsOf) {
			return Header{}, false
		}
		has := fieldsOf[s.Kind]
		if has.stream {
			name := d.string()
			if name != "" {
				previous = name
			}
			s.Stream = previous
			d.require(previous != "" && len(previous) <= MaxName)
		}
		if has.index {
			s.Index = d.number()
			d.require(s.Index > 0)
		}
		if has.from {
			s.From = d.number()
			d.require(s.From > 0 && s.From <= at)
		}
		if has.key {
			s.Key = d.string()
		}
		if has.sizes {
			s.Sizes = list[uint32](&d)
			d.require(len(s.Sizes) == 1 || s.Kind == Append && len(s.Sizes) > 0)
		}
		if has.pieces {
			s.Pieces = list[uint64](&d)
		}
		switch {
		case s.Kind == copies:
			from = s.From
			continue
		case s.IsMove():
			from, s.Sizes = s.From, []uint32{0}
		case from != 0 && movedAs[s.Kind] != 0:
			s.Kind, s.From = movedAs[s.Kind], from
		}
		d.require(s.Records() <= ^s.Index)
		h.Steps, taken = append(h.Steps, s), taken+s.Records()
	}
	return h, !d.failed && (taken == h.Records || len(h.Steps) == 0 && h.Records == 1)
}

// Version is that of the bytes which this release writes, and the newest that it reads.
const Version = 1

// AnchorKey is the key of the log's meta under which a set keeps its Anchor.
const AnchorKey = "pmemkit/streams"

// Anchor marks a log as a set's. It has the log indexes of the last two Checkpoint steps, and 0 for the start
// of the log.
type Anchor struct{ Version, Latest, Previous uint64 }

// Encode returns the anchor's bytes. They have one length, so that storing them never needs space.
func (a Anchor) Encode() []byte {
	b, _ := binary.Append(nil, binary.LittleEndian, a) // cannot fail
	return b
}

// ParseAnchor decodes an anchor. The Version keeps its place in every version.
func ParseAnchor(b []byte) (a Anchor, ok bool) {
	if len(b) >= 8 && binary.LittleEndian.Uint64(b) > Version {
		return Anchor{Version: binary.LittleEndian.Uint64(b)}, true
	}
	n, err := binary.Decode(b, binary.LittleEndian, &a)
	return a, err == nil && n == len(b) && a.Version == Version
}
