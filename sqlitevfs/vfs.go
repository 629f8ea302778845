// Package sqlitevfs puts the write-ahead log of SQLite, as package github.com/ncruces/go-sqlite3 runs it,
// on persistent memory. Call [Register], and open "file:app.db?vfs=NAME&_pragma=journal_mode(wal)".
//
// Locks and shared memory stay SQLite's own, so any number of connections and processes can use the
// database. Commits are durable unless PRAGMA synchronous asks for less. Off pmem there is no speed to gain.
package sqlitevfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/util/vfsutil"
	"github.com/ncruces/go-sqlite3/vfs"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/internal/sys/perm"
)

// Options configure a VFS. A nil *Options means the defaults.
type Options struct {
	// WALDir is an existing directory for -wal files, which any number of databases may share.
	// Empty is beside the database. On Windows any other value is refused, with errors.ErrUnsupported.
	//
	// While a database's WAL is there, a symbolic link takes its usual place. That makes any
	// SQLite without this VFS refuse the database, where it would show it without the latest commits.
	WALDir string
	// RequirePmem refuses a WAL that is not on real pmem, with pmem.ErrNotPmem.
	RequirePmem bool
}

// Register makes a VFS known under a name that is not yet in use.
func Register(name string, opts *Options) error {
	v := &walVFS{VFS: vfs.Find("")}
	if opts != nil {
		v.Options = *opts
	}
	if err := v.check(name); err != nil {
		return fmt.Errorf("sqlitevfs: register %q: %w", name, err)
	}
	watchConnections()
	vfs.Register(name, v)
	return nil
}

type walVFS struct {
	vfs.VFS
	Options
}

func (v *walVFS) check(name string) (err error) {
	switch {
	case name == "" || strings.ContainsRune(name, 0):
		return fmt.Errorf("a name is not empty, and has no zero byte: %w", fs.ErrInvalid)
	case vfs.Find(name) != nil:
		return fmt.Errorf("a VFS has that name already: %w", fs.ErrExist)
	case v.WALDir == "":
		return nil
	case !perm.Supported:
		return fmt.Errorf("WALDir needs a link that is durable, and that SQLite refuses: %w", errors.ErrUnsupported)
	}
	if v.WALDir, err = filepath.Abs(v.WALDir); err != nil {
		return err
	}
	// It is not made here, as a missing one may be a device that is not mounted.
	if info, err := os.Stat(v.WALDir); err != nil {
		return fmt.Errorf("WALDir: %w", err)
	} else if !info.IsDir() {
		return fmt.Errorf("WALDir %q is not a directory: %w", v.WALDir, fs.ErrInvalid)
	}
	if v.RequirePmem {
		_, err = v.onPmem(v.WALDir)
	}
	return err
}

func (v *walVFS) onPmem(path string) (bool, error) {
	device, err := pmem.Inspect(path)
	switch {
	case err != nil && device.Medium == pmem.MediumFile: // with a medium, it only says that bad blocks can't be placed
		return false, err
	case v.RequirePmem && device.Medium != pmem.MediumPmem:
		return false, fmt.Errorf("the medium of %q is %v: %w", path, device.Medium, pmem.ErrNotPmem)
	}
	return device.Medium != pmem.MediumFile, nil
}

func (v *walVFS) OpenFilename(name *vfs.Filename, flags vfs.OpenFlag) (vfs.File, vfs.OpenFlag, error) {
	if flags&vfs.OPEN_WAL != 0 {
		db, ok := vfsutil.UnwrapFile[*database](name.DatabaseFile())
		if !ok {
			return nil, flags, errors.New("sqlitevfs: the files of a VFS on top of this one must implement vfs.FileUnwrap")
		}
		f, err := v.openWAL(db, name, flags)
		db.wal, db.refusal = f, err
		if err != nil {
			return nil, flags, sqliteError(err, sqlite3.CANTOPEN)
		}
		return f, flags, nil
	}
	f, flags, err := vfsutil.WrapOpenFilename(v.VFS, name, flags)
	if err == nil && flags&vfs.OPEN_MAIN_DB != 0 {
		f = &database{File: f}
	}
	return f, flags, err
}

func (v *walVFS) openWAL(db *database, name *vfs.Filename, flags vfs.OpenFlag) (*walFile, error) {
	path, err := v.place(name.String(), name.Database())
	if err != nil {
		return nil, err
	}
	f := &walFile{db: db, opaque: v.isStackedOn(db, name)}
	if path == name.String() {
		guardBeside(path, name.Database())
		f.File, _, err = vfsutil.WrapOpenFilename(v.VFS, name, flags)
	} else {
		f.File, db.tie, err = openLinked(path, name.String(), name.Database())
	}
	if err != nil {
		return nil, err
	}
	onPmem, err := v.onPmem(path)
	if onPmem && !f.opaque {
		f.mapped, err = share(path)
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// isStackedOn reports whether SQLite reaches this VFS through another.
func (v *walVFS) isStackedOn(db *database, name *vfs.Filename) bool {
	if named := name.URIParameter("vfs"); named != "" && vfs.Find(named) != v {
		return true
	}
	// The driver puts one layer of its own, for checksums, around every database.
	outermost, ok := name.DatabaseFile().(vfs.FileUnwrap)
	return !ok || outermost.Unwrap() != db
}

// Access finds a link whose file has gone, so that SQLite opens or deletes it.
func (v *walVFS) Access(name string, flags vfs.AccessFlag) (bool, error) {
	if _, isLink := v.link(name); isLink && flags == vfs.ACCESS_EXISTS {
		return true, nil
	}
	return v.VFS.Access(name, flags)
}

func (v *walVFS) Delete(name string, syncDir bool) error {
	if _, isLink := v.link(name); isLink {
		return sqliteError(v.unlink(name), sqlite3.IOERR_DELETE)
	}
	return v.VFS.Delete(name, syncDir)
}

func sqliteError[Code sqlite3.ErrorCode | sqlite3.ExtendedErrorCode](err error, code Code) error {
	if err == nil {
		return nil
	}
	if err = fmt.Errorf("sqlitevfs: %w", err); isFull(err) {
		return vfs.SystemError(err, sqlite3.FULL)
	}
	return vfs.SystemError(err, code)
}
