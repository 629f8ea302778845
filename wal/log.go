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

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/reader"
	"github.com/pmemkit/pmem/wal/internal/store"
	"github.com/pmemkit/pmem/wal/internal/writer"
)

// Log is an open log.
type Log struct {
	site
	recovery Recovery
	// whyUnsafe is why the directory's storage is known not to survive power loss, if it is.
	whyUnsafe string
	control   *store.Control
	reader    reader.Reader

	// With Options.ReadOnly, the follower keeps the reader up to date. Otherwise the writer does.
	follower *reader.Follower
	writer   *writer.Writer

	closing sync.Mutex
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
	l.closing.Lock()
	defer l.closing.Unlock()
	if !l.reader.Close() {
		return l.wrap("close", ErrClosed)
	}
	var err error
	if l.options.ReadOnly {
		err = l.follower.Close()
	} else {
		err = l.writer.Close()
	}
	l.reader.Cache.Release()
	return l.wrap("close", errors.Join(err, l.files.Close()))
}

// writable returns why the log cannot be changed, or nil.
func (l *Log) writable() error {
	switch {
	case l.reader.Closed():
		return ErrClosed
	case l.options.ReadOnly:
		return ErrReadOnly
	}
	return l.writer.Err()
}

// change has the writer carry out op.
func (l *Log) change(op string, run func(*writer.Writer) error) error {
	if err := l.writable(); err != nil {
		return l.wrap(op, err)
	}
	return l.wrap(op, run(l.writer))
}

// state returns the latest control state that can be had.
func (l *Log) state() *format.Control {
	_, _ = l.reader.View() // a read reports what went wrong
	return l.control.State()
}
