package format

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
)

// The control file is two slots, each of them:
//
//	0       8     12       16        20      21       22       23  24           32       48
//	+-------+-----+--------+---------+-------+--------+--------+---+------------+--------+
//	| magic | CRC | length | version | clean | method | medium | V | generation | log id |
//	+-------+-----+--------+---------+-------+--------+--------+---+------------+--------+
//	48      56            64            72      104          136            144     160
//	+-------+-------------+-------------+-------+------------+--------------+-------+
//	| epoch | reset epoch | prior epoch | first | checkpoint | last segment | nonce |
//	+-------+-------------+-------------+-------+------------+--------------+-------+
//
// where V is Volatile. In version 2, eight bytes follow: the first index of a gap that ends at the checkpoint,
// or 0. Then come strings, each after a 16-bit length: the buffer's path, the log's own path, and the meta's
// keys and values in turn. The first 20 bytes keep their meaning in every version. Shutdowns may follow the length.
const (
	SlotSize    = 8192
	ControlSize = 2 * SlotSize
	// SlotHeadSize is how much of a slot tells whether it has changed.
	SlotHeadSize = 32

	// MaxMetaSize bounds MetaSize.
	MaxMetaSize = 4096
	// MaxPathSize bounds each of a Binding's paths.
	MaxPathSize = 1900

	controlMagic = "pmemkitC"
	slotFixed    = 160
)

// Control is the state of a log, apart from the records after its checkpoint.
type Control struct {
	Generation uint64 // counts updates
	Log        LogID
	Gapped     bool // the log has held a gap, and so has GapVersion
	Clean      bool // the log was closed: nothing follows the checkpoint
	Method     uint8
	Medium     uint8 // where commits end
	Volatile   bool  // the buffer, or what is behind it, is not power-safe

	Epoch      uint64
	ResetEpoch uint64 // the epoch that the latest Reset began
	PriorEpoch uint64 // of the record just before First; 0 if there was none

	First      Position
	Checkpoint Position
	// Gap is the checkpoint with a lower index, if the log ends there in a gap that has no record yet.
	Gap Position
	// LastSegment ends the range that starts at First.Segment. In an empty range it is one less.
	LastSegment uint64

	Buffer Binding
	Meta   map[string][]byte

	// Shutdowns is the count of the segments' device when the log was opened. A closed log has none,
	// and Encode leaves it out.
	Shutdowns Shutdowns
}

// Binding names the buffer that may hold records which the segments lack.
type Binding struct {
	Nonce [16]byte
	Path  string // empty if there is none
	Home  string // where the log was when it was bound
}

// NewControl returns the state of a log that has never been written.
func NewControl(id LogID) *Control {
	start := Position{Segment: 1, Offset: DataStart, Index: 1}
	return &Control{Generation: 1, Log: id, Clean: true, Epoch: 1, First: start, Checkpoint: start}
}

// Empty reports whether the range has no segment.
func (c *Control) Empty() bool { return c.LastSegment < c.First.Segment }

// FarEnd returns a position past every record of the range.
func (c *Control) FarEnd() Position { return Position{Segment: c.LastSegment, Offset: UnknownEnd} }

// Advance moves the checkpoint to durable, unless it is already past it.
func (c *Control) Advance(durable Position) {
	if c.Checkpoint.Before(durable) {
		c.Checkpoint = durable
	}
}

// EndsInGap reports whether Gap is in force at the given end of the log.
func (c *Control) EndsInGap(end Position) bool {
	return c.Gap.SamePlace(end) && c.Gap.Index < end.Index
}

// EndAt makes the log end at the given place, and go on from next. The indexes in between are a gap.
func (c *Control) EndAt(at Position, next uint64) {
	c.Gap, c.Checkpoint, c.Gapped = at, at, c.Gapped || at.Index < next
	c.Checkpoint.Index = next
}

// Version returns the log's format version.
func (c *Control) Version() uint32 {
	if c.Gapped {
		return GapVersion
	}
	return Version
}

// MetaSize returns the room that meta takes: its keys and values, and four bytes for each pair.
func MetaSize(meta map[string][]byte) int {
	size := 0
	for key, value := range meta {
		size += 4 + len(key) + len(value)
	}
	return size
}

// Encode returns the used part of a slot. The meta and paths must be within their limits.
func (c *Control) Encode() []byte {
	b := make([]byte, slotFixed, SlotSize)
	copy(b, controlMagic)
	le.PutUint32(b[16:], c.Version())
	if c.Clean {
		b[20] = 1
	}
	if c.Volatile {
		b[23] = 1
	}
	b[21], b[22] = c.Method, c.Medium
	le.PutUint64(b[24:], c.Generation)
	copy(b[32:], c.Log[:])
	le.PutUint64(b[48:], c.Epoch)
	le.PutUint64(b[56:], c.ResetEpoch)
	le.PutUint64(b[64:], c.PriorEpoch)
	c.First.put(b[72:])
	c.Checkpoint.put(b[104:])
	le.PutUint64(b[136:], c.LastSegment)
	copy(b[144:], c.Buffer.Nonce[:])
	if c.EndsInGap(c.Checkpoint) {
		b = le.AppendUint64(b, c.Gap.Index)
	} else if c.Gapped {
		b = le.AppendUint64(b, 0)
	}
	b = appendString(appendString(b, c.Buffer.Path), c.Buffer.Home)
	for _, key := range slices.Sorted(maps.Keys(c.Meta)) {
		b = appendString(appendString(b, key), c.Meta[key])
	}
	le.PutUint32(b[12:], uint32(len(b)))
	le.PutUint32(b[8:], crc32.Checksum(b[12:], castagnoli))
	return b
}

// ParseControl decodes one slot.
func ParseControl(b []byte) (*Control, error) {
	if len(b) < 20 || string(b[:8]) != controlMagic {
		return nil, errors.New("bad magic")
	}
	length := int64(le.Uint32(b[12:]))
	if length < 20 || length > int64(min(len(b), SlotSize)) || le.Uint32(b[8:]) != crc32.Checksum(b[12:length], castagnoli) {
		return nil, errors.New("checksum mismatch")
	}
	version, fixed := le.Uint32(b[16:]), int64(slotFixed)
	if err := checkVersion(version, GapVersion); err != nil {
		return nil, err
	}
	if version == GapVersion {
		fixed += 8
	}
	if length < fixed {
		return nil, errors.New("short slot")
	}
	c := &Control{
		Clean: b[20] == 1, Method: b[21], Medium: b[22], Volatile: b[23] == 1, Generation: le.Uint64(b[24:]), Log: LogID(b[32:48]),
		Epoch: le.Uint64(b[48:]), ResetEpoch: le.Uint64(b[56:]), PriorEpoch: le.Uint64(b[64:]),
		First: getPosition(b[72:]), Checkpoint: getPosition(b[104:]), LastSegment: le.Uint64(b[136:]),
	}
	if c.Gapped = version == GapVersion; c.Gapped && le.Uint64(b[slotFixed:]) != 0 {
		c.Gap = c.Checkpoint
		c.Gap.Index = le.Uint64(b[slotFixed:])
	}
	strings, ok := splitStrings(b[fixed:length])
	if !ok || len(strings) < 2 || len(strings)%2 != 0 {
		return nil, errors.New("malformed meta")
	}
	c.Buffer = Binding{[16]byte(b[144:160]), string(strings[0]), string(strings[1])}
	for pair := range slices.Chunk(strings[2:], 2) {
		if c.Meta == nil {
			c.Meta = map[string][]byte{}
		}
		c.Meta[string(pair[0])] = bytes.Clone(pair[1])
	}
	if !c.Clean {
		c.Shutdowns = ParseShutdowns(b[length:], c.Generation)
	}
	if !c.consistent() {
		return nil, errors.New("inconsistent state")
	}
	return c, nil
}

// MaxSegments bounds a log's range, and so what a reader allocates for it.
const MaxSegments = 1 << 22

func (c *Control) consistent() bool {
	first, check := c.First, c.Checkpoint
	emptyRange := c.LastSegment+1 == first.Segment && first.Offset == DataStart &&
		(first == check || first.SamePlace(check) && c.EndsInGap(check))
	return first.plausible() && check.plausible() && !check.Before(first) &&
		first.Index <= check.Index && c.Gap.Index < check.Index && first.Logical <= check.Logical &&
		(emptyRange || check.Segment <= c.LastSegment) &&
		c.LastSegment < 1<<62 && c.LastSegment+1-first.Segment <= MaxSegments &&
		c.Epoch > 0 && c.Epoch < MaxEpoch && MetaSize(c.Meta) <= MaxMetaSize &&
		len(c.Buffer.Path) <= MaxPathSize && len(c.Buffer.Home) <= MaxPathSize
}

func checkVersion(version, newest uint32) error {
	switch {
	case version > newest:
		return fmt.Errorf("%w: it has version %d, and this release reads up to %d", ErrVersion, version, newest)
	case version == 0:
		return errors.New("impossible version")
	}
	return nil
}

func appendString[S string | []byte](b []byte, s S) []byte {
	return append(le.AppendUint16(b, uint16(len(s))), s...)
}

func splitStrings(b []byte) (strings [][]byte, ok bool) {
	for len(b) >= 2 {
		end := 2 + int(le.Uint16(b))
		if end > len(b) {
			return nil, false
		}
		strings, b = append(strings, b[2:end]), b[end:]
	}
	return strings, len(b) == 0
}
