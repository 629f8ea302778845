package medium

import (
	"errors"
	"io/fs"
	"sync/atomic"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/segment"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// Source is the segment.Source of a log that may have a buffer, and answers recovery's questions
// about it. Without one it passes every read on to the files. It changes nothing. ReadAt is safe
// at any time, and the other methods are for one goroutine at a time.
type Source struct {
	Dir      string // the log's
	Path     string // where to look first for its buffer; may be empty
	Writable bool   // a buffer is locked, so that it can be released

	ring    atomic.Pointer[Ring]
	binding format.Binding // of ring
}

// Attach opens the buffer that state is bound to, if any, in place of any other. After an error
// the Source has none.
func (r *Source) Attach(state *format.Control) error {
	if state.Buffer == r.binding {
		return nil
	}
	ring, err := locate(r.Dir, r.Path, state, r.Writable)
	if err != nil {
		return errors.Join(err, r.Close())
	}
	return r.Use(ring, state.Buffer)
}

// Use reads from ring from now on, and closes it in the end.
func (r *Source) Use(ring *Ring, binding format.Binding) error {
	r.binding = binding
	if old := r.ring.Swap(ring); old != nil {
		return old.Close()
	}
	return nil
}

// Attached reports whether the Source has a buffer.
func (r *Source) Attached() bool { return r.ring.Load() != nil }

// Close closes the buffer. The Source goes on without one.
func (r *Source) Close() error { return r.Use(nil, format.Binding{}) }

// Release is Close that zeroes the ring, and lets any log take the buffer. The control file must be durably
// unbound first.
func (r *Source) Release() error {
	ring := r.ring.Swap(nil)
	r.binding = (format.Binding{})
	if ring == nil {
		return nil
	}
	err := ring.Release()
	// No later purge of the log would reach its records here. A ring that cannot be erased harms no record.
	_ = ring.erase(vfs.Span{End: ring.capacity})
	return errors.Join(err, ring.Close())
}

// ReadAt implements segment.Source.
func (r *Source) ReadAt(f segment.Stored, p []byte, offset int64) (int, error) {
	for {
		ring := r.ring.Load()
		if ring == nil {
			return f.ReadAt(p, offset)
		}
		n, stable, err := readThrough(ring, f, p, offset)
		if err == nil && stable || err != nil && (!errors.Is(err, fs.ErrClosed) || ring == r.ring.Load()) {
			return n, err
		}
	}
}

// InFile implements segment.Source.
func (r *Source) InFile(f segment.Stored, end int64) bool {
	ring := r.ring.Load()
	if ring == nil {
		return true
	}
	head, err := ring.Head()
	return err == nil && (head.Durable.Segment != f.Sequence() || end <= head.Durable.Offset)
}

// readThrough reports stable unless the head moved meanwhile, which frees what was read for reuse.
func readThrough(r *Ring, f segment.Stored, p []byte, offset int64) (n int, stable bool, err error) {
	head, err := r.Head()
	if err != nil {
		return 0, false, err
	}
	flushed := len(p)
	if head.Durable.Segment == f.Sequence() {
		flushed = int(max(0, min(head.Durable.Offset-offset, int64(len(p)))))
	}
	if flushed < len(p) {
		if err := r.ReadAt(p[flushed:], offset+int64(flushed)); err != nil {
			return 0, false, err
		}
		if again, err := r.Head(); err != nil || again != head {
			return 0, false, err
		}
	}
	if flushed > 0 {
		n, err = f.ReadAt(p[:flushed], offset)
		if n < flushed {
			return n, true, err
		}
	}
	return len(p), true, nil
}

// PublishedEnd returns the later of end, from the lock file, and the one in the buffer.
func (r *Source) PublishedEnd(end format.End) (format.End, error) {
	ring := r.ring.Load()
	if ring == nil {
		return end, nil
	}
	var lines [2 * format.Line]byte
	for range 100 { // a reader can meet the writer in each line in turn
		if err := ring.read(lines[:], format.RingEnds); err != nil {
			return end, err
		}
		if own, ok := format.ParseKeyedEnds(&lines, ring.endKey); ok {
			if end.Before(own) {
				end = own
			}
			break
		}
	}
	return end, nil
}

// Window returns the part of a crashed log in which its end must lie. The records before from are
// durable in the segments. If from is to, there are no others.
func (r *Source) Window(state *format.Control) (from, to format.Position, err error) {
	ring, checkpoint := r.ring.Load(), state.Checkpoint
	if ring == nil {
		return checkpoint, state.FarEnd(), nil
	}
	head, err := ring.Head()
	switch {
	case err != nil || head.Epoch != state.Epoch: // nothing is committed in an epoch before the head is in it
		return checkpoint, checkpoint, err
	case head.Durable.Before(checkpoint):
		return checkpoint, checkpoint, stale(ring)
	case head.Durable.Segment > state.LastSegment:
		return checkpoint, checkpoint, &format.Damage{Path: ring.Path(), Offset: format.RingHeads,
			Reason: "head is outside the log"}
	}
	// The head is a later checkpoint, and all that follows it is in the ring.
	from = head.Durable
	return from, format.Position{Segment: from.Segment,
		Offset: min(format.UnknownEnd, from.Offset+ring.Capacity())}, nil
}

// Unflushed returns from where on only the buffer may hold the records of a Window that were found to reach end.
func (r *Source) Unflushed(from, end format.Position) format.Position {
	if r.ring.Load() == nil {
		return end
	}
	return from
}

// Unsynced returns from where on the segments may have a crashed log's records only in the page
// cache. Where commits end in the segments, that is the last commit. Behind a buffer, even one
// that is lost, it can be any since the first that was found in the last segment.
func Unsynced(state *format.Control, firstInSegment, lastCommit format.Position) format.Position {
	if state.Buffer.Path == "" {
		return lastCommit
	}
	return firstInSegment
}

// CheckFresh fails if the buffer is older than the segments, as it is if it has been put back
// from a snapshot. ahead reports whether the segments alone prove more records durable.
func (r *Source) CheckFresh(ahead func() (bool, error)) error {
	ring := r.ring.Load()
	if ring == nil {
		return nil
	}
	isAhead, err := ahead()
	if isAhead {
		return stale(ring)
	}
	return err
}

// CheckShutdowns returns damage if the buffer's device has counted an unsafe shutdown since the buffer was bound.
func (r *Source) CheckShutdowns() error {
	ring := r.ring.Load()
	if ring == nil {
		return nil
	}
	var b [format.ShutdownsSize]byte
	if err := ring.read(b[:], format.RingShutdowns); err != nil {
		return err
	}
	return store.CheckShutdowns(ring.file, format.RingShutdowns, format.ParseShutdowns(b[:], ring.endKey))
}

func stale(r *Ring) error { return lost(r.Path(), "is stale: the segments are ahead of it") }

// Save puts a copy of the buffer, if there is one, among the kept files.
func (r *Source) Save(kept store.Kept) error {
	if ring := r.ring.Load(); ring != nil {
		return kept.Save("buffer", ring.copyTo)
	}
	return nil
}

// ReleaseBound lets go of the buffer that state was bound to, if it is there to be let go of.
func (r *Source) ReleaseBound(state *format.Control) error {
	own := &Source{Dir: r.Dir, Path: r.Path, Writable: true}
	if err := own.Attach(state); err != nil && !errors.Is(err, format.ErrCorrupt) {
		return err
	}
	return own.Release()
}
