package format

import "github.com/pmemkit/pmem/internal/sys/cacheline"

const (
	// minStreamed is the size from which a record is worth its line padding on a disk.
	minStreamed = 2 << 10
	// A batch may grow by one part in paddingShare so that each of its records starts on a line.
	paddingShare = 16
)

// Encoder gives records their positions in a segment, and their bytes. It is for one goroutine at a time.
type Encoder struct {
	Next  Position // where the next record goes
	Epoch uint64
	Stamp Stamp
	Salt  Salt
	Index *Index // nil in a copy that fills a reservation
	// ForDevice says that AppendPack writes where a device has just read.
	ForDevice bool
}

// Pass moves past the record at Next, which ends at end.
func (e *Encoder) Pass(end Position) {
	if e.Index != nil {
		e.Index.Note(e.Next)
	}
	e.Next = end
}

// Reserve moves past the place of a batch that a copy of e is to encode: as frames, or else padded at its end.
func (e *Encoder) Reserve(records [][]byte, framed bool) {
	for i, data := range records {
		if framed || i == len(records)-1 {
			e.Pass(e.Next.AfterPadded(len(data)))
		} else {
			e.Pass(e.Next.After(Header{Length: uint32(len(data))}))
		}
	}
}

// Append adds a batch to the commit in buf, whose first record has index first. buf has room for
// the batch's size and a Line more. With Padded in flags, the batch ends on a line.
func (e *Encoder) Append(buf []byte, first uint64, records [][]byte, flags Flags) []byte {
	for _, data := range records[:len(records)-1] {
		buf = e.appendRecord(buf, first, data, 0)
	}
	return e.appendRecord(buf, first, records[len(records)-1], flags|EndOfBatch)
}

func (e *Encoder) appendRecord(buf []byte, first uint64, data []byte, flags Flags) []byte {
	at, start := e.Next, len(buf)
	size := RecordSize(len(data))
	end := Position{at.Segment, at.Offset + size, at.Index + 1, at.Logical + uint64(size)}
	if flags&Padded != 0 {
		end.Offset = alignUp(end.Offset, Line)
	}
	e.Pass(end)
	buf = buf[:start+int(end.Offset-at.Offset)]
	record := buf[start:]
	e.Salt.putFields((*[HeaderSize]byte)(record), at.Offset, at.Index, e.Epoch, uint32(len(data)),
		uint32(at.Index-first), e.Stamp, flags)
	e.Salt.putData(record, at.Offset, data)
	return buf
}

// AppendForDevice is Append for a buf that a device has just read, and whose lines are aligned as
// the segment's are. Non-temporal stores save fetching each of those lines back first.
func (e *Encoder) AppendForDevice(buf []byte, first uint64, records [][]byte, size int64) []byte {
	if size < minStreamed || len(records) > 1 || !cacheline.Fuses() {
		return e.Append(buf, first, records, 0)
	}
	if e.FramedSize(records, size, MaxSegmentSize) == 0 {
		return e.Append(buf, first, records, Padded) // so that the next is aligned
	}
	var header [HeaderSize]byte
	offset, seed := e.Next.Offset, e.FrameHeader(&header, e.Next, first, len(records[0]), true)
	cacheline.PersistFrame(buf[len(buf):cap(buf)], &header, records[0], seed)
	e.Pass(e.Next.AfterPadded(len(records[0])))
	return buf[:len(buf)+int(e.Next.Offset-offset)]
}

// FramedSize returns the bytes that a batch of the given size takes at Next as frames, which package
// cacheline copies and checksums in one pass. It returns 0 if the batch does not suit that. Every frame is
// Padded, and the room for a batch includes only the last one's padding, so the others' must be small and end by limit.
func (e *Encoder) FramedSize(records [][]byte, size, limit int64) (framed int64) {
	for _, data := range records {
		if len(data) > cacheline.MaxFrameData {
			return 0
		}
		framed += int64(cacheline.FrameSize(len(data)))
	}
	least := framed - (Line - Align) // of a batch that is padded to the same end
	if e.Next.Offset%Line != 0 || least > size+size/paddingShare || e.Next.Offset+least > limit {
		return 0
	}
	return framed
}

// FrameHeader encodes the header of a frame at the given position, in a commit whose first record
// has index first. It returns the seed of the frame's CRC.
func (e *Encoder) FrameHeader(
	b *[HeaderSize]byte, at Position, first uint64, length int, endsBatch bool,
) (seed uint32) {
	flags := Padded
	if endsBatch {
		flags |= EndOfBatch
	}
	e.Salt.putFields(b, at.Offset, at.Index, e.Epoch, uint32(length), uint32(at.Index-first), e.Stamp, flags)
	return e.Salt.Seed(at.Offset)
}

// Seal returns the record that ends the segment at Next, and the bytes that end its file.
func (e *Encoder) Seal() (record, trailer []byte) {
	if len(e.Index.Entries()) == 0 {
		e.Index.Note(e.Next)
	}
	return e.Salt.AppendEmpty(nil, e.Next.Offset,
		Header{Index: e.Next.Index, Epoch: e.Epoch, Flags: Seal}), e.Salt.EncodeTrailer(e.Index.Trailer())
}

// Gap returns the record that stands for the indexes from first up to the next, and moves past it.
func (e *Encoder) Gap(first uint64) []byte {
	h, offset := GapHeader(Range{first, e.Next.Index}, 0, e.Epoch), e.Next.Offset
	e.Next = e.Next.After(h)
	return e.Salt.AppendEmpty(nil, offset, h)
}
