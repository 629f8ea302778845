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
	mapped   *mappedWAL // nil off pmem
	unsynced bool
	commitAt int64 // the offset of the frame that ends this transaction, once it has been begun
}

func (f *walFile) ReadAt(p []byte, off int64) (int, error) {
	if f.mapped != nil && f.mapped.read(p, off) {
		return len(p), nil
	}
	return f.File.ReadAt(p, off)
}

func (f *walFile) WriteAt(p []byte, off int64) (int, error) {
	if f.mapped == nil {
		return f.writePlain(p, off)
	}
	if err := f.mapped.write(p, off); err != nil {
		return 0, sqliteError(err, sqlite3.IOERR_WRITE)
	}
	return len(p), nil
}

// writePlain syncs a commit's last write, unless the user has told SQLite how to sync. So no reader sees
// a commit that is not durable, and none is built on one whose sync has failed.
func (f *walFile) writePlain(p []byte, off int64) (int, error) {
	f.unsynced = true
	n, err := f.File.WriteAt(p, off)
	// That write is the last frame's page, or its header again if SQLite rewrites the checksums.
	isLast := f.commitAt > 0 && (off == f.commitAt || off == f.commitAt+frameHeaderSize)
	if len(p) == frameHeaderSize && binary.BigEndian.Uint32(p[4:]) != 0 {
		f.commitAt = off
	}
	if err == nil && isLast && !f.db.set {
		err = f.Sync(vfs.SYNC_NORMAL)
	}
	if err != nil {
		f.commitAt = 0
		return 0, err
	}
	return n, nil
}

// Truncate drops the mapping first, as a huge page on tmpfs may stay readable past the file's end.
func (f *walFile) Truncate(size int64) error {
	if f.mapped != nil {
		f.mapped.forget()
	}
	return f.File.Truncate(size)
}

func (f *walFile) Sync(flags vfs.SyncFlag) error {
	if f.mapped != nil && f.mapped.allDurable() {
		return nil
	}
	err := f.File.Sync(flags)
	f.unsynced = f.unsynced && err != nil
	return err
}

func (f *walFile) Close() error {
	if f.db.wal = nil; f.mapped == nil {
		return f.File.Close()
	}
	mapped := f.mapped
	f.mapped = nil
	return errors.Join(mapped.release(), f.File.Close())
}
