// Package pebblefs puts Pebble's write-ahead log on persistent memory. Call [Open] in place of
// pebble.Open, with Options.WALDir on pmem. A synced write then makes no system call.
//
// The files stay Pebble's own, so plain Pebble opens them too. Off pmem, Pebble writes its WAL as
// it always does, and there is no speed to gain.
package pebblefs

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/wal"
)

// Options configure the adapter. A nil *Options means the defaults.
type Options struct {
	// RequirePmem fails with pmem.ErrNotPmem unless the WAL directory is on real pmem. Open does not
	// ask it of WAL failover's secondary directory.
	RequirePmem bool
}

// Open is pebble.Open with the WAL on pmem, if its directory is there. It does not change o.
//
// Open marks a WAL directory that is apart from dir, and fails with [ErrWALDir] if one has gone, is another
// database's, or is from another time. Pebble itself would open, and lack writes. Open also closes the WAL to
// those who cannot read the database.
//
// A checkpoint opens with no WALDir or with an empty one, and needs no other option.
func Open(dir string, o *pebble.Options, opts *Options) (*pebble.DB, error) {
	o = o.Clone()
	o.EnsureDefaults() // which gives the default FS its disk-health checks
	primary := wrapFor(o, o.FS, opts)
	o.FS = primary
	if o.WALFailover != nil && o.WALFailover.Secondary.FS != nil {
		o.WALFailover.Secondary.FS = wrapFor(o, o.WALFailover.Secondary.FS, nil)
	}
	if err := o.Validate(); err != nil {
		return nil, err
	}
	db, err := open(dir, o, primary)
	if err != nil {
		return nil, fmt.Errorf("pebblefs: open %s: %w", dir, err)
	}
	return db, nil
}

func wrapFor(o *pebble.Options, inner vfs.FS, opts *Options) *walFS {
	return &walFS{
		FS:          inner,
		requirePmem: opts != nil && opts.RequirePmem,
		// A WAL ends with its memtable, and Pebble too allows a tenth more.
		leastSize: int64(o.MemTableSize + o.MemTableSize/10),
		onSlow:    o.EventListener.DiskSlow,
		dirs:      map[string]*directory{},
	}
}

func open(dir string, o *pebble.Options, primary *walFS) (*pebble.DB, error) {
	if _, err := o.FS.Stat(dir); err != nil && (o.ReadOnly || o.ErrorIfNotExists) {
		return nil, fmt.Errorf("%w: %w", pebble.ErrDBDoesNotExist, err)
	}
	if o.Lock == nil { // the marks need it before Pebble does
		err := makeDir(o.FS, dir)
		if err == nil {
			o.Lock, err = pebble.LockDirectory(dir, o.FS)
		}
		if err != nil {
			return nil, err
		}
		defer o.Lock.Close() //nolint:errcheck // an open database holds the lock too
	}
	marks := newMarks(dir, o)
	defer marks.release()
	err := marks.lock()
	if err == nil {
		err = marks.check(o)
	}
	if err != nil {
		return nil, err
	}
	if marks.checkpoint || marks.findsAll() {
		o.Unsafe.AllowMissingWALDirs = true // Pebble's own check goes by the paths
		if marks.checkpoint || marks.state.uses(dir) {
			recoverFromHome(dir, o)
		}
	}
	if o.ReadOnly {
		return pebble.Open(dir, o)
	}
	// With failover, Pebble would take a refused WAL for a stalled one.
	if walDir := cmp.Or(resolve(dir, o.WALDir), dir); primary.requirePmem {
		if err = makeDir(o.FS, walDir); err == nil {
			_, err = primary.probe(walDir)
		}
	}
	if err == nil {
		err = marks.renew()
	}
	if err != nil {
		return nil, err
	}
	db, err := pebble.Open(dir, o)
	if err != nil {
		return nil, err
	}
	if err := marks.commit(db, o); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

// recoverFromHome has Pebble replay the WALs beside the tables.
func recoverFromHome(dir string, o *pebble.Options) {
	isHome := func(d wal.Dir) bool { return sameDir(resolve(dir, d.Dirname), dir) }
	named := append([]wal.Dir{{Dirname: cmp.Or(o.WALDir, dir)}}, o.WALRecoveryDirs...)
	if o.WALFailover != nil {
		named = append(named, o.WALFailover.Secondary)
	}
	if !slices.ContainsFunc(named, isHome) {
		o.WALRecoveryDirs = append(slices.Clone(o.WALRecoveryDirs), wal.Dir{FS: o.FS, Dirname: dir})
	}
}

// resolve expands a path from pebble.MakeStoreRelativePath.
func resolve(dir, path string) string {
	if rest, ok := strings.CutPrefix(path, pebble.MakeStoreRelativePath(nil, "")); ok {
		return dir + rest
	}
	return path
}

// makeDir makes a directory and its missing parents durably. Pebble syncs only those that it makes itself.
func makeDir(fs vfs.FS, dir string) error {
	parent := fs.PathDir(fs.PathJoin(dir))
	if _, err := fs.Stat(dir); err == nil || parent == dir {
		return err
	}
	if err := makeDir(fs, parent); err != nil {
		return err
	}
	if err := fs.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return syncDir(fs, parent)
}

func syncDir(fs vfs.FS, dir string) error {
	f, err := fs.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
