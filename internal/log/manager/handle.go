package manager

import (
	"runtime"
	"sync"

	"github.com/pmemkit/pmem/internal/log/format"
	"github.com/pmemkit/pmem/internal/sys/fileio"
)

// piece is how much of a mapping is populated or dropped by one system call. A writer may have to
// wait for that call, and so does whatever else in the process maps memory.
const piece = 512 << 10

// handle is an open segment file, which populates its mapping ahead of the writer. It is for one
// goroutine at a time, beside its own.
type handle struct {
	*fileio.File

	mu        sync.Mutex
	changed   sync.Cond
	from, to  int64 // the part that takes no page fault
	running   bool  // a goroutine is moving to on
	cancelled bool
	err       error // what stopped that goroutine
}

func newHandle(f *fileio.File) *handle {
	h := &handle{File: f}
	h.changed.L = &h.mu
	if f.Mapping() == nil {
		h.to = f.Size()
	}
	return h
}

// populateFrom populates one piece, and leaves the rest of the file to a goroutine. None may be running.
func (h *handle) populateFrom(offset int64) error {
	if offset &^= format.DataStart - 1; offset < h.from || offset > h.to {
		h.from, h.to = offset, offset
	}
	if h.to == h.Size() {
		return nil
	}
	to, err := h.populatePiece(h.to)
	if h.to, h.err = to, nil; err == nil && to < h.Size() {
		h.start()
	}
	return err
}

// populatePiece returns where the populated part then ends.
func (h *handle) populatePiece(offset int64) (int64, error) {
	end := min(offset+piece, h.Size())
	if err := h.Mapping().Prefault(offset, end-offset); err != nil {
		return offset, err
	}
	return end, nil
}

func (h *handle) start() {
	h.running, h.cancelled = true, false
	go func() {
		for more := true; more; {
			to, err := h.populatePiece(h.to)
			h.mu.Lock()
			more = err == nil && to < h.Size() && !h.cancelled
			h.to, h.err, h.running = to, err, more
			h.changed.Broadcast()
			h.mu.Unlock()
			runtime.Gosched() // or a writer that was woken may wait behind the next system call
		}
	}()
}

// await waits until the file is populated up to end, and returns how far it is. After an error a later call tries again.
func (h *handle) await(end int64) (int64, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for h.to < min(end, h.Size()) {
		if err := h.err; err != nil {
			h.err = nil
			return 0, err
		}
		if !h.running {
			h.start()
		}
		h.changed.Wait()
	}
	return h.to, nil
}

// stop returns once nothing is populating.
func (h *handle) stop() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for h.cancelled = true; h.running; {
		h.changed.Wait()
	}
}

// Close drops the pages in pieces, which leaves little for the unmapping to do.
func (h *handle) Close() error {
	h.stop()
	if m := h.Mapping(); m != nil {
		for offset := h.from; offset < h.to; offset += piece {
			_ = m.DropPages(offset, min(piece, h.to-offset)) // the unmapping drops what is left
			runtime.Gosched()
		}
	}
	return h.File.Close()
}
