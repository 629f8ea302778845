package pebblefs

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/wal"
)

// ErrWALDir means that a WAL directory has gone, or belongs to another database or to another copy
// of this one. The database was not opened.
var ErrWALDir = errors.New("wrong WAL directory")

const (
	listName  = "PEBBLEFS-WAL-DIRS" // in the database's directory: the marks that it expects
	markName  = "PEBBLEFS-MARK"     // in a WAL directory
	maxMarked = 1 << 20             // bytes of either file
)

// mark ties a WAL directory to a database. Each Open draws a new token, so that an old copy of either is refused too.
type mark struct {
	Dir   string // for messages only, so that both directories can be moved
	Token string
}

// expected is a WAL directory, as the database remembers it.
type expected struct {
	Dir string
	// Tokens has two while the mark is being replaced. An empty one stands for no mark.
	Tokens []string
}

// needed reports whether the directory may hold writes that are nowhere else.
func (e expected) needed() bool { return !slices.Contains(e.Tokens, "") }

// markedDir is a directory in which the options tell Pebble to look for WALs.
type markedDir struct {
	wal.Dir
	token     string
	needed    bool
	recovered bool // Pebble only reads it, and then has no more need of it
}

type marks struct {
	home   wal.Dir
	dirs   []markedDir
	former []expected // neither named nor needed now, but still this database's to use again
	skip   bool       // there is nothing to write
}

// checkMarks compares the WAL directories of o with those that the database last used.
func checkMarks(dir string, o *pebble.Options) (*marks, error) {
	m := &marks{home: wal.Dir{FS: o.FS, Dirname: dir}}
	m.add(wal.Dir{FS: o.FS, Dirname: o.WALDir}, false)
	if o.WALFailover != nil {
		m.add(o.WALFailover.Secondary, false)
	}
	for _, d := range o.WALRecoveryDirs {
		m.add(d, true)
	}
	list, err := readJSON[[]expected](m.home, listName)
	if m.skip = len(list)+len(m.dirs) == 0; err != nil || m.skip {
		return m, err
	}
	database, err := pebble.Peek(dir, o.FS)
	if err != nil {
		return nil, err
	}
	m.skip = !database.Exists && o.ErrorIfNotExists
	for i := range m.dirs {
		if err := m.dirs[i].check(list, database.Exists); err != nil {
			return nil, err
		}
	}
	for _, e := range list {
		if slices.ContainsFunc(m.dirs, func(d markedDir) bool { return d.is(e) }) {
			continue
		}
		if e.needed() && !o.Unsafe.AllowMissingWALDirs {
			return nil, gone(e.Dir)
		}
		if !e.needed() && slices.ContainsFunc(e.Tokens, func(token string) bool { return token != "" }) {
			m.former = append(m.former, e)
		}
	}
	if !slices.ContainsFunc(list, expected.needed) && database.Exists && o.WALDir != "" && !o.Unsafe.AllowMissingWALDirs {
		return m, checkPlainWALDir(dir, o, database.OptionsFilename)
	}
	return m, nil
}

func gone(dir string) error {
	return fmt.Errorf("%w: the database's WAL was in %q, and is in none of the directories given; mount or name that one, "+
		"or set Unsafe.AllowMissingWALDirs to go on without the latest writes", ErrWALDir, dir)
}

func (m *marks) add(d wal.Dir, recovered bool) {
	d.Dirname = resolve(m.home.Dirname, d.Dirname)
	same := func(other markedDir) bool { return sameDir(d.Dirname, other.Dirname) }
	if d.Dirname != "" && !sameDir(d.Dirname, m.home.Dirname) && !slices.ContainsFunc(m.dirs, same) {
		m.dirs = append(m.dirs, markedDir{Dir: d, recovered: recovered})
	}
}

func (d *markedDir) is(e expected) bool { return d.token != "" && slices.Contains(e.Tokens, d.token) }

// check reads the directory's mark, and refuses one that is another database's.
func (d *markedDir) check(list []expected, databaseExists bool) error {
	found, err := readJSON[mark](d.Dir, markName)
	if d.token = found.Token; err != nil {
		return err
	}
	if i := slices.IndexFunc(list, d.is); i >= 0 {
		d.needed = list[i].needed()
	} else if d.token != "" {
		return fmt.Errorf("%w: %q was last used by another database, or by an earlier or later copy of this one, at %q", ErrWALDir, d.Dirname, found.Dir)
	}
	if !databaseExists && holdsWAL(d.Dir) {
		return fmt.Errorf("%w: the database is new, and %q holds the WAL of another", ErrWALDir, d.Dirname)
	}
	return nil
}

// checkPlainWALDir serves a database that has no marks yet. Pebble always leaves a WAL in the directory that it last used.
func checkPlainWALDir(dir string, o *pebble.Options, optionsFile string) error {
	if optionsFile == "" {
		return nil
	}
	previous, err := readFile(o.FS, optionsFile)
	walDir := wal.Dir{FS: o.FS, Dirname: resolve(dir, o.WALDir)}
	if err == nil && strings.Contains(string(previous), " wal_dir="+o.WALDir+"\n") && !holdsWAL(walDir) {
		return gone(walDir.Dirname)
	}
	return err
}

func holdsWAL(d wal.Dir) bool {
	logs, _ := wal.Scan(d) // one that cannot be read holds none that Pebble could use
	return len(logs) > 0
}

// renew gives the directories that Pebble will write new marks. After a crash at any step, each has one that the list expects.
func (m *marks) renew() error {
	if m.skip {
		return nil
	}
	both := m.list()
	for i := range m.dirs {
		if d := &m.dirs[i]; !d.recovered {
			d.token = rand.Text()
			both[i].Tokens = append(both[i].Tokens, d.token)
		}
	}
	if err := writeJSON(m.home, listName, both); err != nil {
		return err
	}
	for _, d := range m.dirs {
		if d.recovered {
			continue
		}
		if err := makeDir(d.FS, d.Dirname); err != nil {
			return err
		}
		if err := writeJSON(d.Dir, markName, mark{m.home.Dirname, d.token}); err != nil {
			return err
		}
	}
	return nil
}

// commit follows Pebble's Open, which has flushed what the recovery directories held, and precedes the first
// write to the others. So an Open that fails makes no new directory needed.
func (m *marks) commit() error {
	if m.skip {
		return nil
	}
	for i, d := range m.dirs {
		m.dirs[i].needed = !d.recovered
	}
	return writeJSON(m.home, listName, m.list())
}

func (m *marks) list() []expected {
	list := make([]expected, len(m.dirs))
	for i, d := range m.dirs {
		list[i] = expected{d.Dirname, []string{d.token}}
		if !d.needed {
			list[i].Tokens = append(list[i].Tokens, "")
		}
	}
	return append(list, m.former...)
}

// readJSON returns the zero value for a file that does not exist.
func readJSON[T mark | []expected](d wal.Dir, name string) (value T, err error) {
	path := d.FS.PathJoin(d.Dirname, name)
	data, err := readFile(d.FS, path)
	if errors.Is(err, fs.ErrNotExist) {
		return value, nil
	} else if err != nil {
		return value, err
	}
	if err := json.Unmarshal(data, &value); err != nil {
		return value, fmt.Errorf("%w: %q is damaged: %w", ErrWALDir, path, err)
	}
	return value, nil
}

func writeJSON[T mark | []expected](d wal.Dir, name string, value T) error {
	path := d.FS.PathJoin(d.Dirname, name)
	f, err := d.FS.Create(path+".new", vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	if err := errors.Join(json.NewEncoder(f).Encode(value), f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := d.FS.Rename(path+".new", path); err != nil {
		return err
	}
	return syncDir(d.FS, d.Dirname)
}

func readFile(fs vfs.FS, path string) ([]byte, error) {
	f, err := fs.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close() //nolint:errcheck // only read
	return io.ReadAll(io.LimitReader(f, maxMarked))
}
