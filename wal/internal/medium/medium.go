// Package medium makes encoded records durable at their offset in a log's last segment, the tail.
package medium

import (
	"io/fs"
	"math"

	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/internal/sys/mapping"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// A Sink is where commits end. It is for one goroutine at a time, and any error is final.
type Sink interface {
	// MaxUngrouped returns the size up to which a batch is so cheap to commit that it should not
	// wait for others. Such a commit makes no system call. It is 0 if there is none.
	MaxUngrouped() int64
	// Aim sends later commits to tail.
	Aim(tail *fileio.File)
	// Restart says that the next record has moved to another segment or epoch. All earlier ones are flushed.
	Restart(at format.End) error
	// Reserve waits until a commit of size bytes would not have to, and returns the offset that commits may reach.
	Reserve(size int64) (limit int64, err error)
	// Commit makes the records from offset up to end durable. They are the last bytes of buf. For
	// a group, buf is a fileio.NewBuffer that starts with the block prefix.
	Commit(buf []byte, offset int64, end format.Position) error
	// Publish tells readers in other processes how far the log is durable.
	Publish(end *format.End) error
	// Linked reports whether each file that holds the last commit is known to have just one name. It costs far less
	// than a check of the names.
	Linked() bool
	// Check returns store.ErrReplaced if a file of the Sink's own has lost its name. It follows a restored lock file.
	Check() error
	// Close releases what the Sink has mapped.
	Close() error
}

// A Framer is a Sink that lets its caller write a batch as frames, in place of a Commit. It is not
// given the records, as an interface would move them to the heap.
type Framer interface {
	// Frames returns the place for the size bytes that belong at offset, or nil if they need a Commit.
	Frames(offset, size int64) (m *mapping.Mapping, at int64)
	// Framed says that the frames up to end are durable there.
	Framed(end format.Position)
}

// A Flusher moves what a Sink has committed on to the segments. It is safe for concurrent use.
type Flusher interface {
	// Flushed returns a position up to which the segments themselves are durable, given one up to which the log is.
	Flushed(durable format.Position) format.Position
	// Flush waits until the segments hold the committed records before p.
	Flush(p format.Position) error
	// Stop ends the work in the background.
	Stop()
}

// New returns the Sink that commits to the tail itself by the given method, and its Flusher.
func New(method fileio.Method, lock *store.Lock) (Sink, Flusher, error) {
	if method != fileio.PmemDrain {
		return &File{lock: lock}, writeThrough{}, nil
	}
	s := &Mapped{lock: lock}
	if err := s.Check(); err != nil || !s.ends.Mapping.Msyncs() {
		return s, writeThrough{}, err
	}
	// Forced pmem on a disk makes a system call for each commit, and so is worth grouping.
	return &File{lock: lock}, writeThrough{}, s.Close()
}

// writeThrough is what File and Mapped share: the segment has a record once it is committed.
type writeThrough struct{}

func (writeThrough) Restart(format.End) error                        { return nil }
func (writeThrough) Reserve(int64) (int64, error)                    { return math.MaxInt64, nil }
func (writeThrough) Flushed(durable format.Position) format.Position { return durable }
func (writeThrough) Flush(format.Position) error                     { return nil }
func (writeThrough) Stop()                                           {}

// File is the Sink that writes and syncs the tail.
type File struct {
	writeThrough
	lock *store.Lock
	tail *fileio.File
}

// MaxUngrouped implements Sink.
func (*File) MaxUngrouped() int64 { return 0 }

// Publish implements Sink.
func (s *File) Publish(end *format.End) error { return s.lock.Publish(end) }

// Linked implements Sink.
func (s *File) Linked() bool { return s.tail.Handle().Links() == 1 }

// Check implements Sink.
func (*File) Check() error { return nil }

// Close implements Sink.
func (*File) Close() error { return nil }

// Aim implements Sink.
func (s *File) Aim(tail *fileio.File) { s.tail = tail }

// Commit implements Sink.
func (s *File) Commit(buf []byte, offset int64, _ format.Position) error {
	if err := s.tail.WriteTailIn(buf, offset); err != nil {
		return err
	}
	return s.tail.Sync()
}

// Mapped is the Sink that stores into the tail's mapping on pmem, with no system call.
type Mapped struct {
	writeThrough
	tail   *mapping.Mapping
	frames *mapping.Mapping

	lock   *store.Lock
	ends   store.EndSlots
	mapped fs.FileInfo // the lock file that ends is in
}

// MaxUngrouped implements Sink.
func (*Mapped) MaxUngrouped() int64 { return math.MaxInt64 }

// Publish implements Sink.
func (s *Mapped) Publish(end *format.End) error { return s.ends.Publish(end) }

// Linked implements Sink. It cannot tell, and has no groups to be asked after.
func (*Mapped) Linked() bool { return false }

// Check implements Sink.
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

// Close implements Sink.
func (s *Mapped) Close() error {
	if s.ends.Mapping == nil {
		return nil
	}
	return s.ends.Mapping.Close()
}

// Aim implements Sink.
func (s *Mapped) Aim(tail *fileio.File) {
	if s.tail, s.frames = tail.Mapping(), nil; s.tail.TakesFrames() {
		s.frames = s.tail
	}
}

// Commit implements Sink.
func (s *Mapped) Commit(buf []byte, offset int64, _ format.Position) error {
	return s.tail.Write(buf, offset)
}

// Frames implements Framer.
func (s *Mapped) Frames(offset, _ int64) (*mapping.Mapping, int64) { return s.frames, offset }

// Framed implements Framer.
func (*Mapped) Framed(format.Position) {}
