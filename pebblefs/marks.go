package pebblefs

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/wal"
)

const (
	listName    = "PEBBLEFS-WAL-DIRS" // in the database's directory: the marks that it expects
	markName    = "PEBBLEFS-MARK"     // in a WAL directory
	newSuffix   = ".new"              // of either, while it is written
	maxFileSize = 1 << 20             // of either, and of Pebble's options file
)

// mark ties a WAL directory to a database. Each Open draws a new token, so that an old copy of either is refused too.
type mark struct {
	Dir   string // the database's, which may have been moved since
	Token string
	// Removed is the last WAL that was removed while an earlier one stayed. A database that needs it is an old copy.
	Removed uint64 `json:",omitempty"`
	// Emptied is the last WAL whose removal left the directory with none.
	Emptied uint64 `json:",omitempty"`
}

// expected is a WAL directory, as the database remembers it.
type expected struct {
	Dir string
	// Tokens has two while the mark is being replaced. An empty one stands for no mark.
	Tokens []string
	// Options is the number of the database's options file. A later one shows that plain Pebble has opened it since.
	Options uint64 `json:",omitempty"`
	// Checkpoint is set during a checkpoint's first Open, which removes the WALs by which one is known.
	Checkpoint bool `json:",omitempty"`
	// Was is the path in Pebble's options file, during the first Open after the directory was moved or copied.
	Was string `json:",omitempty"`
	// Held is a WAL that the directory held at the end of Open, under failover.
	Held uint64 `json:",omitempty"`
}

// needed reports whether the directory may hold writes that are nowhere else.
func (e expected) needed() bool { return !slices.Contains(e.Tokens, "") }

// markedDir is a directory in which the options tell Pebble to look for WALs.
type markedDir struct {
	wal.Dir
	recovered bool // Pebble only reads it, and then has no more need of it
	mark      mark
	logs      wal.Logs
	needed    bool
	listed    expected   // its entry in the list, if it has one
	was       string     // the path by which Pebble knows it, if that is another
	unlock    func()     // nil unless it is locked
	held      *directory // nil unless it is locked and Pebble will write to it
}

// marks are a database's WAL directories during Open, which calls lock, check, renew, commit and release.
type marks struct {
	home       wal.Dir
	homeLogs   wal.Logs
	state      *state
	checkpoint bool
	dirs       []markedDir
	former     []expected // neither named nor needed now, but still this database's to use again
	skip       bool       // there is nothing to write
}

func newMarks(dir string, o *pebble.Options) *marks {
	m := &marks{home: wal.Dir{FS: o.FS, Dirname: dir}}
	m.add(wal.Dir{FS: o.FS, Dirname: o.WALDir}, false)
	if o.WALFailover != nil {
		m.add(o.WALFailover.Secondary, false)
	}
	for _, d := range o.WALRecoveryDirs {
		m.add(d, true)
	}
	return m
}

func (m *marks) add(d wal.Dir, recovered bool) {
	d.Dirname = resolve(m.home.Dirname, d.Dirname)
	if d.Dirname != "" && !sameDir(d.Dirname, m.home.Dirname) && m.named(d.Dirname) == nil {
		m.dirs = append(m.dirs, markedDir{Dir: d, recovered: recovered})
	}
}

func (d *markedDir) is(e expected) bool {
	return d.mark.Token != "" && slices.Contains(e.Tokens, d.mark.Token)
}

func (m *marks) lock() error {
	for i := range m.dirs {
		if err := m.dirs[i].lock(); err != nil {
			return err
		}
	}
	return nil
}

func (m *marks) release() {
	for _, d := range m.dirs {
		if d.unlock != nil {
			d.unlock()
		}
	}
}

// renew gives the directories that Pebble will write new marks.
// After a crash at any step, each has one that the list expects.
func (m *marks) renew() error {
	if m.skip {
		return nil
	}
	both := m.list()
	for i := range m.dirs {
		if d := &m.dirs[i]; !d.recovered {
			d.mark = mark{Dir: absolute(m.home.Dirname), Token: rand.Text()}
			both[i].Tokens = append(both[i].Tokens, d.mark.Token)
		}
	}
	if m.checkpoint {
		both = append(both, expected{Tokens: []string{""}, Options: m.state.options, Checkpoint: true})
	}
	if err := writeJSON(m.home, listName, both); err != nil {
		return err
	}
	for i := range m.dirs {
		if err := m.prepare(&m.dirs[i]); err != nil {
			return err
		}
	}
	return nil
}

func (m *marks) prepare(d *markedDir) error {
	if d.recovered {
		return nil
	}
	if err := makeDir(d.FS, d.Dirname); err != nil {
		return err
	}
	if err := d.lock(); err != nil {
		return err
	}
	if err := writeJSON(d.Dir, markName, d.mark); err != nil {
		return err
	}
	return m.narrow(d)
}

// commit follows Pebble's Open, which has flushed what the recovery directories held, and precedes the first
// write to the others. So an Open that fails makes no new directory needed.
func (m *marks) commit(db *pebble.DB, o *pebble.Options) (err error) {
	if m.skip {
		return nil
	}
	m.state, err = readState(m.home)
	if err != nil {
		return err
	}
	for i, d := range m.dirs {
		m.dirs[i].needed = !d.recovered
		m.dirs[i].was = ""
	}
	list := m.list()
	if o.WALFailover != nil && !o.DisableWAL {
		if err := m.noteHeld(db, list); err != nil {
			return err
		}
	}
	return writeJSON(m.home, listName, list)
}

// noteHeld waits for the first WAL, which under failover Pebble makes in the background.
func (m *marks) noteHeld(db *pebble.DB, list []expected) error {
	if err := db.LogData(nil, pebble.Sync); err != nil {
		return err
	}
	for i, d := range m.dirs {
		logs, err := scan(d.Dir)
		if err != nil {
			return err
		}
		if len(logs) > 0 && !d.recovered {
			list[i].Held = uint64(logs[len(logs)-1].Num)
		}
	}
	return nil
}

func (m *marks) list() []expected {
	list := make([]expected, len(m.dirs))
	for i, d := range m.dirs {
		list[i] = expected{Dir: absolute(d.Dirname), Tokens: []string{d.mark.Token}, Options: m.state.options}
		list[i].Was = d.was
		if !d.needed {
			list[i].Tokens = append(list[i].Tokens, "")
		}
	}
	return append(list, m.former...)
}

// noteRemoval precedes the removal of a WAL. Pebble may keep earlier ones to reuse, and an old copy of the database
// would then find its first WAL, and miss this one. Under failover Pebble may also remove a directory's only WAL.
func noteRemoval(d wal.Dir, number wal.NumWAL) error {
	logs, err := scan(d)
	if err != nil || len(logs) == 0 {
		return err
	}
	isOnly := len(logs) == 1 && logs[0].Num == number
	if !isOnly && logs[0].Num >= number {
		return nil
	}
	current, err := readJSON[mark](d, markName)
	if err != nil || current.Token == "" {
		return err
	}
	switch {
	case isOnly:
		current.Emptied = uint64(number)
	case current.Removed < uint64(number):
		current.Removed = uint64(number)
	default:
		return nil
	}
	return writeJSON(d, markName, current)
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
	f, err := d.FS.Create(path+newSuffix, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	if err := errors.Join(json.NewEncoder(f).Encode(value), f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := d.FS.Rename(path+newSuffix, path); err != nil {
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
	return io.ReadAll(io.LimitReader(f, maxFileSize))
}
