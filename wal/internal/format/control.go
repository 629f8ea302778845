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
//	0       8     12       16        20      21       22       23       24           32       48
//	+-------+-----+--------+---------+-------+--------+--------+--------+------------+--------+
//	| magic | CRC | length | version | flags | method | medium | backup | generation | log id |
//	+-------+-----+--------+---------+-------+--------+--------+--------+------------+--------+
//	48      56            64            72      104          136            144     160
//	+-------+-------------+-------------+-------+------------+--------------+-------+
//	| epoch | reset epoch | prior epoch | first | checkpoint | last segment | nonce |
//	+-------+-------------+-------------+-------+------------+--------------+-------+
//
// The words of Control.words follow, the time of the upgrade, the number of consumers, the compression and whether
// there may be packs. Then come strings, each after
// a 16-bit length: the lineage's spans, the owner, the old keys, the sealed meta,
// each consumer, the buffer's path, the log's own path, and the meta's keys and values in turn. The first 20 bytes keep
// their meaning in every version.
//
// A slot is stored in blocks, and the blocks of the two slots alternate, so that either can grow.
const (
	// SlotBlock is the size of a slot's blocks, and ControlSize that of a file with one for each slot.
	SlotBlock   = 8192
	ControlSize = 2 * SlotBlock
	// MaxSlotSize bounds a slot's length.
	MaxSlotSize = (2 + MaxConsumers*consumerRoom/SlotBlock + 1) * SlotBlock
	// SlotHeadSize is how much of a slot tells whether it has changed.
	SlotHeadSize = 32

	// MaxMetaSize bounds MetaSize.
	MaxMetaSize = 4096
	// MaxPathSize bounds each of a Binding's paths.
	MaxPathSize = 1900

	controlMagic = "pmemkitC"
	slotShared   = 160 // what every version has at the same offsets
)

// Control is the state of a log, apart from the records after its checkpoint.
type Control struct {
	Version    uint32 // of the bytes that it came from
	Generation uint64 // counts updates
	Log        LogID
	Owner      Owner
	Clean      bool // the log was closed: nothing follows the checkpoint
	Gapped     bool // the log has held a gap
	RolledBack bool // the log may lack what it once acknowledged
	FrontLost  bool // it was damage that last moved First
	Labelled   bool // the last segment is known to name the owner
	Method     uint8
	Medium     uint8 // where commits end
	Volatile   bool  // the buffer, or what is behind it, is not power-safe

	Backup      BackupKind
	Updating    bool   // records may follow the backup's end
	SourceEpoch uint64 // of the log that the backup was last copied from
	LastEpoch   uint64 // of the record that ends at the backup's checkpoint; 0 if that is not known

	Epoch      uint64
	ResetEpoch uint64 // the epoch that the latest Reset began
	PriorEpoch uint64 // of the record just before First; 0 if there was none
	Lineage    Lineage

	First      Position
	Checkpoint Position
	// Gap is the checkpoint with a lower index, if the log ends there in a gap that has no record yet.
	Gap Position
	// LastSegment ends the range that starts at First.Segment. In an empty range it is one less.
	LastSegment uint64

	Buffer Binding
	Meta   map[string][]byte
	// Sealed stands in for Meta in a log with a key.
	Sealed  []byte
	OldKeys []KeyUse
	// Compression is the last writer's, and Packed says that some writer has had that or a key.
	Compression uint8
	Packed      bool
	Trim        Trim
	// Consumers are in the order of their names.
	Consumers []Consumer
	// Upgraded is the time of the records that have no Stamp. It is 0 until a writer sets it.
	Upgraded Stamp
	// Shutdowns is the count of the segments' device when the log was opened. A closed log has none.
	Shutdowns Shutdowns
}

// BackupKind says whether a log is a backup, and what an update does with the records that its source has dropped.
type BackupKind uint8

const (
	// NoBackup is a log of its own.
	NoBackup BackupKind = iota
	// Mirror drops them too.
	Mirror
	// History keeps them.
	History
	// EitherBackup is from a version that did not say.
	EitherBackup
)

// Binding names the buffer that may hold records which the segments lack.
type Binding struct {
	Nonce [16]byte
	Path  string // empty if there is none
	Home  string // where the log was when it was bound
}

// NewControl returns the state of a log that has never been written.
func NewControl(id LogID, owner Owner) *Control {
	start := Position{Segment: 1, Offset: DataStart, Index: 1}
	return &Control{
		Version: Version, Generation: 1, Log: id, Owner: owner, Labelled: owner.Known, Clean: true,
		Epoch: 1, Lineage: Lineage{Start: 1}, First: start, Checkpoint: start,
	}
}

// Empty reports whether the range has no segment.
func (c *Control) Empty() bool { return c.LastSegment < c.First.Segment }

// InRange reports whether a segment belongs to the log.
func (c *Control) InRange(sequence uint64) bool {
	return c.First.Segment <= sequence && sequence <= c.LastSegment
}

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

// MakeBackup makes the log a closed backup, with no buffer, of a source that is in the given epoch.
func (c *Control) MakeBackup(kind BackupKind, sourceEpoch uint64) {
	c.Backup, c.SourceEpoch, c.Updating = kind, sourceEpoch, false
	c.Clean, c.Buffer, c.Shutdowns, c.Labelled = true, Binding{}, Shutdowns{}, false
	c.RollBack()
}

// MetaSize returns the room that meta takes: its keys and values, and four bytes for each pair.
func MetaSize(meta map[string][]byte) int {
	size := 0
	for key, value := range meta {
		size += 4 + len(key) + len(value)
	}
	return size
}

// flags lists the bits of the flags' byte, from the lowest.
func (c *Control) flags() []*bool {
	return []*bool{
		&c.Clean, &c.Volatile, &c.Gapped, &c.RolledBack, &c.FrontLost, &c.Updating, &c.Owner.Known, &c.Labelled,
	}
}

// words lists the fields that follow the nonce.
func (c *Control) words() []*uint64 {
	return []*uint64{
		&c.Gap.Index, &c.SourceEpoch, &c.LastEpoch, &c.Shutdowns.Device, &c.Shutdowns.Count,
		&c.Lineage.Start, &c.Lineage.Since, &c.Lineage.ForgottenCut,
		(*uint64)(&c.Owner.Key), &c.Trim.Segment, &c.Trim.Offset, &c.Trim.Epoch, &c.Trim.Count, &c.Trim.Size,
	}
}

// Encode returns a slot's bytes. The meta and paths must be within their limits.
func (c Control) Encode() []byte {
	if !c.EndsInGap(c.Checkpoint) {
		c.Gap = Position{}
	}
	b := make([]byte, slotShared, SlotBlock)
	copy(b, controlMagic)
	le.PutUint32(b[16:], Version)
	for bit, set := range c.flags() {
		if *set {
			b[20] |= 1 << bit
		}
	}
	b[21], b[22], b[23] = c.Method, c.Medium, byte(c.Backup)
	le.PutUint64(b[24:], c.Generation)
	copy(b[32:], c.Log[:])
	le.PutUint64(b[48:], c.Epoch)
	le.PutUint64(b[56:], c.ResetEpoch)
	le.PutUint64(b[64:], c.PriorEpoch)
	c.First.put(b[72:])
	c.Checkpoint.put(b[104:])
	le.PutUint64(b[136:], c.LastSegment)
	copy(b[144:], c.Buffer.Nonce[:])
	for _, word := range c.words() {
		b = le.AppendUint64(b, *word)
	}
	b = append(le.AppendUint32(b, uint32(c.Upgraded)), byte(len(c.Consumers)), c.Compression, 0, 0)
	if c.Packed {
		b[len(b)-2] = 1
	}
	b = appendString(appendString(b, encodeSpans(c.Lineage.Spans)), c.Owner.Name)
	b = appendString(appendString(b, encodeKeyUses(c.OldKeys)), c.Sealed)
	for _, consumer := range c.Consumers {
		b = appendString(b, consumer.encode())
	}
	b = AppendMeta(appendString(appendString(b, c.Buffer.Path), c.Buffer.Home), c.Meta)
	le.PutUint32(b[12:], uint32(len(b)))
	le.PutUint32(b[8:], crc32.Checksum(b[12:], castagnoli))
	return b
}

// SlotOffset returns where in the file a byte of one of the slots lies.
func SlotOffset(slot, at int) int64 {
	return int64((2*(at/SlotBlock)+slot)*SlotBlock + at%SlotBlock)
}

// SlotLength returns the length that the slot which starts with head claims, within the limit.
func SlotLength(head []byte) int { return int(min(le.Uint32(head[12:]), MaxSlotSize)) }

// ParseControl decodes one slot.
func ParseControl(b []byte) (*Control, error) {
	if len(b) < 20 || string(b[:8]) != controlMagic {
		return nil, errors.New("bad magic")
	}
	length := SlotLength(b)
	if length < 20 || length > len(b) || le.Uint32(b[8:]) != crc32.Checksum(b[12:length], castagnoli) {
		return nil, errors.New("checksum mismatch")
	}
	version := le.Uint32(b[16:])
	if err := checkVersion(version); err != nil {
		return nil, err
	}
	if length < slotShared {
		return nil, errors.New("short slot")
	}
	c := &Control{
		Version: version, Method: b[21], Medium: b[22], Generation: le.Uint64(b[24:]), Log: LogID(b[32:48]),
		Epoch: le.Uint64(b[48:]), ResetEpoch: le.Uint64(b[56:]), PriorEpoch: le.Uint64(b[64:]),
		First: getPosition(b[72:]), Checkpoint: getPosition(b[104:]), LastSegment: le.Uint64(b[136:]),
		Buffer: Binding{Nonce: [16]byte(b[144:160])},
	}
	var whole bool
	if version < Version {
		whole = c.parseOld(b, length)
	} else {
		whole = c.parseRest(b[:length])
	}
	if !whole {
		return nil, errors.New("malformed slot")
	}
	if first := c.Gap.Index; first != 0 {
		c.Gap = c.Checkpoint
		c.Gap.Index = first
	}
	if !c.Consistent() {
		return nil, errors.New("inconsistent state")
	}
	return c, nil
}

// parseRest decodes what differs from the older versions.
func (c *Control) parseRest(b []byte) bool {
	for bit, set := range c.flags() {
		*set = b[20]&(1<<bit) != 0
	}
	c.Backup, b = BackupKind(b[23]), b[slotShared:]
	for _, word := range c.words() {
		if len(b) < 8 {
			return false
		}
		*word, b = le.Uint64(b), b[8:]
	}
	if len(b) < 8 {
		return false
	}
	consumers := int(b[4])
	c.Upgraded, c.Compression, c.Packed = Stamp(le.Uint32(b)), b[5], b[6] != 0
	strings, ok := splitStrings(b[8:])
	if !ok || consumers > MaxConsumers || len(strings) < 4+consumers {
		return false
	}
	c.OldKeys, ok = parseKeyUses(strings[2])
	if !ok {
		return false
	}
	c.Sealed = append([]byte(nil), strings[3]...)
	for i, encoded := range strings[4:][:consumers] {
		consumer, ok := parseConsumer(encoded)
		if !ok || i > 0 && c.Consumers[i-1].Name >= consumer.Name {
			return false
		}
		c.Consumers = append(c.Consumers, consumer)
	}
	c.Lineage.Spans, ok = parseSpans(strings[0])
	c.Owner.Name = string(strings[1])
	return ok && c.parsePathsAndMeta(strings[4+consumers:])
}

func (c *Control) parsePathsAndMeta(strings [][]byte) bool {
	if len(strings) < 2 || len(strings)%2 != 0 {
		return false
	}
	c.Buffer.Path, c.Buffer.Home = string(strings[0]), string(strings[1])
	for pair := range slices.Chunk(strings[2:], 2) {
		if c.Meta == nil {
			c.Meta = map[string][]byte{}
		}
		c.Meta[string(pair[0])] = bytes.Clone(pair[1])
	}
	return true
}

// MaxSegments bounds a log's range, and so what a reader allocates for it.
const MaxSegments = 1 << 22

// Consistent reports whether a writer can have stored c.
func (c *Control) Consistent() bool {
	first, check := c.First, c.Checkpoint
	emptyRange := c.LastSegment+1 == first.Segment && first.Offset == DataStart &&
		(first == check || first.SamePlace(check) && c.EndsInGap(check))
	return first.plausible() && check.plausible() && !check.Before(first) &&
		first.Index <= check.Index && c.Gap.Index < check.Index && first.Logical <= check.Logical &&
		(emptyRange || check.Segment <= c.LastSegment) &&
		c.LastSegment < 1<<62 && c.LastSegment+1-first.Segment <= MaxSegments &&
		c.Epoch > 0 && c.Epoch < MaxEpoch && MetaSize(c.Meta) <= MaxMetaSize &&
		len(c.Buffer.Path) <= MaxPathSize && len(c.Buffer.Home) <= MaxPathSize &&
		len(c.Owner.Name) <= MaxOwnerSize && c.Backup <= EitherBackup && len(c.Lineage.Spans) <= maxSpans &&
		c.Trim.Count <= MaxPackRecords && (c.Trim.Epoch == 0 || c.Trim.Count > 0) && len(c.Sealed) <= 2*MaxMetaSize
}

func checkVersion(version uint32) error {
	switch {
	case version > Version:
		return fmt.Errorf("%w: it has version %d, and this release reads up to %d", ErrVersion, version, Version)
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

// AppendMeta adds to b the keys and values of meta in turn, each after a 16-bit length.
func AppendMeta(b []byte, meta map[string][]byte) []byte {
	for _, key := range slices.Sorted(maps.Keys(meta)) {
		b = appendString(appendString(b, key), meta[key])
	}
	return b
}

// ParseMeta is the reverse of AppendMeta.
func ParseMeta(b []byte) (map[string][]byte, bool) {
	var c Control
	strings, ok := splitStrings(b)
	ok = ok && c.parsePathsAndMeta(append([][]byte{nil, nil}, strings...))
	return c.Meta, ok
}
