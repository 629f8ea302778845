package sqlitevfs

import (
	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/util/vfsutil"
	"github.com/ncruces/go-sqlite3/vfs"
)

// BeforeDatabaseWrites calls hook before each write and truncation of the main database's file.
func BeforeDatabaseWrites(conn *sqlite3.Conn, hook func()) {
	d := databaseOf(conn, "main")
	d.File = hookedFile{d.File, hook}
}

type hookedFile struct {
	vfs.File
	hook func()
}

func (f hookedFile) WriteAt(p []byte, off int64) (int, error) {
	f.hook()
	return f.File.WriteAt(p, off)
}

func (f hookedFile) Truncate(size int64) error {
	f.hook()
	return f.File.Truncate(size)
}

func (f hookedFile) SharedMemory() vfs.SharedMemory { return vfsutil.WrapSharedMemory(f.File) }
func (f hookedFile) LockState() vfs.LockLevel       { return vfsutil.WrapLockState(f.File) }
