package sqlitevfs

import (
	"encoding/binary"
	"errors"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/vfs"
)

// walFile is one connection's WAL. Its size, and its truncation, are the plain file's.
type walFile struct {
	vfs.File
	db       *database
	opaque   bool       // another VFS is stacked on this one, so the bytes and the writes may not be SQLite's
	mapped   *mappedWAL // nil off pmem, and if opaque
	unsynced bool
	commitAt int64 // the offset of the frame that ends this transaction, once it has been begun
}

func (f *walFile) ReadAt(p []byte, off int64) (int, error) {
	if f.mapped != nil && f.mapped.read(p, off) {
		return len(p), nil
	}
	n, err := f.File.ReadAt(p, off)
	if err != nil {
		f.commitAt = 0
	}
	return n, err
}

func (f *walFile) WriteAt(p []byte, off int64) (n int, err error) {
	// A commit's last write is its last frame's page, or that frame's header again if SQLite rewrites the checksums.
	isLast := f.commitAt > 0 && (off == f.commitAt || off == f.commitAt+frameHeaderSize)
	if !f.opaque && len(p) == frameHeaderSize && binary.BigEndian.Uint32(p[4:]) != 0 {
		f.commitAt = off
	}
	if f.mapped == nil {
		err = f.writePlain(p, off, isLast)
	} else {
		err = sqliteError(f.mapped.write(p, off), sqlite3.IOERR_WRITE)
	}
	if err != nil {
		f.commitAt = 0
		return 0, err
	}
	return len(p), nil
}

// writePlain syncs a commit's last write while synchronous is unset. So no reader sees
// a commit that is not durable, and none is built on one whose sync has failed.
func (f *walFile) writePlain(p []byte, off int64, isLast bool) error {
	f.unsynced = true
	if _, err := f.File.WriteAt(p, off); err != nil {
		return err
	}
	if isLast && f.db.level == levelUnset {
		return f.Sync(vfs.SYNC_FULL)
	}
	return nil
}

// Truncate drops the mapping first, as a huge page on tmpfs may stay readable past the file's end.
func (f *walFile) Truncate(size int64) error {
	if f.mapped != nil {
		f.mapped.forget()
	}
	return f.File.Truncate(size)
}

func (f *walFile) Sync(flags vfs.SyncFlag) error {
	f.db.tie.expectCheckpoint() // a stacked VFS may not pass on CheckpointStart
	if f.mapped != nil && f.isDurable() {
		return nil
	}
	err := f.File.Sync(flags)
	f.unsynced = f.unsynced && err != nil
	return err
}

// isDurable need not look at the WAL for a commit's own sync, as nobody else can have written since its frames.
func (f *walFile) isDurable() bool {
	committing := f.commitAt > 0 && f.db.level == levelFull
	f.commitAt = 0
	return committing || f.mapped.allDurable()
}

func (f *walFile) Close() error {
	err := f.db.tie.close()
	f.db.wal, f.db.tie = nil, nil
	if f.mapped != nil {
		err = errors.Join(err, f.mapped.release())
		f.mapped = nil
	}
	return errors.Join(err, f.File.Close())
}
