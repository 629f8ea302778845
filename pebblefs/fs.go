package pebblefs

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/wal"

	"github.com/pmemkit/pmem"
	"github.com/pmemkit/pmem/walfile"
)

const walCategory vfs.DiskWriteCategory = "pebble-wal"

const probeName = ".pebblefs-probe"

// walFS writes Pebble's WAL files on pmem, and leaves all else to the inner file system.
type walFS struct {
	vfs.FS
	requirePmem bool
	leastSize   int64
	onSlow      func(vfs.DiskSlowInfo) // hears of a write to pmem that stalls; may be nil

	mu   sync.Mutex // never held across I/O
	dirs map[string]*directory
}

func (w *walFS) Unwrap() vfs.FS { return w.FS }

// isWAL needs both signs: failover's probe has the category, and a checkpoint's copy has the suffix.
//
// A part that failover adds to a WAL (000007-001.log) is left out. It may be made after the next WAL
// has begun, and then Pebble would take its zeros for damage.
func isWAL(name string, category vfs.DiskWriteCategory) bool {
	return category == walCategory && filepath.Ext(name) == ".log" && !strings.Contains(filepath.Base(name), "-")
}

func (w *walFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if category != walCategory {
		return w.FS.Create(name, category)
	}
	if !isWAL(name, category) {
		return w.createPlain(name)
	}
	return w.openWAL(name, func() (vfs.File, error) { return w.createPlain(name) },
		func(d *directory) (*walfile.File, error) { return d.create(name) })
}

func (w *walFS) createPlain(name string) (vfs.File, error) {
	d := w.hold(filepath.Dir(name))
	defer w.release(d)
	f, err := w.FS.Create(name, walCategory)
	if err != nil {
		return nil, err
	}
	if err := withhold(name, d.withheld); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (w *walFS) ReuseForWrite(oldname, newname string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if !isWAL(newname, category) {
		return w.FS.ReuseForWrite(oldname, newname, category)
	}
	return w.openWAL(newname, func() (vfs.File, error) { return w.FS.ReuseForWrite(oldname, newname, category) },
		func(d *directory) (*walfile.File, error) { return d.reuse(oldname, newname) })
}

func (w *walFS) openWAL(
	name string, plain func() (vfs.File, error), mapped func(*directory) (*walfile.File, error),
) (vfs.File, error) {
	d := w.hold(filepath.Dir(name))
	defer w.release(d)
	onPmem, err := d.onPmem()
	if err != nil {
		return nil, err
	} else if !onPmem {
		return plain()
	}
	f, err := mapped(d)
	if err != nil {
		return nil, err
	}
	return timed(d.track(name, f), name, w.onSlow)
}

// Open ends a WAL where its writer stopped, or now is. A checkpoint would otherwise copy all of the room that it has,
// and in a live one meet zeros and then later records, which Pebble takes for damage.
func (w *walFS) Open(name string, opts ...vfs.OpenOption) (vfs.File, error) {
	if filepath.Ext(name) != ".log" {
		return w.FS.Open(name, opts...)
	}
	d := w.hold(filepath.Dir(name))
	defer w.release(d)
	length, known := d.written(name)
	f, err := w.FS.Open(name, opts...)
	if err != nil || !known {
		return f, err
	}
	return &prefix{f, io.NewSectionReader(f, 0, length)}, nil
}

// Remove is called for a WAL by Pebble's cleaner, for which no commit waits.
func (w *walFS) Remove(name string) error {
	w.retire(name)
	return w.FS.Remove(name)
}

// Rename is how Pebble archives a WAL.
func (w *walFS) Rename(oldname, newname string) error {
	w.retire(oldname)
	return w.FS.Rename(oldname, newname)
}

// retire precedes a file's leaving its directory.
func (w *walFS) retire(name string) {
	if number, _, isLog := wal.ParseLogFilename(filepath.Base(name)); isLog {
		d := w.hold(filepath.Dir(name))
		defer w.release(d)
		discard(d.takeIdle(name))
		_ = noteRemoval(wal.Dir{FS: w.FS, Dirname: d.path}, number) // a full device needs the removal more
		_ = withhold(filepath.Join(d.path, markName), d.withheld)   // there may be no mark
	}
}

// OpenDir tells how long a database is open, as Pebble holds its WAL directory throughout.
func (w *walFS) OpenDir(name string) (vfs.File, error) {
	f, err := w.FS.OpenDir(name)
	if err != nil {
		return nil, err
	}
	d := w.hold(name)
	return &dirHandle{f, sync.OnceFunc(func() { w.release(d) })}, nil
}

type dirHandle struct {
	vfs.File
	release func()
}

func (h *dirHandle) Close() error {
	h.release()
	return h.File.Close()
}

func (w *walFS) hold(path string) *directory {
	path = filepath.Clean(path)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.dirs[path] == nil {
		w.dirs[path] = &directory{fs: w, path: path, live: map[string]*file{}, idle: map[string]*file{}}
	}
	w.dirs[path].holders++
	return w.dirs[path]
}

func (w *walFS) release(d *directory) {
	w.mu.Lock()
	d.holders--
	last := d.holders == 0
	if last {
		delete(w.dirs, d.path)
	}
	w.mu.Unlock()
	if last {
		d.close()
	}
}

// probe reports whether a directory is on pmem, and the inner file system stores bytes there as they are.
// A WAL is written past that file system, and read through it.
func (w *walFS) probe(dir string) (onPmem bool, err error) {
	path, want := w.PathJoin(dir, probeName), rand.Text()
	plain, err := w.FS.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return false, err
	}
	defer w.FS.Remove(path) //nolint:errcheck // the next probe replaces it
	_, err = plain.Write([]byte(want))
	if err = errors.Join(err, plain.Close()); err != nil {
		return false, err
	}
	f, err := walfile.Open(path, w.fileOptions())
	if err == nil {
		got := make([]byte, len(want))
		if _, err = f.ReadAt(got, 0); string(got) != want {
			err = errNotPlain
		}
		discard(f)
	} else if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrInvalid) {
		err = errNotPlain
	}
	if errors.Is(err, pmem.ErrNotPmem) && !w.requirePmem {
		return false, nil
	}
	return err == nil, err
}

var errNotPlain = fmt.Errorf("the vfs.FS does not keep bytes as they are in the system's files: %w", pmem.ErrNotPmem)

func (w *walFS) fileOptions() *walfile.Options {
	return &walfile.Options{Method: walfile.PmemDrain, Mode: 0o666, RequirePmem: w.requirePmem, Populate: true}
}

// discard closes a file, which may be nil. Its writes are durable already.
func discard(f *walfile.File) {
	if f != nil {
		_ = f.Close()
	}
}

// absolute lets a path be compared later, from another working directory.
func absolute(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		return abs
	}
	return path
}

func sameDir(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return absolute(a) == absolute(b) || errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
