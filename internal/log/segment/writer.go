package segment

import (
	"errors"
	"io/fs"
	"math"
	"sync"
	"sync/atomic"

	"github.com/pmemkit/pmem/internal/log/control"
	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/internal/log/ring"
	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/internal/sys/mapping"
)

// Config says how segments are made.
type Config struct {
	File fileio.Options // with Method resolved
	Mode fs.FileMode
	Size int64
	// Buffer, if there is one, is bound and empty at the checkpoint. The Writer does not close it.
	Buffer *ring.Ring
}

// Writer fills a log's last segment, and moves on to the next.
//
// It has two stages, which may run at the same time but each in one goroutine: Fits, Next and
// Encode give out positions, and Commit and Publish make them durable and visible. TrimFront and
// DiskBytes may run at any time. Every other method needs all that was encoded to be published,
// and the Writer to itself.
type Writer struct {
	catalog *Catalog
	control *control.File
	lock    *control.Lock
	supply  supply
	spiller *spiller   // nil without a buffer
	ranging sync.Mutex // held while segments leave the range

	next    format.Position // where the next record goes
	limit   int64           // the last offset at which a call may end without MakeRoom
	epoch   uint64
	salt    format.Salt
	index   *index
	scratch []byte

	tail      *file            // nil until the first append after Open or a cut
	direct    *mapping.Mapping // the tail's, on pmem without a buffer
	inline    bool             // commits are on pmem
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
	if config.Buffer != nil {
		w.spiller = newSpiller(config.Buffer, w.hint)
	}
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
func (w *Writer) Direct() bool { return w.inline }

// Commit makes the records that Encode put in buf, which end at end, durable. Publish must follow.
func (w *Writer) Commit(buf []byte, end format.Position) error {
	if w.spiller != nil {
		return w.spiller.commit(buf[fileio.BlockPrefix(w.hint.Durable.Offset):], end)
	}
	if err := w.tail.WriteTailIn(buf, w.hint.Durable.Offset); err != nil {
		return err
	}
	return w.tail.Sync()
}

// Publish makes durable records visible. It tells other processes before this one, so that
// whoever learns that a record is durable can count on every reader finding it.
func (w *Writer) Publish(durable format.Position) error {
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
		w.prepare(w.Stored(durable))
	}
}

// adopt makes f the tail. The catalog's View must reach it.
func (w *Writer) adopt(f *file, x *index) {
	w.tail, w.direct, w.salt, w.index = f, f.Mapping(), f.header.Salt, x
	if w.inline = w.direct != nil; w.spiller != nil {
		w.direct, w.inline = nil, w.spiller.inline
		w.spiller.aim(f.File)
	}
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
// and gives up the spare segment and the buffer.
func (w *Writer) Close(clean bool) (err error) {
	err = w.stopPreparing()
	if w.spiller != nil {
		if clean {
			err = errors.Join(err, w.spillTo(w.next))
		}
		w.spiller.stop()
	}
	w.leave()
	if clean && err == nil {
		last := w.control.State().LastSegment
		err = w.control.Update(func(state *format.Control) {
			state.Checkpoint, state.Clean, state.LastSegment = w.next, true, min(last, w.next.Segment)
			if w.spiller != nil {
				// The new epoch stops readers from trusting a ring that another log may take.
				state.Epoch++
				state.Buffer = format.Binding{}
			}
		})
		if err == nil {
			w.supply.release(w.next.Segment+1, last)
		}
		if err == nil && w.spiller != nil {
			w.catalog.SetBuffer(nil)
			err = w.spiller.ring.Release()
		}
	}
	w.closing.Wait()
	return errors.Join(err, w.supply.close())
}
