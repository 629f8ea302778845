package pebblefs

import (
	"cmp"
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/pmemkit/pmem/walfile"
)

const (
	spareName     = ".pebblefs-spare"
	walfilePrefix = ".walfile-" // of a file that walfile is making
	smallestSize  = 4 << 10
)

// directory is a WAL directory that is in use. Pebble holds back commits while it makes or reuses a
// WAL, so a new one is prepared ahead, and a closed one stays mapped.
type directory struct {
	fs      *walFS
	path    string
	holders int // fs.mu guards it

	// Open sets these before Pebble has the directory.

	unlock   func()      // may be nil
	withheld fs.FileMode // the permissions that a WAL must lack

	// The locks are taken in this order.

	spareMu      sync.Mutex // also held by the goroutine that prepares the spare
	probed, pmem bool
	spare        *walfile.File

	mu      sync.Mutex // never held across I/O
	live    map[string]*file
	idle    map[string]*file
	lengths [2]int64 // of the last two WALs
}

func (d *directory) onPmem() (_ bool, err error) {
	d.mu.Lock()
	known := len(d.live)+len(d.idle) > 0 // so reusing a WAL does not wait for the spare
	if d.mu.Unlock(); known {
		return true, nil
	}
	d.spareMu.Lock()
	defer d.spareMu.Unlock()
	if !d.probed {
		d.removeLeftovers()
		d.pmem, err = d.fs.probe(d.path)
		d.probed = err == nil
	}
	return d.pmem, err
}

// removeLeftovers removes what a crash left of a spare.
func (d *directory) removeLeftovers() {
	names, _ := d.fs.List(d.path) // the probe reports a directory that cannot be used
	for _, name := range names {
		if name == spareName || strings.HasPrefix(name, walfilePrefix) {
			_ = d.fs.FS.Remove(filepath.Join(d.path, name)) // as does making the spare
		}
	}
}

// create gives name to the spare, and begins the next.
func (d *directory) create(name string) (f *walfile.File, err error) {
	discard(d.takeIdle(name))
	d.spareMu.Lock()
	// An error here makes Pebble panic, so a full device gets whatever size fits.
	for size := d.nextSize(); d.spare == nil; size /= 2 {
		if err = d.prepare(size); err != nil && (!errors.Is(err, syscall.ENOSPC) || size <= smallestSize) {
			d.spareMu.Unlock()
			return nil, err
		}
	}
	if err := d.fs.FS.Rename(d.sparePath(), name); err != nil {
		d.spareMu.Unlock()
		return nil, err
	}
	f, d.spare = d.spare, nil
	go func() {
		defer d.spareMu.Unlock()
		_ = d.prepare(d.nextSize()) // create tries again
	}()
	return f, nil
}

func (d *directory) prepare(size int64) (err error) {
	options := d.fs.fileOptions()
	options.Mode &^= d.withheld
	d.spare, err = walfile.Create(d.sparePath(), size, options)
	return err
}

func (d *directory) sparePath() string { return filepath.Join(d.path, spareName) }

// nextSize follows the WALs' lengths, but not a single large batch.
func (d *directory) nextSize() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	usual := min(d.lengths[0], d.lengths[1])
	return max(d.fs.leastSize, usual+usual/10, smallestSize)
}

// dropSpare reports whether there was one.
func (d *directory) dropSpare() bool {
	d.spareMu.Lock()
	defer d.spareMu.Unlock()
	if d.spare == nil {
		return false
	}
	discard(d.spare)
	d.spare = nil
	return d.fs.FS.Remove(d.sparePath()) == nil
}

// reuse keeps the old bytes. Pebble tells them by the WAL's number.
func (d *directory) reuse(oldname, newname string) (*walfile.File, error) {
	f := d.takeIdle(oldname)
	if f == nil { // it was not written here, and may be empty
		if err := d.fs.FS.Remove(oldname); err != nil {
			return nil, err
		}
		return d.create(newname)
	}
	if err := d.fs.FS.Rename(oldname, newname); err != nil {
		discard(f)
		return nil, err
	}
	return f, nil
}

// track makes a live WAL of f, which holds the directory until it is closed.
func (d *directory) track(name string, f *walfile.File) *file {
	live := &file{dir: d.fs.hold(d.path), name: name, wal: f}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.live[filepath.Base(name)] = live
	return live
}

func (d *directory) untrack(f *file) {
	name, sound := filepath.Base(f.name), f.wal.Sync() == nil
	d.mu.Lock()
	current := d.live[name] == f // else it has been removed, renamed or replaced
	if current {
		delete(d.live, name)
	}
	if current && sound {
		d.idle[name], d.lengths = f, [2]int64{d.lengths[1], f.length.Load()}
	}
	if d.mu.Unlock(); !current || !sound {
		discard(f.wal)
	}
	d.fs.release(d)
}

// written returns the length of a WAL that was written through this directory.
func (d *directory) written(name string) (length int64, known bool) {
	name = filepath.Base(name)
	d.mu.Lock()
	defer d.mu.Unlock()
	if f := cmp.Or(d.live[name], d.idle[name]); f != nil {
		return f.length.Load(), true
	}
	return 0, false
}

// takeIdle forgets a name. It returns the file if that is closed and still mapped.
func (d *directory) takeIdle(name string) *walfile.File {
	name = filepath.Base(name)
	d.mu.Lock()
	defer d.mu.Unlock()
	f := d.idle[name]
	delete(d.idle, name)
	delete(d.live, name)
	if f == nil {
		return nil
	}
	return f.wal
}

// close follows the last holder's release.
func (d *directory) close() {
	d.dropSpare()
	for _, f := range d.idle {
		discard(f.wal)
	}
	if d.unlock != nil {
		d.unlock()
	}
}
