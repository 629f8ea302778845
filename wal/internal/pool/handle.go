package pool

import (
	"sync"
	"sync/atomic"

	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/wal/internal/format"
)

// piece is how much of a mapping is populated or dropped by one system call. A writer may have to
// wait for that call, and so does whatever else in the process maps memory.
const piece = 512 << 10

// handle is an open segment file, which populates its mapping ahead of the writer. It is for one
// goroutine at a time, beside its own.
type handle struct {
	*fileio.File

	from      int64 // with to, the part that takes no page fault
	to        atomic.Int64
	overtaken bool // the writer has caught up with the goroutine
	cancelled atomic.Bool
	ahead     sync.WaitGroup // the goroutine that moves to on
}

func newHandle(f *fileio.File) *handle {
	h := &handle{File: f}
	if f.Mapping() == nil {
		h.to.Store(f.Size())
	}
	return h
}

// populateFrom populates one piece, and leaves the rest of the file to a goroutine. None may be running.
func (h *handle) populateFrom(offset int64) error {
	offset &^= format.DataStart - 1
	if offset < h.from || offset > h.to.Load() {
		h.from = offset
		h.to.Store(offset)
	}
	if err := h.populatePiece(); err != nil {
		return err
	}
	h.overtaken = false
	h.start()
	return nil
}

func (h *handle) start() {
	if h.to.Load() == h.Size() {
		return
	}
	h.cancelled.Store(false)
	h.ahead.Go(func() {
		for h.to.Load() < h.Size() && !h.cancelled.Load() {
			if h.populatePiece() != nil {
				return // populateTo will meet the error, if it lasts
			}
		}
	})
}

func (h *handle) populatePiece() error {
	offset := h.to.Load()
	n := min(piece, h.Size()-offset)
	if n == 0 {
		return nil
	}
	if err := h.Mapping().Prefault(offset, n); err != nil {
		return err
	}
	h.to.Store(offset + n)
	return nil
}

// populateTo returns how far the file is populated, which is at least to end. A writer that catches
// up with the goroutine twice takes over from it, as each wait for it could cost a tick of the scheduler.
func (h *handle) populateTo(end int64) (int64, error) {
	end = min(end, h.Size())
	if h.to.Load() >= end {
		return h.to.Load(), nil
	}
	h.StopPopulating()
	for h.to.Load() < end {
		if err := h.populatePiece(); err != nil {
			return 0, err
		}
	}
	if !h.overtaken {
		h.overtaken = true
		h.start()
	}
	return h.to.Load(), nil
}

// StopPopulating returns once the goroutine has ended.
func (h *handle) StopPopulating() {
	h.cancelled.Store(true)
	h.ahead.Wait()
}

// Close drops the pages in pieces, which leaves little for the unmapping to do.
func (h *handle) Close() error {
	h.StopPopulating()
	if m, end := h.Mapping(), h.to.Load(); m != nil {
		for offset := h.from; offset < end; offset += piece {
			_ = m.DropPages(offset, min(piece, end-offset)) // the unmapping drops what is left
		}
	}
	return h.File.Close()
}
