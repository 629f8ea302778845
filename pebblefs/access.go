package pebblefs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/cockroachdb/pebble/v2/wal"
)

var errInUse = errors.New("is in use by another database, or another copy of this one")

// lock keeps other databases out of a directory, if it exists. Pebble locks only the database's own.
func (d *markedDir) lock() error {
	if d.unlock != nil || !isNative(d.Dir) {
		return nil
	}
	unlock, err := lockDir(d.Dirname)
	if errors.Is(err, errInUse) {
		return fmt.Errorf("%w: %q %w", ErrWALDir, d.Dirname, err)
	}
	if err != nil {
		return err
	}
	d.unlock = unlock
	if !d.recovered { // the lock lasts as long as Pebble holds the directory too
		wrapper := d.FS.(*walFS)
		d.held = wrapper.hold(d.Dirname)
		d.held.unlock = unlock
		d.unlock = func() { wrapper.release(d.held) }
	}
	return nil
}

// narrow keeps the WAL from those who cannot read the database.
func (m *marks) narrow(d *markedDir) (err error) {
	if d.held != nil && isNative(m.home) {
		d.held.withheld, err = narrowDir(m.home.Dirname, d.Dirname, m.state.manifestPath)
	}
	return err
}

// belongsInWALDir reports whether a name is Pebble's or ours.
func belongsInWALDir(name string) bool {
	switch name {
	case "archive", failoverName, "probe-file", markName, markName + newSuffix, spareName, probeName:
		return true
	}
	_, _, isLog := wal.ParseLogFilename(name)
	return isLog || strings.HasPrefix(name, walfilePrefix)
}

// withhold takes permissions from a file, and makes no call if there are none to take.
func withhold(path string, withheld fs.FileMode) error {
	if withheld == 0 {
		return nil
	}
	info, err := os.Stat(path)
	if err != nil || info.Mode()&withheld == 0 {
		return err
	}
	return os.Chmod(path, info.Mode()&^withheld)
}
