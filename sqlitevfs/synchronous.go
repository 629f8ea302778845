package sqlitevfs

import (
	"runtime"
	"slices"
	"strings"
	"sync"
	"weak"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/util/vfsutil"
	"github.com/ncruces/go-sqlite3/vfs"
)

// syncLevel is what PRAGMA synchronous has been set to. Until it is, the driver uses NORMAL in WAL mode.
type syncLevel int

const (
	levelUnset syncLevel = iota
	levelBelowFull
	levelFull
)

func parseLevel(value string) syncLevel {
	if slices.Contains([]string{"full", "extra", "2", "3"}, strings.ToLower(value)) {
		return levelFull
	}
	return levelBelowFull
}

// opened has a weak pointer to each connection that can run statements, which one that is being opened cannot.
var opened sync.Map

var watchConnections = sync.OnceFunc(func() { sqlite3.AutoExtension(onOpen) })

// onOpen runs for every connection, after the PRAGMAs in its URI.
func onOpen(conn *sqlite3.Conn) error {
	key := weak.Make(conn)
	opened.Store(key, nil)
	runtime.AddCleanup(conn, func(key weak.Pointer[sqlite3.Conn]) { opened.Delete(key) }, key)
	if d := databaseOf(conn, "main"); d != nil {
		d.conn = conn
		d.opening = true
		d.defaultToFull()
		d.opening = false
	}
	return nil
}

// databaseOf returns nil for a database of another VFS.
func databaseOf(conn *sqlite3.Conn, schema string) *database {
	pointer, _ := conn.FileControl(schema, sqlite3.FCNTL_FILE_POINTER)
	file, _ := pointer.(vfs.File)
	d, _ := vfsutil.UnwrapFile[*database](file)
	return d
}

// SetDB is how the driver tells an attached database its connection.
func (d *database) SetDB(db any) {
	conn, _ := db.(*sqlite3.Conn)
	if _, ok := opened.Load(weak.Make(conn)); ok {
		d.conn = conn
	}
}

// defaultToFull sets synchronous unless the user has. That fails in a transaction, and while the database is
// locked or lacks its key. The level then stays unset, and the VFS syncs each commit itself.
func (d *database) defaultToFull() {
	if d.level != levelUnset || d.conn == nil {
		return
	}
	for n := 0; d.conn.DBName(n) != ""; n++ {
		schema := d.conn.DBName(n)
		if databaseOf(d.conn, schema) != d {
			continue
		}
		d.level = levelFull
		if d.conn.Exec("PRAGMA "+sqlite3.QuoteIdentifier(schema)+".synchronous = FULL") != nil {
			d.level = levelUnset
		}
	}
}

// Pragma runs before SQLite's own, at a point where SQLite runs statements too, to read the schema.
func (d *database) Pragma(name, value string) (string, error) {
	switch {
	case name == "synchronous" && value != "":
		d.level = parseLevel(value)
	case name == "synchronous" || name == "journal_mode":
		d.defaultToFull()
	}
	return vfsutil.WrapPragma(d.File, name, value)
}

// Lock keeps defaultToFull from making Open wait, as SQLite would on BUSY.
func (d *database) Lock(level vfs.LockLevel) error {
	err := d.File.Lock(level)
	if err != nil && d.opening {
		return sqlite3.IOERR_LOCK
	}
	return err
}

// CommitPhaseTwo syncs a commit that SQLite has not, unless the user has asked for that.
func (d *database) CommitPhaseTwo() error {
	if d.wal != nil {
		d.wal.commitAt = 0
	}
	if d.wal != nil && d.wal.unsynced && d.level != levelBelowFull {
		if err := d.wal.Sync(vfs.SYNC_FULL); err != nil {
			return err
		}
	}
	return vfsutil.WrapCommitPhaseTwo(d.File)
}
