package wal

import (
	"errors"
	"fmt"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/segment"
)

// Bounds returns the index of the first durable record, and the one after the last. They are
// equal if the log is empty. After Close they are the last that were known.
func (l *Log) Bounds() (first, next uint64) {
	v, _ := l.view() // a read reports what went wrong
	return v.Bounds()
}

// Read returns a durable record, or ErrNotFound outside Bounds. The caller owns the bytes. A *GapError
// or a *CorruptionError has the index from which reading can go on.
func (l *Log) Read(index uint64) ([]byte, error) { return l.ReadInto(nil, index) }

// ReadInto is Read that overwrites buf from its start, and allocates nothing if the record fits
// its capacity, but for the cache's own memory.
func (l *Log) ReadInto(buf []byte, index uint64) ([]byte, error) {
	v, err := l.view()
	for err == nil {
		first, next := v.Bounds()
		if index < first || index >= next {
			if err := l.hiddenEnd(); err != nil && index >= next {
				return nil, l.wrap("read", err)
			}
			return nil, l.wrap("read", outside(index, first, next))
		}
		if data, ok := l.cache.Get(v.State.Epoch, index, buf); ok {
			l.cache.NoteReader(next-index, len(data))
			return data, nil
		}
		data, readErr := l.load(v, index, buf)
		old := v
		if v, err = l.view(); err == nil && !overtaken(old, v, readErr) {
			if readErr != nil {
				return nil, l.wrap("read", l.explain(readErr, index))
			}
			l.cache.NoteReader(next-index, len(data))
			return data, nil
		}
	}
	return nil, l.wrap("read", err)
}

// load reads a record that the cache lacks, and offers the cache what it read.
func (l *Log) load(v *segment.View, index uint64, buf []byte) ([]byte, error) {
	if !l.cache.Admits(v.State.Epoch, index) {
		return l.catalog.Read(v, index, buf)
	}
	durable := v.End().Index
	if l.follower != nil {
		durable = l.follower.Promised(v)
	}
	return l.catalog.ReadAround(v, index, buf, func(index uint64, data []byte) {
		if index < durable {
			l.cache.Load(v.State.Epoch, index, data)
		}
	})
}

// hiddenEnd returns the damage, if any, that may hide records after the end of a read-only Log.
func (l *Log) hiddenEnd() error {
	if l.follower != nil {
		if damage, atEnd := l.follower.Damage(); atEnd {
			return damage
		}
	}
	return nil
}

// explain returns ErrTruncated in place of damage to a record that turns out never to have been durable.
func (l *Log) explain(readErr error, index uint64) error {
	if l.follower == nil || !errors.Is(readErr, ErrCorrupt) {
		return readErr
	}
	if l.follower.Rescan(); index >= l.catalog.View().End().Index {
		return fmt.Errorf("%w: record %d was in a commit that failed", ErrTruncated, index)
	}
	return readErr
}

// overtaken reports whether a truncation voids the result of a read that began in old. After a cut
// at the back, even a valid record may be a new one that is not yet durable. After one at the
// front, what looks like damage may be a recycled segment.
func overtaken(old, now *segment.View, readErr error) bool {
	return now.State.Epoch != old.State.Epoch || readErr != nil && now.State.First != old.State.First
}

// EndsBatch reports whether a record is the last that the log has of its append. Its errors are Read's.
func (l *Log) EndsBatch(index uint64) (bool, error) {
	if _, err := l.Read(index); err != nil {
		return false, err
	}
	v := l.catalog.View()
	_, h, err := l.catalog.Find(v, index)
	if err != nil || h.Flags&format.EndOfBatch != 0 || index+1 >= v.End().Index {
		return err == nil, l.wrap("read", err)
	}
	// A cut may have taken the rest, and then began another epoch.
	_, next, err := l.catalog.Find(v, index+1)
	if segment.IsGap(err) {
		return true, nil
	}
	return err == nil && next.Epoch != h.Epoch, l.wrap("read", err)
}
