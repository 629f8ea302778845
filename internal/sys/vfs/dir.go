package vfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
)

// Dir is an open directory. Its methods take whole paths, and for those that were under it when it
// was opened they go on reaching it wherever it is moved. A nil *Dir goes by the path alone. It is
// safe for concurrent use.
type Dir struct {
	path  string
	name  Name
	file  *os.File // nil unless it is on the operating system's file system
	mount *mount   // nil if it is
	model model
	syncs atomic.Uint64
}

// byPath serves the package's functions.
var byPath *Dir

// Overlay is an FS that passes its calls on to the operating system's, and so can serve a Dir.
type Overlay interface {
	FS
	// Over returns the same Overlay on another base.
	Over(base FS) FS
}

// OpenDir opens a directory, given by a clean, absolute path.
func OpenDir(path string) (d *Dir, err error) {
	d = &Dir{path: path}
	var info fs.FileInfo
	if m := route(path); m != osMount && !isOverlay(m.fsys) {
		d.mount = m
		info, err = Stat(path)
	} else {
		info, err = d.openNative()
	}
	if err != nil {
		return nil, errors.Join(pathError("open", path, err), d.Close())
	}
	d.name = NameOf(path, info)
	return d, nil
}

func (d *Dir) openNative() (fs.FileInfo, error) {
	err := retryOpening(func() (err error) {
		d.file, err = osFS{}.openDir(d.path)
		return err
	})
	if err != nil {
		return nil, err
	}
	return d.file.Stat()
}

func isOverlay(fsys FS) bool {
	_, ok := fsys.(Overlay)
	return ok
}

// Path returns the path that the directory was opened by.
func (d *Dir) Path() string { return d.path }

// Join returns the path of a name in the directory.
func (d *Dir) Join(name string) string { return filepath.Join(d.path, name) }

// Close closes the directory. It does not wait for calls in progress.
func (d *Dir) Close() error {
	if d == nil || d.file == nil {
		return nil
	}
	return d.file.Close()
}

func (d *Dir) holds(path string) bool {
	rest, ok := strings.CutPrefix(path, d.path)
	return ok && (rest == "" || os.IsPathSeparator(rest[0]) || os.IsPathSeparator(d.path[len(d.path)-1]))
}

// fsys returns what serves path.
func (d *Dir) fsys(path string) FS {
	m := route(path)
	if d != nil && d.mount != nil && d.mount.gone.Load() && d.holds(path) {
		return d.mount.fsys // not whatever has been mounted in its place
	}
	if d == nil || d.file == nil || !d.holds(path) {
		return m.fsys
	}
	if m == osMount {
		return osFS{d.file, d}
	}
	if overlay, ok := m.fsys.(Overlay); ok {
		return overlay.Over(osFS{d.file, d})
	}
	return m.fsys
}

// Syncs counts the barriers made on the directory, and on the files opened through it.
func (d *Dir) Syncs() uint64 { return d.syncs.Load() }

// CountSync adds a barrier that this package cannot see to Syncs.
func (d *Dir) CountSync() {
	if d != nil {
		d.syncs.Add(1)
	}
}

// Moved reports whether the directory's path is known to lead elsewhere now, or nowhere.
func (d *Dir) Moved() bool { return d.name.Lost() }

// Replaced reports whether path is known not to name the file that info describes.
func (d *Dir) Replaced(path string, info fs.FileInfo) bool {
	now, err := d.Stat(path)
	if err != nil {
		return isAbsent(err)
	}
	return !SameFile(now, info)
}

// Replaced is [Dir.Replaced] by path alone.
func Replaced(path string, info fs.FileInfo) bool { return byPath.Replaced(path, info) }

// Name is a whole path, and the file that it should lead to.
type Name struct {
	path       string
	terminated []byte // the path, as the kernel takes it
	info       fs.FileInfo
}

// NameOf returns the Name of the file that info describes.
func NameOf(path string, info fs.FileInfo) Name { return Name{path, append([]byte(path), 0), info} }

// Lost is [Replaced]. Readers ask at each call, so on Linux a name that holds costs no allocation.
func (n Name) Lost() bool {
	return (route(n.path) != osMount || !leadsTo(n.terminated, Identify(n.info))) && Replaced(n.path, n.info)
}

// WithFile calls use if the file opens, for work that may be left undone.
func (d *Dir) WithFile(path string, flag int, use func(*File)) {
	if f, err := d.Open(path, flag, 0); err == nil {
		use(f)
		_ = f.Close()
	}
}

// Identity is what a file system knows of a file, whatever its names. Zero fields are unknown. A
// simulated file's fs.FileInfo has one as its Sys.
type Identity struct{ Device, Inode, Links uint64 }

// Identify returns the Identity of the file that info describes.
func Identify(info fs.FileInfo) Identity {
	if id, ok := info.Sys().(Identity); ok {
		return id
	}
	return nativeIdentity(info)
}

// SameFile is os.SameFile for the results of this package too.
func SameFile(a, b fs.FileInfo) bool {
	x, y := Identify(a), Identify(b)
	if x == (Identity{}) && y == (Identity{}) {
		return os.SameFile(a, b)
	}
	return x.Device == y.Device && x.Inode == y.Inode
}
