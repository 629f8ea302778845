package sqlitevfs

import (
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
}

func (f *walFile) ReadAt(p []byte, off int64) (int, error) {
	if f.mapped != nil && f.mapped.read(p, off) {
		return len(p), nil
	}
	return f.File.ReadAt(p, off)
}

func (f *walFile) WriteAt(p []byte, off int64) (int, error) {
	if f.mapped == nil {
		f.unsynced = true
		return f.File.WriteAt(p, off)
	}
	if err := f.mapped.write(p, off); err != nil {
		return 0, sqliteError(err, sqlite3.IOERR_WRITE)
	}
	return len(p), nil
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
