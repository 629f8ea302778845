package segment

import (
	"slices"

	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/internal/sys/cacheline"
	"github.com/pmemkit/pmem/internal/sys/fileio"
)

// maxScratch is the largest encoding buffer that is kept for the next call.
const maxScratch = 1 << 20

// minStreamed is the size from which a record is worth its line padding on a disk.
const minStreamed = 2 << 10

// Encode appends one call's records, which take size bytes, to the commit in buf, whose first
// record has index first.
func (w *Writer) Encode(buf []byte, first uint64, records [][]byte, size int64) []byte {
	lead := 0
	if len(buf) == 0 {
		lead = fileio.BlockPrefix(w.next.Offset)
	}
	if need := lead + len(buf) + int(size) + format.Line; need > cap(buf) {
		buf = append(fileio.NewBuffer(max(need, min(2*cap(buf), 8*maxScratch))), buf...)
	}
	buf = buf[:lead+len(buf)]
	if len(records) > 1 || size < minStreamed || size > cacheline.MaxFrameData || !cacheline.Folds() {
		return w.encode(buf, first, records, format.EndOfCall)
	}
	if w.next.Offset%format.Line != 0 {
		return w.encode(buf, first, records, format.EndOfCall|format.Padded) // so that the next is aligned
	}
	return w.stream(buf, first, records[0])
}

// stream encodes a lone record that starts on a line. The device has just read buf, and
// non-temporal stores save fetching each of its lines back first.
func (w *Writer) stream(buf []byte, first uint64, data []byte) []byte {
	at := w.next
	var header [format.HeaderSize]byte
	w.salt.PutHeader(&header, at.Offset, format.Header{
		Index: at.Index, Epoch: w.epoch, Length: uint32(len(data)), Lag: uint32(at.Index - first), Flags: format.EndOfCall | format.Padded,
	})
	cacheline.PersistFrame(buf[len(buf):cap(buf)], &header, data, w.salt.Seed(at.Offset))
	w.index.note(at)
	w.next = at.AfterPadded(len(data))
	return buf[:len(buf)+int(w.next.Offset-at.Offset)]
}

func (w *Writer) encode(buf []byte, first uint64, records [][]byte, lastFlags format.Flags) []byte {
	for i, data := range records {
		at := w.next
		h := format.Header{Index: at.Index, Epoch: w.epoch, Length: uint32(len(data)), Lag: uint32(at.Index - first)}
		if i == len(records)-1 {
			h.Flags = lastFlags
		}
		w.index.note(at)
		w.next = at.After(h)
		start := len(buf)
		buf = buf[:start+int(w.next.Offset-at.Offset)]
		w.salt.PutRecord(buf[start:], at.Offset, h, data)
	}
	return buf
}

// Store encodes and commits one call, with no system call. It is padded to whole lines, which
// non-temporal stores write fastest.
func (w *Writer) Store(records [][]byte, size int64) error {
	offset := w.next.Offset
	if len(records) == 1 && w.frames && offset%format.Line == 0 && len(records[0]) <= cacheline.MaxFrameData {
		return w.storeFrame(records[0])
	}
	buf := w.encode(slices.Grow(w.scratch[:0], int(size)+format.Line), w.next.Index, records, format.EndOfCall|format.Padded)
	if cap(buf) <= maxScratch {
		w.scratch = buf
	}
	var err error
	if w.spiller != nil {
		err = w.spiller.commit(buf, w.next)
	} else {
		err = w.direct.Write(buf, offset)
	}
	if err != nil {
		return err
	}
	return w.Publish(w.next)
}

// storeFrame is Store for a lone record, which goes from the caller's slice to the mapping in one pass.
func (w *Writer) storeFrame(data []byte) error {
	at := w.next
	h := format.Header{Index: at.Index, Epoch: w.epoch, Length: uint32(len(data)), Flags: format.EndOfCall | format.Padded}
	var header [format.HeaderSize]byte
	w.salt.PutHeader(&header, at.Offset, h)
	if err := w.direct.WriteFrame(&header, data, w.salt.Seed(at.Offset), at.Offset); err != nil {
		return err
	}
	// What can wait comes after the fence, where it runs while the stores drain. An atomic store
	// waits for them, so those come last.
	w.next = at.AfterPadded(len(data))
	if err := w.tell(w.next); err != nil {
		return err
	}
	w.index.note(at)
	w.advance(w.next)
	return nil
}
