// Package reader reads a log: by index, by iterators and through a cache, beside a writer in this process or another.
package reader

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/segment"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// ErrTruncated reports a cut below a reader. Package wal documents it.
var ErrTruncated = errors.New("log was cut below the reader")

// A Tracker keeps a Reader's Catalog up with the log's writer. It is safe for concurrent use.
type Tracker interface {
	// Refresh brings the Catalog up to date.
	Refresh() error
	// Poll is Refresh if the log has been truncated or reopened, and otherwise costs next to nothing.
	Poll() error
	// Wait returns when the record with the given index may be in the log, version is out of date, or ctx ends.
	// It is the nth call since the reader's last record.
	Wait(ctx context.Context, version, index uint64, nth int)
	// Promised returns the index before which a writer has called the records of v durable. Later ones may yet vanish.
	Promised(v *segment.View) uint64
	// Explain returns ErrTruncated in place of damage to a record that turns out never to have been durable.
	Explain(damage error, index uint64) error
	// HiddenEnd returns the damage, if any, that may hide records after the end.
	HiddenEnd() error
	// Err returns why no record will follow the end, or nil.
	Err() error
}

// Local is the Tracker of a log whose writer is in this process, and moves the Catalog itself.
type Local struct {
	*store.Latch
	Changed *segment.Signal
}

// Wait implements Tracker.
func (l Local) Wait(ctx context.Context, version, index uint64, _ int) {
	l.Changed.Wait(ctx, version, index)
}

//revive:disable:exported They implement Tracker.
func (Local) Refresh() error                       { return nil }
func (Local) Poll() error                          { return nil }
func (Local) Promised(v *segment.View) uint64      { return v.End().Index }
func (Local) Explain(damage error, _ uint64) error { return damage }
func (Local) HiddenEnd() error                     { return nil }

//revive:enable:exported

// Reader reads a log's durable records. It is safe for concurrent use.
type Reader struct {
	Catalog   *segment.Catalog
	Tracker   Tracker
	Cache     *Cache
	KeepCache bool // iterators leave what they read in the page cache
	Inline    bool // this process commits with no system call

	followers atomic.Int32
	turnstile sync.Mutex
	closed    atomic.Bool
	oldest    atomic.Pointer[oldest]
}

// Close makes reads fail from now on, and reports whether it is the first call.
func (r *Reader) Close() bool { return !r.closed.Swap(true) }

// Closed reports whether Close has been called.
func (r *Reader) Closed() bool { return r.closed.Load() }

// View returns the log as it is now. With an error, it is the last that was known.
func (r *Reader) View() (*segment.View, error) {
	err := r.Tracker.Refresh()
	if r.Closed() {
		err = store.ErrClosed
	}
	return r.Catalog.View(), err
}

// Read returns a record, in buf if it fits.
func (r *Reader) Read(buf []byte, index uint64) ([]byte, error) {
	if r.Catalog.Replaying() {
		if data, ok := r.readFetched(buf, index); ok {
			return data, nil
		}
	}
	v, err := r.View()
	for err == nil {
		first, next := v.Bounds()
		if index >= next {
			return nil, cmp.Or(r.Tracker.HiddenEnd(), segment.Outside(index, first, next))
		}
		if index < first {
			return nil, segment.Outside(index, first, next)
		}
		data, cached := r.Cache.Get(v.State.Epoch, index, buf)
		if !cached {
			var readErr error
			old := v
			data, readErr = r.load(v, index, buf)
			v, err = r.View()
			if err != nil || overtaken(old, v, readErr) {
				continue
			}
			if readErr != nil {
				return nil, r.explain(readErr, index)
			}
		}
		r.Cache.NoteReader(next-index, len(data))
		return data, nil
	}
	return nil, err
}

// readFetched serves a replay by Read as an iterator would: between two reads of a file, it looks only for truncations.
func (r *Reader) readFetched(buf []byte, index uint64) ([]byte, bool) {
	if r.Tracker.Poll() != nil || r.Closed() {
		return nil, false
	}
	v := r.Catalog.View()
	first, next := v.Bounds()
	if index < first || index >= next {
		return nil, false
	}
	return r.Catalog.ReadFetched(v, index, buf)
}

// load reads a record that the cache lacks, and offers the cache what it read.
func (r *Reader) load(v *segment.View, index uint64, buf []byte) ([]byte, error) {
	if !r.Cache.Admits(v.State.Epoch, index) {
		return r.Catalog.Read(v, index, buf)
	}
	promised := r.Tracker.Promised(v)
	return r.Catalog.ReadAround(v, index, buf, func(index uint64, data []byte) {
		if index < promised {
			r.Cache.Load(v.State.Epoch, index, data)
		}
	})
}

func (r *Reader) explain(readErr error, index uint64) error {
	if errors.Is(readErr, format.ErrCorrupt) {
		return r.Tracker.Explain(readErr, index)
	}
	return readErr
}

// overtaken reports whether a truncation voids the result of a read that began in old. After a cut
// at the back, even a valid record may be a new one that is not yet durable. After one at the
// front, what looks like damage may be a recycled segment.
func overtaken(old, now *segment.View, readErr error) bool {
	return now.State.Epoch != old.State.Epoch || readErr != nil && now.State.First != old.State.First
}

// EndsBatch reports whether a record is the last that the log has of its append.
func (r *Reader) EndsBatch(index uint64) (bool, error) {
	if _, err := r.Read(nil, index); err != nil {
		return false, err
	}
	v := r.Catalog.View()
	ends, epoch, err := r.Catalog.EndsBatch(v, index)
	if err != nil || ends || index+1 >= v.End().Index {
		return err == nil, err
	}
	// A cut may have taken the rest, and then began another epoch.
	_, next, err := r.Catalog.Find(v, index+1)
	if segment.IsGap(err) {
		return true, nil
	}
	return err == nil && next.Epoch != epoch, err
}
