package wal

import (
	"context"

	"github.com/pmemkit/pmem/wal/internal/writer"
)

// TruncateFront drops the records below first, which may empty the log. Their segments are
// recycled or deleted. It commits earlier appends first, and later ones go on meanwhile. A crash
// leaves it done or not done. A first above Bounds' next is ErrNotFound, and one past a consumer is
// ErrUnconsumed.
func (l *Log) TruncateFront(first uint64) error {
	return l.change("truncate the front of", func(w *writer.Writer) error { return w.TruncateFront(first) })
}

// TruncateBack drops the records from next on, which may empty the log, and the next append gets
// that index. It commits earlier appends first. A crash leaves it done or not done. A next below
// Bounds' first is ErrNotFound, and a cut just after damage is ErrCorrupt and changes nothing.
func (l *Log) TruncateBack(next uint64) error {
	return l.change("truncate the back of", func(w *writer.Writer) error { return w.TruncateBack(next) })
}

// Skip leaves a gap, durably: the next append gets the index next, and reading one before that
// gives ErrGap. It commits earlier appends first. A next below Bounds' next is fs.ErrInvalid.
func (l *Log) Skip(next uint64) error {
	return l.change("skip in", func(w *writer.Writer) error { return w.Skip(next) })
}

// Reset drops every record and makes next, higher or lower than before, the index of the next
// append. It keeps the meta, and commits earlier appends first. A crash leaves it done or not done.
func (l *Log) Reset(next uint64) error {
	return l.change("reset", func(w *writer.Writer) error { return w.Reset(next) })
}

// Purge erases what the log has dropped. When it returns nil, no file of the log or its buffer holds a byte of a
// record, key or value that was dropped before the call, even after a crash, and no new backup does. It removes the
// directories "cut-*" and "salvage-*". Backups that exist keep what they have, and so may the file system and the
// device, in blocks that no file owns.
//
// Other calls go on meanwhile. Purge needs no disk space, except to replace a file that has a second name, that a
// backup is reading, or that has a pack which is partly dropped: without room for that it is ErrFull. If damage hides
// which bytes of a segment are live, it erases the others and returns ErrCorrupt. If it is interrupted, call it again.
// It also fails, and loses nothing, if what is left of a pack is larger than the whole was: drop the rest of it first.
func (l *Log) Purge(ctx context.Context) error {
	return l.change("purge", func(w *writer.Writer) error { return w.Purge(ctx) })
}

// Reserve is for a layer that must write in order to free space, as package streams does. It has the log set aside
// enough disk space to copy any one of its segments, and size bytes more. It returns how many more the disk had room
// for, which is negative if it lacks even that for the copy.
//
// From then on an append that needs a new segment is ErrFull unless the reserve stays whole, and truncations fill the
// reserve first. Only StartSegment draws on it. Its files outlast Close, and the next Reserve takes them over.
func (l *Log) Reserve(size int64) (held int64, err error) {
	err = l.change("reserve space for", func(w *writer.Writer) error {
		if size < 0 || size > 1<<50 {
			return invalid("%d bytes is negative or over 1 PiB", size)
		}
		if l.options.MaxDiskSize > 0 {
			return invalid("a log with a MaxDiskSize holds no reserve")
		}
		held, err = w.Reserve(size)
		return err
	})
	return held, err
}

// StartSegment ends the segment that is being filled, and goes on in one that is just large enough for a batch of size
// bytes, counted as in Stats.LiveBytes. It is at least 64 KiB. On a full disk it comes out of the reserve, or else
// the call is ErrFull and changes nothing.
func (l *Log) StartSegment(size int64) error {
	return l.change("start a segment in", func(w *writer.Writer) error {
		if size < 0 || size > MaxBatchSize {
			return invalid("a batch has from 0 to %d bytes, not %d", MaxBatchSize, size)
		}
		return w.StartSegment(size)
	})
}

// ReportLoss is for an owner that finds records missing which the log knows nothing of, as it does not if they were
// lost under an older format. It makes the log rolled back, unless it has been so before, and reports whether it now
// is. A read-only Log only reports that.
func (l *Log) ReportLoss() (rolledBack bool, err error) {
	state := l.state()
	switch {
	case state.Lineage.Since != 0:
		return state.RolledBack, nil
	case l.options.ReadOnly:
		return true, nil
	}
	return true, l.change("report a loss in", (*writer.Writer).RollBack)
}
