package sqlitevfs

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/vfs"
)

// ErrWALDir means that a database's WAL is not in WALDir, where it was left, or is that of another database.
var ErrWALDir = errors.New("the database's WAL cannot be used")

// link returns the file in WALDir that a link at the WAL's usual path names. WALDir may have moved since.
func (v *walVFS) link(usual string) (path string, isLink bool) {
	if v.WALDir == "" || !strings.HasSuffix(usual, "-wal") {
		return "", false
	}
	target, err := os.Readlink(usual)
	return filepath.Join(v.WALDir, filepath.Base(target)), err == nil
}

// namePrefix tells a database's WAL from that of one with the same name, or of a copy. The rest of the
// name is random, so that no WAL is ever taken for an earlier one.
func namePrefix(usual string) string {
	// The driver leaves the links in a working directory's path.
	if dir, err := filepath.EvalSymlinks(filepath.Dir(usual)); err == nil {
		usual = filepath.Join(dir, filepath.Base(usual))
	}
	sum := sha256.Sum256([]byte(usual))
	return fmt.Sprintf("%.40s-%x-", strings.TrimSuffix(filepath.Base(usual), "-wal"), sum[:8])
}

// place returns where a database's WAL is. If it has none, place makes one in WALDir. One that
// plain SQLite keeps beside the database stays there until the last connection closes.
func (v *walVFS) place(usual, database string) (string, error) {
	info, err := os.Lstat(usual)
	if v.WALDir != "" && errors.Is(err, fs.ErrNotExist) {
		if err := v.makeLink(usual, database); err != nil {
			return "", err
		}
	} else if v.WALDir == "" && err == nil && info.Mode()&fs.ModeSymlink != 0 {
		return "", fmt.Errorf("%w: %q is a link to it, and the VFS has no WALDir", ErrWALDir, usual)
	}
	path, isLink := v.link(usual)
	if !isLink {
		return usual, nil
	}
	if !strings.HasPrefix(filepath.Base(path), namePrefix(usual)) {
		return "", fmt.Errorf("%w: the database has been moved or copied; replace the link %q with a copy of the file that it names", ErrWALDir, usual)
	}
	if _, err := os.Stat(path); err != nil {
		return "", fmt.Errorf("%w: %w; mount WALDir, or remove the link %q to go on without the latest commits", ErrWALDir, err, usual)
	}
	return path, nil
}

// makeLink makes the file durable before the link, as a link without one is an error.
func (v *walVFS) makeLink(usual, database string) error {
	info, err := os.Stat(database)
	if err != nil {
		return err
	}
	path := filepath.Join(v.WALDir, namePrefix(usual)+rand.Text()+"-wal")
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err = errors.Join(f.Chmod(info.Mode().Perm()), f.Close(), syncParent(path)); err == nil {
		err = os.Symlink(path, usual)
	}
	if errors.Is(err, fs.ErrExist) { // another connection came first
		return os.Remove(path)
	} else if err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

// unlink removes a WAL that SQLite no longer needs. A crash can leave its file behind, but empty.
func (v *walVFS) unlink(usual string) error {
	path, _ := v.link(usual)
	if !strings.HasPrefix(filepath.Base(path), namePrefix(usual)) {
		return os.Remove(usual) // the file is another database's
	}
	if err := os.Truncate(path, 0); errors.Is(err, fs.ErrNotExist) {
		return os.Remove(usual)
	} else if err != nil {
		return err
	}
	if err := os.Remove(usual); err != nil {
		return err
	}
	if err := syncParent(usual); err != nil {
		return err
	}
	return os.Remove(path)
}

func syncParent(path string) error {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func isFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// linkedFile is a WAL in WALDir. The driver's own VFS opens only the paths that SQLite gives it.
type linkedFile struct{ *os.File }

func openLinked(path, usual string) (vfs.File, error) {
	// Whoever made the link may not have synced it yet.
	if err := syncParent(usual); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	return linkedFile{f}, nil
}

func (f linkedFile) WriteAt(p []byte, off int64) (int, error) {
	n, err := f.File.WriteAt(p, off)
	return n, sqliteError(err, sqlite3.IOERR_WRITE)
}

func (f linkedFile) Sync(vfs.SyncFlag) error { return datasync(f.File) }
func (f linkedFile) Size() (int64, error)    { return f.Seek(0, io.SeekEnd) }

// SQLite locks the database, and asks it these things, never its WAL.
func (linkedFile) Lock(vfs.LockLevel) error                        { return sqlite3.IOERR_LOCK }
func (linkedFile) Unlock(vfs.LockLevel) error                      { return nil }
func (linkedFile) CheckReservedLock() (bool, error)                { return false, nil }
func (linkedFile) SectorSize() int                                 { return 4096 }
func (linkedFile) DeviceCharacteristics() vfs.DeviceCharacteristic { return 0 }
