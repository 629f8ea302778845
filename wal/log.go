// Package wal is a write-ahead log: a sequence of records, each with an index, that survives
// crashes and power loss. On persistent memory an append makes no system call; on a disk,
// concurrent appends share one write.
//
// A record whose Append returned is kept until it is truncated. After a crash the log is a prefix
// of what was appended, in whole batches. Readers see only durable records, every read of a file is
// checksummed, and damage is an error that names the place, never a shorter log.
//
// Everything is safe for concurrent use.
package wal

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/pmemkit/pmem/internal/sys/vfs"
	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/medium"
	"github.com/pmemkit/pmem/wal/internal/pool"
	"github.com/pmemkit/pmem/wal/internal/reader"
	"github.com/pmemkit/pmem/wal/internal/recovery"
	"github.com/pmemkit/pmem/wal/internal/segment"
	"github.com/pmemkit/pmem/wal/internal/store"
	"github.com/pmemkit/pmem/wal/internal/writer"
)

// Log is an open log.
type Log struct {
	name     string // the directory as the caller gave it
	path     string // absolute, so that it outlives a change of working directory
	dir      *vfs.Dir
	options  Options
	recovery Recovery
	// keepsMode says that the options gave no Mode, so new files get the control file's.
	keepsMode bool
	// whyUnsafe is why the directory's storage is known not to survive power loss, if it is.
	whyUnsafe string

	control *store.File
	source  *medium.Reader
	catalog *segment.Catalog
	cache   *reader.Cache // only Read and iterators use it

	// A writable Log has these.
	lock    *store.Lock
	manager *pool.Manager
	tail    *pool.Tail
	queue   *writer.Queue
	buffer  logBuffer
	// A read-only one has this.
	follower *recovery.Follower

	changeMu    sync.Mutex // held by truncations, Reset, SetMeta and Close
	metaQueue   metaQueue
	closed      atomic.Bool
	dropped     atomic.Uint64
	idle        idleWatch
	syncsAtOpen uint64
}

// Recovery says what Open found.
type Recovery struct {
	// Created is true if there was no log.
	Created bool
	// Clean is true if the log is new or its last writer closed it.
	Clean bool
	// Next is the index at which the log ended.
	Next uint64
	// DiscardedBytes is the size of the recognizable records, with their headers, that a crash
	// left unfinished after that. No Append had returned for them, unless the very end of the
	// log was damaged after the crash, which looks the same.
	DiscardedBytes int64
	// Damaged is true if a read-only Open met damage while it looked for the log's end. It reads
	// few records, so only Verify shows that there is none.
	Damaged bool
	// RolledBack is true if the log may lack records or meta that it once acknowledged: it is a backup or was
	// restored from one, or Repair or Salvage has given something up. It lasts until AcceptRollback.
	RolledBack bool
}

// Recovery says what Open found.
func (l *Log) Recovery() Recovery { return l.recovery }

// Close commits what is queued and releases the log. It returns ErrFailed if a write or sync has
// failed, now or earlier.
func (l *Log) Close() error {
	l.changeMu.Lock()
	defer l.changeMu.Unlock()
	if l.closed.Swap(true) {
		return l.wrap("close", ErrClosed)
	}
	var err error
	if l.queue != nil {
		l.idle.stop()
		err = l.queue.Close(l.closeTail)
	}
	return l.wrap("close", errors.Join(err, l.release()))
}

func (l *Log) closeTail(failed bool) error {
	if failed {
		l.rescueBuffered()
		return l.tail.Abandon()
	}
	if l.holdsOnlySpace() {
		if err := l.tail.DropSegments(); err != nil {
			return errors.Join(err, l.tail.Abandon())
		}
	}
	if err := l.tail.Close(func(state *format.Control) { medium.Unbind(state, l.dir.Random()) }); err != nil {
		return err
	}
	return l.source.Release()
}

// files returns what recovery needs of the log.
func (l *Log) files() recovery.Log {
	return recovery.Log{Dir: l.dir, Control: l.control, Source: l.source, KeepCache: l.options.KeepCache, KeepFree: l.options.Preallocate > 0}
}

// release closes whichever parts are open. The lock goes last.
func (l *Log) release() (err error) {
	if l.follower != nil {
		err = l.follower.Close()
	}
	if l.catalog != nil {
		l.catalog.Close()
	}
	l.cache.Release()
	err = errors.Join(err, l.closeBuffer())
	if l.control != nil {
		err = errors.Join(err, l.control.Close())
	}
	if l.lock != nil {
		err = errors.Join(err, l.lock.Close())
	}
	return errors.Join(err, l.dir.Close())
}

// writable returns why the log cannot be changed, or nil.
func (l *Log) writable() error {
	switch {
	case l.closed.Load():
		return ErrClosed
	case l.queue == nil:
		return ErrReadOnly
	}
	return l.queue.Err()
}

// view returns the log as it is now, which for a read-only Log means looking.
func (l *Log) view() (*segment.View, error) {
	var err error
	if l.follower != nil {
		err = l.follower.Refresh()
	}
	if l.closed.Load() {
		err = ErrClosed
	}
	return l.catalog.View(), err
}
