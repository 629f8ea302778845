package medium

import (
	"io/fs"
	"math"
	"runtime"

	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/internal/sys/mapping"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// Mapped is the Medium that stores into the tail's mapping on pmem, with no system call.
type Mapped struct {
	writeThrough
	tail        *mapping.Mapping
	takesFrames bool

	lock   *store.Lock
	ends   store.EndSlots
	mapped fs.FileInfo // the lock file that ends is in
}

// MaxInline implements Medium.
func (*Mapped) MaxInline() int64 { return math.MaxInt64 }

// Parallel implements Medium.
func (*Mapped) Parallel() bool { return true }

// Publish implements Medium.
func (s *Mapped) Publish(end *format.End) error { return s.ends.Publish(end) }

// Linked implements Medium. It cannot tell.
func (*Mapped) Linked() bool { return false }

// Check implements Medium.
func (s *Mapped) Check() error {
	if s.mapped == s.lock.Info() {
		return nil
	}
	m, err := s.lock.Map()
	if err != nil {
		return err
	}
	err = s.Close()
	s.ends.Mapping, s.mapped = m, s.lock.Info()
	return err
}

// Close implements Medium.
func (s *Mapped) Close() error {
	if s.ends.Mapping == nil {
		return nil
	}
	return s.ends.Mapping.Close()
}

// Aim implements Medium.
func (s *Mapped) Aim(tail *fileio.File) {
	s.tail = tail.Mapping()
	s.takesFrames = s.tail.TakesFrames()
}

// Commit implements Medium.
func (s *Mapped) Commit(buf []byte, offset int64, end format.Position) error {
	return s.tail.Write(buf[int64(len(buf))-(end.Offset-offset):], offset)
}

// Frames implements Medium.
func (s *Mapped) Frames(offset, _ int64) (Frames, bool) { return Frames{s.tail, offset}, s.takesFrames }

// Frames is the place in a mapping for a batch whose records are copied and checksummed in one pass.
type Frames struct {
	mapping *mapping.Mapping
	at      int64
}

// Store takes each record from the caller's slice to the mapping, fences after the last, and returns the position
// that follows it. The records before first are durable. It leaves the Encoder where it is, as whatever can wait should
// run while the stores drain.
func (f Frames) Store(e *format.Encoder, first uint64, records [][]byte) (end format.Position, err error) {
	if len(records) > 1 {
		// A fence orders only the stores of its own thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
	}
	var header [format.HeaderSize]byte
	end = e.Next
	for i, data := range records {
		last := i == len(records)-1
		seed := e.FrameHeader(&header, end, first, len(data), last)
		if err := f.mapping.WriteFrame(&header, data, seed, f.at+end.Offset-e.Next.Offset, last); err != nil {
			return end, err
		}
		end = end.AfterPadded(len(data))
	}
	return end, nil
}
