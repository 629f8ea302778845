package sqlitevfs_test

import (
	"crypto/rand"
	"database/sql"
	"errors"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ncruces/go-sqlite3"
	_ "github.com/ncruces/go-sqlite3/driver"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/enginetest"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/sqlitevfs"
)

const (
	dbName = "app é.db"
	schema = "CREATE TABLE IF NOT EXISTS t (k INTEGER PRIMARY KEY, v BLOB)"
)

func TestMain(m *testing.M) { enginetest.Main(m, enginetest.Engine{Name: "sqlite", Open: openStore}) }

// uriOf registers a VFS for the database, unless it is plain.
func uriOf(c enginetest.Config) (string, error) {
	name := "os"
	if err := os.MkdirAll(c.Dir, 0o700); err != nil {
		return "", err
	}
	if !c.Plain {
		name = rand.Text()
		if err := sqlitevfs.Register(name, &sqlitevfs.Options{WALDir: c.WALDir, RequirePmem: c.RequirePmem}); err != nil {
			return "", err
		}
	}
	path := (&url.URL{Path: filepath.Join(c.Dir, dbName)}).EscapedPath()
	return "file:" + path + "?vfs=" + name + "&_pragma=busy_timeout(60000)&_pragma=journal_mode(wal)", nil
}

func openStore(c enginetest.Config) (enginetest.Store, error) {
	uri, err := uriOf(c)
	if err != nil {
		return nil, err
	}
	db, err := sql.Open("sqlite3", uri+"&_pragma=wal_autocheckpoint(100)")
	if err != nil {
		return nil, err
	}
	db.SetMaxIdleConns(enginetest.Writers)
	if _, err := db.Exec(schema); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return store{db}, nil
}

type store struct{ *sql.DB }

func (s store) Put(key int, value []byte) error {
	_, err := s.Exec("REPLACE INTO t VALUES (?, ?)", key, value)
	return err
}

// Scan checks the database's integrity too.
func (s store) Scan(each func(key int, value []byte)) error {
	var verdict string
	if err := s.QueryRow("PRAGMA integrity_check").Scan(&verdict); err != nil || verdict != "ok" {
		return errors.Join(err, errors.New(verdict))
	}
	rows, err := s.Query("SELECT k, v FROM t")
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		var key int
		var value []byte
		if err := rows.Scan(&key, &value); err != nil {
			return err
		}
		each(key, value)
	}
	return rows.Err()
}

func stock(t *testing.T) enginetest.Config {
	return enginetest.Config{Dir: testenv.MemDir(t), Plain: true}
}

func beside(t *testing.T) enginetest.Config { return enginetest.Config{Dir: testenv.MemDir(t)} }

func apart(t *testing.T) enginetest.Config {
	return enginetest.Config{Dir: testenv.MemDir(t), WALDir: testenv.MemDir(t)}
}

func pathOf(c enginetest.Config) string { return filepath.Join(c.Dir, dbName) }

func open(t *testing.T, c enginetest.Config) store {
	t.Helper()
	s, err := openStore(c)
	require.NoError(t, err)
	return s.(store)
}

// connect uses the driver's own API.
func connect(t *testing.T, c enginetest.Config, statements ...string) *sqlite3.Conn {
	t.Helper()
	uri, err := uriOf(c)
	require.NoError(t, err)
	conn := dial(t, uri)
	require.NoError(t, conn.Exec(schema+";"+strings.Join(statements, ";")))
	return conn
}

func dial(t *testing.T, uri string) *sqlite3.Conn {
	t.Helper()
	conn, err := sqlite3.Open(uri)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, conn.Close()) })
	return conn
}

// register returns the name of a new VFS.
func register(t *testing.T, walDir string) string {
	t.Helper()
	name := rand.Text()
	require.NoError(t, sqlitevfs.Register(name, &sqlitevfs.Options{WALDir: walDir}))
	return name
}

func text(t *testing.T, conn *sqlite3.Conn, query string) string {
	t.Helper()
	statement, _, err := conn.Prepare(query)
	require.NoError(t, err)
	defer statement.Close()
	require.True(t, statement.Step(), "%v", statement.Err())
	return statement.ColumnText(0)
}

// write makes the first writer's writes from one number up to another.
func write(t *testing.T, s store, from, through int) {
	t.Helper()
	for n := from; n <= through; n++ {
		require.NoError(t, enginetest.Write(s, 0, n))
	}
}

// countAndClose returns how many of the first writer's writes the database holds.
func countAndClose(t *testing.T, s store) int {
	t.Helper()
	counts, err := enginetest.Check(s)
	require.NoError(t, errors.Join(err, s.Close()))
	return counts[0]
}

// shell runs the system's own sqlite3.
func shell(t *testing.T, c enginetest.Config, statements string) (string, error) {
	t.Helper()
	if _, err := exec.LookPath("sqlite3"); err != nil {
		testenv.SkipOutsideCI(t, err)
	}
	output, err := exec.Command("sqlite3", "-init", os.DevNull, "-bail", "-cmd", ".timeout 60000", pathOf(c), statements).CombinedOutput()
	return strings.TrimSpace(string(output)), err
}

func mustShell(t *testing.T, c enginetest.Config, statements string) string {
	t.Helper()
	output, err := shell(t, c, statements)
	require.NoError(t, err, output)
	return output
}

func newRig(c enginetest.Config) *enginetest.Rig {
	return &enginetest.Rig{Config: c, Ledger: enginetest.Ledger{Name: "sqlite"}}
}
