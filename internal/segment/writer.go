package segment

import (
	"errors"
	"io/fs"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/pmemkit/pmem/internal/cacheline"
	"github.com/pmemkit/pmem/internal/control"
	"github.com/pmemkit/pmem/internal/fileio"
	"github.com/pmemkit/pmem/internal/format"
	"github.com/pmemkit/pmem/internal/mapping"
)

// maxScratch is the largest encoding buffer that is kept for the next call.
const maxScratch = 1 << 20

// minStreamed is the size from which a record is worth its line padding on a disk.
const minStreamed = 2 << 10

// Config says how segments are made.
type Config struct {
	File fileio.Options // with Method resolved
	Mode fs.FileMode
	Size int64
}

// Writer fills a log's last segment, and moves on to the next.
//
// It has two stages, which may run at the same time but each in one goroutine: Fits, Next and
// Encode give out positions, and Commit makes them durable. TrimFront and DiskBytes may run at
// any time. Every other method needs all that was encoded to be committed, and the Writer to itself.
type Writer struct {
	catalog *Catalog
	control *control.File
	lock    *control.Lock
	supply  supply
	ranging sync.Mutex // held while segments leave the range

	next    format.Position // where the next record goes
	limit   int64           // the last offset at which a call may end; 0 without a tail
	epoch   uint64
	salt    format.Salt
	index   *index
	scratch []byte

	tail      *file            // nil until the first append after Open or a cut
	direct    *mapping.Mapping // the tail's, on pmem
	frames    bool             // direct takes frames
	hint      format.Hint
	prepareAt int64 // the durable offset at which work on the next segment starts
	lastSize  int64 // of the latest tail

	spare      *preparation
	spareBytes atomic.Int64
	closing    sync.WaitGroup // of sealed segments
}

// NewWriter returns a Writer that goes on from the checkpoint, where the catalog's View must end.
func NewWriter(catalog *Catalog, controlFile *control.File, lock *control.Lock, config Config) *Writer {
	w := &Writer{catalog: catalog, control: controlFile, lock: lock}
	w.supply = supply{catalog: catalog, config: config, parked: map[uint64]*file{}}
	w.restart(controlFile.State())
	return w
}

func (w *Writer) restart(state *format.Control) {
	w.next, w.epoch = state.Checkpoint, state.Epoch
	w.hint = format.Hint{Durable: state.Checkpoint, Epoch: state.Epoch}
}

// Next returns the position of the next record to be encoded.
func (w *Writer) Next() format.Position { return w.next }

// Fits reports whether a call of size bytes can be encoded without MakeRoom.
func (w *Writer) Fits(size int64) bool { return w.next.Offset+size <= w.limit }

// Direct reports whether a commit is so cheap that each call should make its own, with Store.
func (w *Writer) Direct() bool { return w.direct != nil }

// Encode appends one call's records, which take size bytes, to the commit in buf, whose first
// record has index first.
func (w *Writer) Encode(buf []byte, first uint64, records [][]byte, size int64) []byte {
	lead := 0
	if len(buf) == 0 {
		lead = fileio.Lead(w.next.Offset)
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
	// The device has just read this buffer. Streaming into it saves fetching each line first.
	at, data := w.next, records[0]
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

// Commit makes the records that Encode put in buf, which end at end, durable and then visible.
func (w *Writer) Commit(buf []byte, end format.Position) error {
	if err := w.tail.WriteTailIn(buf, w.hint.Durable.Offset); err != nil {
		return err
	}
	if err := w.tail.Sync(); err != nil {
		return err
	}
	return w.publish(end)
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
	if err := w.direct.Write(buf, offset); err != nil {
		return err
	}
	return w.publish(w.next)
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

// publish tells other processes before this one, so that whoever learns that a record is
// durable can count on every reader finding it.
func (w *Writer) publish(durable format.Position) error {
	err := w.tell(durable)
	if err == nil {
		w.advance(durable)
	}
	return err
}

func (w *Writer) tell(durable format.Position) error {
	w.hint.Durable = durable
	return w.lock.Publish(&w.hint)
}

func (w *Writer) advance(durable format.Position) {
	w.catalog.Advance(durable)
	if durable.Offset >= w.prepareAt {
		w.prepareAt = math.MaxInt64
		w.prepare(durable)
	}
}

// adopt makes f the tail. The catalog's View must reach it.
func (w *Writer) adopt(f *file, x *index) {
	w.tail, w.direct, w.salt, w.index = f, f.Mapping(), f.header.Salt, x
	w.frames = w.direct != nil && w.direct.TakesFrames()
	w.limit, w.lastSize, w.prepareAt = format.Limit(f.header.Size), f.header.Size, f.header.Size/2
	w.catalog.View().segment(f.header.Sequence).growing.Store(x)
}

// leave stops writing the tail.
func (w *Writer) leave() {
	if f := w.tail; f != nil && !w.supply.park(f) {
		// Unmapping takes milliseconds. All that was written is durable, so Close has no news.
		w.closing.Wait() // one at a time
		w.closing.Go(func() { _ = f.Close() })
	}
	w.tail, w.direct, w.index, w.limit, w.prepareAt = nil, nil, nil, 0, math.MaxInt64
}

// DiskBytes returns the size of the log's segments, with those prepared or waiting for recycling.
func (w *Writer) DiskBytes() int64 {
	return w.catalog.DiskBytes() + w.spareBytes.Load() + w.supply.freeBytes()
}

// Close releases the Writer's files. If clean, it first records that nothing follows the tail,
// and gives up the spare segment.
func (w *Writer) Close(clean bool) (err error) {
	err = w.stopPreparing()
	w.leave()
	if clean && err == nil {
		last := w.control.State().LastSegment
		err = w.control.Update(func(state *format.Control) {
			state.Checkpoint, state.Clean, state.LastSegment = w.next, true, min(last, w.next.Segment)
		})
		if err == nil {
			w.supply.release(w.next.Segment+1, last)
		}
	}
	w.closing.Wait()
	return errors.Join(err, w.supply.close())
}
