// Package writer changes a log: it orders and commits appends, truncates, and keeps the meta and the retention policy.
package writer

import (
	"errors"
	"sync"
	"time"

	"github.com/pmemkit/pmem/internal/group"
	"github.com/pmemkit/pmem/internal/sys/fileio"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/medium"
	"github.com/pmemkit/pmem/wal/internal/pool"
	"github.com/pmemkit/pmem/wal/internal/recovery"
	"github.com/pmemkit/pmem/wal/internal/segment"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// Config is what a Writer needs of package wal's Options, which documents them.
type Config struct {
	store.Applicant
	Method        fileio.Method
	RequirePmem   bool
	SegmentSize   int64
	Preallocate   int64
	MaxRecordSize int
	CommitDelay   time.Duration
	BufferSize    int64
	Retention     Retention
	Wall          func() time.Time
}

// Writer changes a log. It is safe for concurrent use.
type Writer struct {
	*queue
	Catalog *segment.Catalog
	Control *store.Control

	files       recovery.Files
	config      Config
	lock        *store.Lock
	segments    *pool.Range
	tail        *tail
	syncsAtOpen uint64

	changeMu  sync.Mutex // held by each change of the control file that a caller asks for, and by Close
	idle      idleWatch
	consumers consumerSet
	metaCalls group.Queue[*metaCall]
}

// Close commits what is queued and releases the log, but for its directory.
func (w *Writer) Close() error {
	w.changeMu.Lock()
	defer w.changeMu.Unlock()
	w.retention.aging.stop()
	w.closeConsumers()
	w.idle.stop()
	err := w.close(w.closeTail)
	w.Catalog.Close()
	return errors.Join(err, w.files.Source.Close(), w.Control.Close(), w.lock.Close())
}

func (w *Writer) closeTail(failed bool) (err error) {
	if failed {
		// With the disk in order, the buffer is emptied: it has been deleted, or a restored copy may take it.
		if errors.Is(w.Failure(), store.ErrReplaced) {
			_ = w.medium.Flush(w.encoder.Next) // the caller is told of the first failure
		}
		return w.tail.close()
	}
	if w.holdsOnlySpace() {
		err = w.tail.dropSegments()
	}
	if err == nil {
		err = w.tail.finish()
	}
	if err := errors.Join(err, w.tail.close()); err != nil {
		return err
	}
	return w.files.Source.Release()
}

// change runs one change of the control file at a time.
func (w *Writer) change(run func() error) error {
	w.changeMu.Lock()
	defer w.changeMu.Unlock()
	if err := w.Err(); err != nil {
		return err
	}
	if err := w.checkFiles(); err != nil {
		return err
	}
	return run()
}

// checkFiles fails the log if its files have been replaced, and puts back a lock file that was deleted.
func (w *Writer) checkFiles() error {
	if !w.lock.Lost() {
		return w.fail(w.segments.Check())
	}
	return w.exclusive(func() error { return w.fail(w.tail.check()) })
}

// afterAppends is change that first commits what is queued. Later appends go on meanwhile.
func (w *Writer) afterAppends(run func(durable format.Position) error) error {
	return w.change(func() error {
		durable, err := w.Flush()
		if err != nil {
			return err
		}
		return run(durable)
	})
}

// Commit commits what is queued.
func (w *Writer) Commit() error { return w.afterAppends(func(format.Position) error { return nil }) }

// RollBack records that the log may lack what it once acknowledged.
func (w *Writer) RollBack() error {
	return w.afterAppends(func(durable format.Position) error {
		return w.fail(w.segments.Update(durable, (*format.Control).RollBack))
	})
}

// Reserve has the log hold size bytes of disk beyond what copying a segment takes, and returns how many it does.
func (w *Writer) Reserve(size int64) (held int64, err error) {
	err = w.change(func() (err error) {
		held, err = w.segments.Reserve(size)
		return err
	})
	return held, err
}

// Usage is a Writer's share of a log's figures.
type Usage struct {
	Counts
	LiveBytes, DiskBytes, ReservedBytes int64
	Syncs, Dropped                      uint64
	Buffer                              medium.Backlog
}

// Usage never waits for I/O.
func (w *Writer) Usage() Usage {
	u := Usage{DiskBytes: w.segments.DiskBytes(), ReservedBytes: w.segments.ReservedBytes(), Buffer: w.medium.Backlog()}
	u.Counts, u.LiveBytes = w.Counts()
	if w.groups.packs && w.medium.MaxInline() > 0 {
		u.Inline = u.Commits // whose barriers no directory counts either
	}
	u.Syncs, u.Dropped = w.files.Dir.Syncs()-w.syncsAtOpen+u.Inline, w.retention.dropped.Load()
	return u
}
