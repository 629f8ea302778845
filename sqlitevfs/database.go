package sqlitevfs

import (
	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/util/vfsutil"
	"github.com/ncruces/go-sqlite3/vfs"
)

// database is the driver's own main file. It adds the default of synchronous=FULL, and the stamps of a WAL in WALDir.
type database struct {
	vfs.File
	conn    *sqlite3.Conn // nil until it can run statements
	opening bool          // the VFS's own PRAGMA is running in Open
	level   syncLevel
	wal     *walFile // nil unless it is open
	tie     *tie     // nil unless that WAL is in WALDir
	refusal error    // why the WAL has just failed to open
	synced  bool     // Truncate has done the work of the Sync that follows it
}

func (d *database) CheckpointStart() { d.tie.expectCheckpoint() }
func (d *database) CheckpointDone()  {}

// WriteAt is, in WAL mode, part of a checkpoint.
func (d *database) WriteAt(p []byte, off int64) (int, error) {
	d.synced = false
	if d.tie != nil {
		if err := d.tie.begin(); err != nil {
			return 0, sqliteError(err, sqlite3.IOERR_WRITE)
		}
	}
	return d.File.WriteAt(p, off)
}

// Truncate is, in WAL mode, the end of a complete checkpoint. No Sync follows it under synchronous=OFF.
func (d *database) Truncate(size int64) error {
	d.synced = false
	if d.tie == nil {
		return d.File.Truncate(size)
	}
	if err := d.tie.begin(); err != nil {
		return sqliteError(err, sqlite3.IOERR_TRUNCATE)
	}
	if err := d.File.Truncate(size); err != nil {
		return err
	}
	if err := d.File.Sync(vfs.SYNC_FULL); err != nil {
		return sqliteError(err, sqlite3.IOERR_FSYNC)
	}
	d.synced = true
	return sqliteError(d.tie.finish(), sqlite3.IOERR_FSYNC)
}

func (d *database) Sync(flags vfs.SyncFlag) error {
	if d.synced {
		return nil
	}
	return d.File.Sync(flags)
}

// PersistWAL says no when the last connection, which has locked all others out, asks whether to keep a WAL in WALDir.
// Its link would keep plain SQLite from a database that is whole.
func (d *database) PersistWAL() bool {
	if d.tie != nil && d.LockState() == vfs.LOCK_EXCLUSIVE {
		return false
	}
	return vfsutil.WrapPersistWAL(d.File)
}

// Unlock follows a failure to open the WAL. The driver reports the latest call's cause, so this one gives it again.
func (d *database) Unlock(level vfs.LockLevel) error {
	refusal := d.refusal
	d.refusal = nil
	if err := d.File.Unlock(level); err != nil {
		return err
	}
	const ok = sqlite3.ErrorCode(0)
	return vfs.SystemError(refusal, ok)
}

func (d *database) Unwrap() vfs.File                { return d.File }
func (d *database) SharedMemory() vfs.SharedMemory  { return vfsutil.WrapSharedMemory(d.File) }
func (d *database) MemoryMapper() vfs.MemoryMapper  { return vfsutil.WrapMemoryMapper(d.File) }
func (d *database) LockState() vfs.LockLevel        { return vfsutil.WrapLockState(d.File) }
func (d *database) SetPersistWAL(keep bool)         { vfsutil.WrapSetPersistWAL(d.File, keep) }
func (d *database) PowersafeOverwrite() bool        { return vfsutil.WrapPowersafeOverwrite(d.File) }
func (d *database) SetPowersafeOverwrite(safe bool) { vfsutil.WrapSetPowersafeOverwrite(d.File, safe) }
func (d *database) SizeHint(size int64) error       { return vfsutil.WrapSizeHint(d.File, size) }
func (d *database) HasMoved() (bool, error)         { return vfsutil.WrapHasMoved(d.File) }
func (d *database) BeginAtomicWrite() error         { return vfsutil.WrapBeginAtomicWrite(d.File) }
func (d *database) CommitAtomicWrite() error        { return vfsutil.WrapCommitAtomicWrite(d.File) }
func (d *database) RollbackAtomicWrite() error      { return vfsutil.WrapRollbackAtomicWrite(d.File) }
