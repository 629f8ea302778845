package pebblefs

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/wal"
)

// ErrWALDir means that a WAL directory has gone, or belongs to another database or to another copy
// of this one. The database was not opened.
var ErrWALDir = errors.New("wrong WAL directory")

// failoverName is a file that Pebble writes in the secondary directory at each Open.
const failoverName = "failover_source"

func gone(dir string) error {
	return fmt.Errorf("%w: the database's WAL was in %q, and is in none of the directories given; "+
		"mount or name that one, or set Unsafe.AllowMissingWALDirs to go on without the latest writes", ErrWALDir, dir)
}

func outOfStep(dir string) error {
	return fmt.Errorf("%w: %q is from an earlier or later time than the database's directory; restore the two "+
		"together, or empty it and set Unsafe.AllowMissingWALDirs to go on without the latest writes", ErrWALDir, dir)
}

// check compares the directories with those that the database last used. The marks tell whose a directory is, and
// from which Open. Pebble's own files tell the time since then, and are all there is after an Open by plain Pebble.
func (m *marks) check(o *pebble.Options) error {
	list, err := readJSON[[]expected](m.home, listName)
	if err != nil {
		return err
	}
	m.state, err = readState(m.home)
	if err != nil {
		return err
	}
	walIsApart := !m.state.usesOnly(m.home.Dirname)
	m.skip = len(list)+len(m.dirs) == 0 && !walIsApart || !m.state.exists && o.ErrorIfNotExists
	if walIsApart || len(m.dirs) > 0 && m.state.options != 0 {
		if err := m.readProgress(list); err != nil {
			return err
		}
	}
	for i := range m.dirs {
		if err := m.checkOwner(&m.dirs[i], list); err != nil {
			return err
		}
	}
	if err := m.findMoved(o.Unsafe.AllowMissingWALDirs); err != nil {
		return err
	}
	if err := m.checkUnmatched(list, o.Unsafe.AllowMissingWALDirs); err != nil {
		return err
	}
	if !walIsApart || m.checkpoint {
		return nil
	}
	return m.checkWALs(o.Unsafe.AllowMissingWALDirs)
}

// readProgress finds where recovery begins, and whether the database is a checkpoint. That has its WALs beside its
// tables, no list, and its original's options file.
func (m *marks) readProgress(list []expected) (err error) {
	if err := m.state.readUnflushed(m.home.FS); err != nil {
		return err
	}
	m.homeLogs, err = scan(m.home)
	holdsFirst := slices.ContainsFunc(m.homeLogs, m.state.isFirst) && !m.state.uses(m.home.Dirname)
	untouched := holdsFirst && !slices.ContainsFunc(list, expected.needed)
	halfOpened := func(e expected) bool { return e.Checkpoint && e.Options == m.state.options }
	m.checkpoint = untouched || slices.ContainsFunc(list, halfOpened)
	return err
}

// checkOwner reads a directory, and refuses one that is another database's.
func (m *marks) checkOwner(d *markedDir, list []expected) (err error) {
	d.mark, err = readJSON[mark](d.Dir, markName)
	if err != nil {
		return err
	}
	d.logs, err = scan(d.Dir)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(list, d.is)
	if i >= 0 {
		d.listed = list[i]
		d.needed = d.listed.needed()
	}
	hadNoWALDir := len(m.state.walDirs) == 1 && m.state.uses(m.home.Dirname)
	switch {
	case i < 0 && d.mark.Token != "":
		return fmt.Errorf("%w: %q was last used by another database, or by an earlier or later copy of this one, at %q",
			ErrWALDir, d.Dirname, d.mark.Dir)
	case len(d.logs) > 0 && !m.state.exists:
		return fmt.Errorf("%w: the database is new, and %q holds the WAL of another", ErrWALDir, d.Dirname)
	case len(d.logs) > 0 && m.checkpoint && i < 0:
		return fmt.Errorf("%w: the database is a checkpoint, which has its own WAL, and %q holds that of another; "+
			"name an empty directory", ErrWALDir, d.Dirname)
	case m.isStrange(*d) && hadNoWALDir && slices.ContainsFunc(d.logs, m.wouldReplay):
		return fmt.Errorf("%w: the database has its WAL in its own directory, and %q holds that of another; "+
			"name an empty directory", ErrWALDir, d.Dirname)
	case m.originalNeeds(d):
		return fmt.Errorf("%w: the database is a copy of another, at %q, which still needs %q; "+
			"name a copy of that directory in its place, or remove the original", ErrWALDir, d.mark.Dir, d.Dirname)
	}
	return nil
}

// originalNeeds tells a database that was copied without its WAL directory from one that was moved.
func (m *marks) originalNeeds(d *markedDir) bool {
	if d.mark.Token == "" {
		return false
	}
	original := wal.Dir{FS: m.home.FS, Dirname: d.mark.Dir}
	if sameDir(original.Dirname, m.home.Dirname) {
		return false
	}
	list, _ := readJSON[[]expected](original, listName) // what cannot be read is not known to be a database
	return slices.ContainsFunc(list, func(e expected) bool { return d.is(e) && sameDir(e.Dir, d.Dirname) })
}

// findMoved knows a directory by its mark, where Pebble knows it by its path.
func (m *marks) findMoved(allowMissing bool) error {
	for i := range m.dirs {
		d := &m.dirs[i]
		was := cmp.Or(d.listed.Was, d.listed.Dir)
		if !d.needed || d.listed.Options != m.state.options || m.named(was) != nil {
			continue
		}
		left, _ := readJSON[mark](wal.Dir{FS: d.FS, Dirname: was}, markName)
		if left.Token == d.mark.Token && sameDir(left.Dir, m.home.Dirname) && !allowMissing {
			return fmt.Errorf("%w: %q is a copy of %q, which may have later writes; name that one, or move it",
				ErrWALDir, d.Dirname, was)
		}
		d.was = was
	}
	return nil
}

// findsAll reports whether every directory of the last Open is at hand, under whatever path, and no other has a WAL
// that may be a stranger's.
func (m *marks) findsAll() bool {
	isLost := func(dir string) bool { return !sameDir(dir, m.home.Dirname) && m.named(dir) == nil }
	return !slices.ContainsFunc(m.state.walDirs, isLost) && !slices.ContainsFunc(m.dirs, m.isStrange)
}

// isStrange reports whether a directory that Pebble will write has WALs, and nothing ties it to the database.
func (m *marks) isStrange(d markedDir) bool {
	return len(d.logs) > 0 && d.mark.Token == "" && !d.recovered && !m.state.uses(d.Dirname)
}

// checkUnmatched deals with the marks that the list expects, and that no directory has.
func (m *marks) checkUnmatched(list []expected, allowMissing bool) error {
	for _, e := range list {
		if slices.ContainsFunc(m.dirs, func(d markedDir) bool { return d.is(e) }) {
			continue
		}
		if e.needed() && !m.superseded(e) {
			if !allowMissing {
				return gone(e.Dir)
			}
			continue
		}
		if e.needed() {
			e.Tokens = append(e.Tokens, "")
		}
		if slices.ContainsFunc(e.Tokens, func(token string) bool { return token != "" }) {
			m.former = append(m.former, e)
		}
	}
	return nil
}

// superseded reports whether plain Pebble has since left the directory, or begun it anew.
func (m *marks) superseded(e expected) bool {
	if !m.state.exists || e.Options >= m.state.options {
		return false
	}
	d := m.named(e.Dir)
	begunAnew := e.Options != 0 && d != nil && len(d.logs) > 0
	return begunAnew || !m.state.uses(e.Dir)
}

// checkWALs refuses WALs that do not go on from where the tables end. Pebble would replay whichever it finds.
func (m *marks) checkWALs(allowMissing bool) error {
	found := slices.ContainsFunc(m.homeLogs, m.state.isFirst)
	for _, d := range m.dirs {
		if d.mark.Removed != 0 && d.mark.Removed >= m.state.unflushed {
			return outOfStep(d.Dirname)
		}
		found = found || slices.ContainsFunc(d.logs, m.state.isFirst)
	}
	if m.state.hasFailover() && !allowMissing {
		if err := m.checkPlainFailover(); err != nil {
			return err
		}
	}
	if found {
		return nil
	}
	for _, d := range m.dirs {
		if slices.ContainsFunc(d.logs, m.wouldReplay) {
			return outOfStep(d.Dirname) // no option allows this, as the database would be as it never was
		}
	}
	if allowMissing || m.state.mayBeOpening() {
		return nil
	}
	primary := m.named(m.state.walDirs[0])
	switch {
	case primary != nil && primary.needed && m.state.hasFailover() && !m.hasLostWALs(primary):
		return nil // Pebble then makes a WAL in the background, so a crash can come first
	case primary != nil && len(primary.logs) > 0:
		return outOfStep(primary.Dirname)
	}
	return gone(m.state.walDirs[0])
}

// hasLostWALs reports whether a directory that held a WAL has none, though Pebble did not remove the last.
func (m *marks) hasLostWALs(d *markedDir) bool {
	return len(d.logs) == 0 && d.listed.Options == m.state.options && d.mark.Emptied < d.listed.Held
}

// checkPlainFailover serves directories without marks. Under failover either may rightly hold no WAL.
func (m *marks) checkPlainFailover() error {
	primary, secondary := m.named(m.state.walDirs[0]), m.named(m.state.walDirs[1])
	if secondary == nil {
		return nil
	}
	if secondary.isBare() && !exists(secondary.FS, secondary.FS.PathJoin(secondary.Dirname, failoverName)) {
		return gone(secondary.Dirname)
	}
	if primary == nil || !primary.isBare() {
		return nil
	}
	lacksItsStart := func(log wal.LogicalLog) bool {
		_, path := log.SegmentLocation(0)
		return m.state.isFirst(log) && !isWAL(path, walCategory)
	}
	if !exists(primary.FS, primary.Dirname) || slices.ContainsFunc(secondary.logs, lacksItsStart) {
		return gone(primary.Dirname)
	}
	return nil
}

// named returns nil if the options do not name dir, or it is the database's own.
func (m *marks) named(dir string) *markedDir {
	for i, d := range m.dirs {
		if sameDir(d.Dirname, dir) || d.was != "" && sameDir(d.was, dir) {
			return &m.dirs[i]
		}
	}
	return nil
}

func (d *markedDir) isBare() bool { return d.mark.Token == "" && len(d.logs) == 0 }

func exists(fs vfs.FS, path string) bool {
	_, err := fs.Stat(path)
	return err == nil
}

// wouldReplay reports whether Pebble would take any write from a WAL.
func (m *marks) wouldReplay(log wal.LogicalLog) bool {
	if uint64(log.Num) < m.state.unflushed {
		return false
	}
	records := log.OpenForRead()
	defer records.Close() //nolint:errcheck // only read
	_, _, err := records.NextRecord()
	return err == nil
}

// scan lists the WALs of a directory, which need not exist.
func scan(d wal.Dir) (wal.Logs, error) {
	logs, err := wal.Scan(d)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return logs, err
}
