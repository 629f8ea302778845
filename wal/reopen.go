package wal

import (
	"errors"

	"github.com/pmemkit/pmem/wal/internal/format"
	"github.com/pmemkit/pmem/wal/internal/store"
)

// Reopen is Open for the very files that l has open, and leaves l open. It returns ErrReplaced, and touches
// nothing, if the path now leads to another log or to a restored copy of this one.
//
// It lets a program that cannot restart go on after ErrFailed. As a log has one writer, that takes two steps:
// Reopen the failed Log read-only and close it, and then Reopen the read-only one for writing.
func (l *Log) Reopen(opts *Options) (*Log, error) {
	var o Options
	if opts != nil {
		o = *opts
	}
	o.MustExist = true
	if err := l.checkSame(); err != nil {
		return nil, l.wrap("reopen", err)
	}
	again, err := Open(l.path, &o)
	if err != nil {
		return nil, err
	}
	if err := l.checkSame(); err != nil {
		return nil, errors.Join(l.wrap("reopen", err), again.Close())
	}
	return again, nil
}

// checkSame relies on the open control file, whose inode no other file can take meanwhile.
func (l *Log) checkSame() error {
	if l.closed.Load() {
		return ErrClosed
	}
	if l.queue != nil && errors.Is(l.queue.Failure(), ErrReplaced) {
		return l.queue.Failure()
	}
	if err := l.control.CheckPath(); err != nil {
		return err
	}
	known := l.control.State()
	now, err := store.Open(l.dir, false)
	if err != nil {
		return err
	}
	defer now.Close() //nolint:errcheck // only read
	// A backup that is copied over the files keeps their inodes, and may have a later generation.
	state := now.State()
	restored := state.Backup != format.NoBackup && known.Backup == format.NoBackup
	if state.Log != known.Log || state.Generation < known.Generation || restored {
		return store.Replaced(l.path)
	}
	return nil
}
