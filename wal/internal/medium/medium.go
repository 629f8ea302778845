// Package medium makes encoded records durable at their offset in a log's last segment, the tail: through a file,
// a mapping or the non-volatile buffer.
package medium

import (
	"math"
	"time"

	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// A Medium is where commits end. It is for one goroutine at a time, but for its Flusher. Any error is final.
type Medium interface {
	Flusher
	// MaxInline returns the size up to which a batch is so cheap to commit that it should not wait for others.
	// Such a commit makes no system call. It is 0 if there is none.
	MaxInline() int64
	// Parallel reports whether Commit and Frames.Store may run in several goroutines, for different offsets, and need
	// no Framed.
	Parallel() bool
	// Aim sends later commits to tail.
	Aim(tail *fileio.File)
	// Restart says that the next record has moved to another segment or epoch. All earlier ones are flushed.
	Restart(at format.End) error
	// Reserve waits until a commit of size bytes would not have to, and returns the offset that commits may reach.
	Reserve(size int64) (limit int64, err error)
	// Commit makes the records from offset up to end durable. They are the last bytes of buf. For
	// a group, buf is a fileio.NewBuffer that starts with the block prefix.
	Commit(buf []byte, offset int64, end format.Position) error
	// Frames returns the place for the size bytes that belong at offset, unless they need a Commit. It is not given
	// the records, as an interface would move them to the heap.
	Frames(offset, size int64) (place Frames, ok bool)
	// Framed says that the frames up to end are durable.
	Framed(end format.Position)
	// Publish tells readers in other processes how far the log is durable.
	Publish(end *format.End) error
	// Linked reports whether each file that holds the last commit is known to have just one name. It costs far less
	// than a check of the names.
	Linked() bool
	// Check returns store.ErrReplaced if a file of its own has lost its name. It follows a restored lock file.
	Check() error
	// Erase flushes the records up to end, and zeroes a part of the buffer.
	Erase(end format.Position, span vfs.Span) error
	// Close ends the work in the background, and releases what is mapped.
	Close() error
}

// A Flusher moves what has been committed on to the segments. It is safe for concurrent use.
type Flusher interface {
	// Flushed returns a position up to which the segments themselves are durable, given one up to which the log is.
	Flushed(durable format.Position) format.Position
	// Flush waits until the segments hold the committed records before p.
	Flush(p format.Position) error
	// Backlog returns what has yet to be flushed.
	Backlog() Backlog
}

// Backlog describes a buffer, and the records that are only there. It is zero without one.
type Backlog struct {
	Capacity, Bytes int64
	Records         uint64
	Age             time.Duration
}

// New returns the Medium that commits to the tail itself by the given method.
func New(method fileio.Method, lock *store.Lock) (Medium, error) {
	if method != fileio.PmemDrain {
		return &Synced{lock: lock}, nil
	}
	m := &Mapped{lock: lock}
	if err := m.Check(); err != nil || !m.ends.Mapping.Msyncs() {
		return m, err
	}
	// Forced pmem on a disk makes a system call for each commit, and so is worth grouping.
	return &Synced{lock: lock}, m.Close()
}

// writeThrough is what Synced and Mapped share: the segment has a record once it is committed.
type writeThrough struct{}

func (writeThrough) Restart(format.End) error                        { return nil }
func (writeThrough) Reserve(int64) (int64, error)                    { return math.MaxInt64, nil }
func (writeThrough) Framed(format.Position)                          {}
func (writeThrough) Erase(format.Position, vfs.Span) error           { return nil }
func (writeThrough) Flushed(durable format.Position) format.Position { return durable }
func (writeThrough) Flush(format.Position) error                     { return nil }
func (writeThrough) Backlog() Backlog                                { return Backlog{} }

// Synced is the Medium that writes and syncs the tail.
type Synced struct {
	writeThrough
	lock *store.Lock
	tail *fileio.File
}

// MaxInline implements Medium.
func (*Synced) MaxInline() int64 { return 0 }

// Parallel implements Medium.
func (*Synced) Parallel() bool { return false }

// Publish implements Medium.
func (s *Synced) Publish(end *format.End) error { return s.lock.Publish(end) }

// Linked implements Medium.
func (s *Synced) Linked() bool { return s.tail.Handle().Links() == 1 }

// Check implements Medium.
func (*Synced) Check() error { return nil }

// Close implements Medium.
func (*Synced) Close() error { return nil }

// Aim implements Medium.
func (s *Synced) Aim(tail *fileio.File) { s.tail = tail }

// Commit implements Medium.
func (s *Synced) Commit(buf []byte, offset int64, _ format.Position) error {
	if err := s.tail.WriteTailIn(buf, offset); err != nil {
		return err
	}
	return s.tail.Sync()
}

// Frames implements Medium.
func (*Synced) Frames(int64, int64) (Frames, bool) { return Frames{}, false }
