package sqlitevfs

import (
	"slices"
	"strings"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/util/vfsutil"
	"github.com/ncruces/go-sqlite3/vfs"
)

// database is the driver's own main file. It only adds a sync of the WAL at the end of each commit, which the
// driver's default leaves out. Setting synchronous=FULL at Open instead would wait for locks, and miss attached databases.
type database struct {
	vfs.File
	wal      *walFile // nil unless it is open
	refusal  error    // why the WAL has just failed to open
	set      bool     // the user has set synchronous
	lessSafe bool     // to less than FULL
}

func (d *database) Pragma(name, value string) (string, error) {
	switch {
	case name != "synchronous":
	case value != "":
		d.set, d.lessSafe = true, !slices.Contains([]string{"full", "extra", "2", "3"}, strings.ToLower(value))
	case !d.set:
		return "2", nil // so that a program which saves and restores the setting stays durable
	}
	return vfsutil.WrapPragma(d.File, name, value)
}

// CommitPhaseTwo syncs what is left, as when SQLite refused the PRAGMA that asked for FULL.
func (d *database) CommitPhaseTwo() error {
	if d.wal != nil {
		d.wal.commitAt = 0
	}
	if d.wal != nil && d.wal.unsynced && !d.lessSafe {
		if err := d.wal.Sync(vfs.SYNC_NORMAL); err != nil {
			return err
		}
	}
	return vfsutil.WrapCommitPhaseTwo(d.File)
}

// Unlock follows a failure to open the WAL. The driver reports the cause that the latest call gave, so this one gives it again.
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
func (d *database) PersistWAL() bool                { return vfsutil.WrapPersistWAL(d.File) }
func (d *database) SetPersistWAL(keep bool)         { vfsutil.WrapSetPersistWAL(d.File, keep) }
func (d *database) PowersafeOverwrite() bool        { return vfsutil.WrapPowersafeOverwrite(d.File) }
func (d *database) SetPowersafeOverwrite(safe bool) { vfsutil.WrapSetPowersafeOverwrite(d.File, safe) }
func (d *database) SizeHint(size int64) error       { return vfsutil.WrapSizeHint(d.File, size) }
func (d *database) HasMoved() (bool, error)         { return vfsutil.WrapHasMoved(d.File) }
func (d *database) BeginAtomicWrite() error         { return vfsutil.WrapBeginAtomicWrite(d.File) }
func (d *database) CommitAtomicWrite() error        { return vfsutil.WrapCommitAtomicWrite(d.File) }
func (d *database) RollbackAtomicWrite() error      { return vfsutil.WrapRollbackAtomicWrite(d.File) }
