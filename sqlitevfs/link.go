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

	"github.com/pmemkit/pmem/internal/sys/perm"
)

// ErrWALDir means that a database's WAL is not in WALDir, where it was left, or is that of another database,
// or of an earlier or a later state of this one.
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
	return fmt.Sprintf("%s%x-", shortName(usual), sum[:8])
}

func shortName(usual string) string {
	return fmt.Sprintf("%.40s-", strings.TrimSuffix(filepath.Base(usual), "-wal"))
}

// place returns where a database's WAL is. If it has none, place makes one in WALDir. One that
// plain SQLite keeps beside the database stays there until the last connection closes.
func (v *walVFS) place(usual, database string) (string, error) {
	info, err := os.Lstat(usual)
	if v.WALDir != "" && errors.Is(err, fs.ErrNotExist) {
		if err := v.checkMissingLink(usual, database); err != nil {
			return "", err
		}
		if err := v.makeLink(usual, database); err != nil {
			return "", err
		}
	} else if v.WALDir == "" && err == nil && info.Mode()&fs.ModeSymlink != 0 {
		return "", fmt.Errorf("%w: %q is a link to it, and the VFS has no WALDir", ErrWALDir, usual)
	}
	path, isLink := v.link(usual)
	if !isLink {
		return usual, v.acceptBeside(usual)
	}
	if _, err := os.Stat(path); err != nil {
		return "", fmt.Errorf("%w: %w; mount WALDir, or remove the link %q to go on without the latest commits",
			ErrWALDir, err, usual)
	}
	// This comes first, as the advice below would ruin a copy that the WAL no longer fits.
	if err := checkFit(usual, path); err != nil {
		return "", err
	}
	if !isNamedFor(path, usual) {
		return "", fmt.Errorf("%w: the database has been moved or copied; first remove the link %q, "+
			"and then put a copy of %q in its place", ErrWALDir, usual, path)
	}
	return path, nil
}

func isNamedFor(path, usual string) bool {
	return strings.HasPrefix(filepath.Base(path), namePrefix(usual))
}

// makeLink makes the files durable before the link, as a link without them is an error.
func (v *walVFS) makeLink(usual, database string) error {
	path := filepath.Join(v.WALDir, namePrefix(usual)+rand.Text()+"-wal")
	err := makeWAL(path, usual, database)
	if err == nil {
		err = os.Symlink(path, usual)
	}
	if err == nil {
		return nil
	}
	if errors.Is(err, fs.ErrExist) { // another connection came first
		err = nil
	}
	return errors.Join(err, removeWAL(path))
}

func makeWAL(path, usual, database string) error {
	allowed, err := perm.In(filepath.Dir(path), database)
	if err != nil {
		return err
	}
	present, err := stampsOf(usual) // one stays when a link is removed by hand
	if err != nil {
		return err
	}
	wal, err := allowed.Create(path)
	if err != nil {
		return err
	}
	if err := wal.Close(); err != nil {
		return err
	}
	stamps, err := allowed.Create(path + stampSuffix)
	if err != nil {
		return err
	}
	// Even zeros are written, so that a checkpoint needs no room on a full device.
	fits := only(present[0])
	_, err = stamps.WriteAt([]byte(path), birthplaceOffset)
	return errors.Join(err, writeStamps(stamps, fits[:]...), stamps.Close(), syncParent(path))
}

func removeWAL(path string) error {
	if err := unlessMissing(os.Remove(path)); err != nil {
		return err
	}
	return unlessMissing(os.Remove(path + stampSuffix))
}

// unlink removes a WAL that SQLite no longer needs. A crash can leave its file behind, but empty.
func (v *walVFS) unlink(usual string) error {
	path, _ := v.link(usual)
	isOwn := isNamedFor(path, usual)
	if isOwn {
		if err := unlessMissing(os.Truncate(path, 0)); err != nil {
			return err
		}
	}
	// The link never outlasts the stamp, and the next link never meets a stamp that comes back in a crash.
	for _, name := range []string{usual, usual + stampSuffix} {
		if err := errors.Join(unlessMissing(os.Remove(name)), syncParent(name)); err != nil {
			return err
		}
	}
	if !isOwn {
		return nil
	}
	return removeWAL(path)
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func syncParent(path string) error {
	if !perm.Supported {
		return nil // no directory can be synced, and the driver syncs none
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func isFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// linkedFile is a WAL in WALDir. The driver's own VFS opens only the paths that SQLite gives it.
type linkedFile struct{ *os.File }

func openLinked(path, usual, database string) (vfs.File, *tie, error) {
	besideLink, linkErr := perm.In(filepath.Dir(usual), database)
	besideWAL, walErr := perm.In(filepath.Dir(path), database)
	if err := errors.Join(linkErr, walErr); err != nil {
		return nil, nil, err
	}
	f, err := besideWAL.Open(path)
	if err != nil {
		return nil, nil, err
	}
	t, err := openTie(usual, path, besideLink, besideWAL)
	if err != nil {
		return nil, nil, errors.Join(err, f.Close())
	}
	return linkedFile{f}, t, nil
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

// guardBeside makes or narrows a WAL beside its database, which the driver would make by the umask alone.
// If it cannot, the driver's own attempt says why.
func guardBeside(wal, database string) {
	if !perm.Supported {
		return
	}
	allowed, err := perm.In(filepath.Dir(wal), database)
	if err != nil {
		return
	}
	if f, err := allowed.OpenOrCreate(wal); err == nil {
		_ = f.Close() // nothing was written
	}
}
