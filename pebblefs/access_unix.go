//go:build unix

package pebblefs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/cockroachdb/pebble/v2/wal"

	"github.com/pmemkit/pmem/internal/sys/perm"
)

// isNative reports whether d exists, and is the system's directory of that name.
func isNative(d wal.Dir) bool {
	theirs, err := d.FS.Stat(d.Dirname)
	if err != nil {
		return false
	}
	stat, ok := theirs.Sys().(*syscall.Stat_t)
	var system syscall.Stat_t
	return ok && syscall.Stat(d.Dirname, &system) == nil && system.Dev == stat.Dev && system.Ino == stat.Ino
}

// lockDir fails with errInUse if another holds the lock. It leaves no file, so that a refusal changes nothing.
func lockDir(path string) (unlock func(), err error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	// Any other error is from a file system without locks, where the marks have to do.
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, errors.Join(errInUse, dir.Close())
	}
	return func() {
		_ = syscall.Flock(int(dir.Fd()), syscall.LOCK_UN) // a child that is being started shares the descriptor
		_ = dir.Close()
	}, nil
}

// gatesOf describes what a reader of a database must get past: the directories that lead to it, and its manifest,
// if it has one yet.
func gatesOf(dir, manifest string) (gates []perm.Access, err error) {
	dir, err = filepath.Abs(dir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return nil, err
	}
	gates, err = perm.Gates(dir, "")
	if info, err := os.Stat(manifest); err == nil {
		gates = append(gates, perm.ReadGate(info))
	}
	return gates, err
}

// narrowDir closes a marked WAL directory to those whom the database keeps out, and returns what new WALs must lack.
func narrowDir(home, dir, manifest string) (withheld fs.FileMode, err error) {
	gates, err := gatesOf(home, manifest)
	if err != nil {
		return 0, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return 0, err
	}
	// These can fail on what is another user's. Pebble is about to drop the old WALs, and new ones have their own mode.
	narrow := func(path string) {
		info, err := os.Stat(path)
		if err == nil && info.Mode()&fs.ModeSticky == 0 {
			_ = withhold(path, perm.Withheld(info, gates))
		}
	}
	shared := false
	for _, entry := range entries {
		if !belongsInWALDir(entry.Name()) {
			shared = true
		} else if entry.Type()&fs.ModeSymlink == 0 {
			narrow(filepath.Join(dir, entry.Name()))
		}
	}
	if !shared {
		narrow(dir)
	}
	newFile, err := os.Stat(filepath.Join(dir, markName)) // it has the group that a WAL will get
	if err != nil {
		return 0, err
	}
	return perm.Withheld(newFile, gates), nil
}
