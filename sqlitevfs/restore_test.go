package sqlitevfs_test

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/ncruces/go-sqlite3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/enginetest"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
	"github.com/pmemkit/pmem/sqlitevfs"
)

// dirCopy is what "cp -a" takes of a directory.
type dirCopy struct {
	files enginetest.Files
	links map[string]string
}

func copyDir(t *testing.T, dir string) dirCopy {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	c := dirCopy{enginetest.ReadFiles(t, dir), map[string]string{}}
	for _, entry := range entries {
		if entry.Type() == fs.ModeSymlink {
			c.links[entry.Name()], err = os.Readlink(filepath.Join(dir, entry.Name()))
			require.NoError(t, err)
		}
	}
	return c
}

func (c dirCopy) restore(t *testing.T, dir string) {
	c.files.Write(t, dir)
	for name, target := range c.links {
		require.NoError(t, os.Symlink(target, filepath.Join(dir, name)))
	}
}

// walName is empty if the directory has no link.
func (c dirCopy) walName() string {
	_, name := filepath.Split(c.links[dbName+"-wal"])
	return name
}

func TestAnOlderDirectoryIsRefusedWhereStockGoesBack(t *testing.T) {
	const (
		accounts = "CREATE TABLE a AS SELECT 100 AS x; CREATE TABLE b AS SELECT 0 AS x; PRAGMA wal_checkpoint(RESTART)"
		transfer = "BEGIN; UPDATE a SET x = x-60; UPDATE b SET x = x+60; COMMIT; PRAGMA wal_checkpoint(RESTART);"
		balances = "SELECT a.x || ' ' || b.x FROM a, b"
	)
	for _, c := range []enginetest.Config{stock(t), beside(t), apart(t)} {
		if c.WALDir == "" {
			conn := connect(t, c, accounts)
			older := copyDir(t, c.Dir)
			require.NoError(t, conn.Exec(transfer))
			require.NoError(t, conn.Close())
			older.restore(t, c.Dir)
			assert.Equal(t, "100 0", text(t, connect(t, c), balances))
			continue
		}
		conn := connect(t, c, accounts)
		older := copyDir(t, c.Dir)
		require.NoError(t, conn.Exec(transfer+"UPDATE b SET x = x+1; UPDATE b SET x = x-1"))
		newer := copyDir(t, c.WALDir)
		require.NoError(t, conn.Close())
		newer.restore(t, c.WALDir)

		// At another path too, where the usual advice would be to take the WAL along.
		for _, c.Dir = range []string{c.Dir, testenv.MemDir(t)} {
			older.restore(t, c.Dir)
			_, err := openStore(c)
			require.ErrorIs(t, err, sqlitevfs.ErrWALDir)
			require.ErrorContains(t, err, "an earlier or a later state")
			assert.Equal(t, newer, copyDir(t, c.WALDir))

			require.NoError(t, os.Remove(pathOf(c)+"-wal")) // as the error advises
			conn = connect(t, c)
			assert.Equal(t, "100 0", text(t, conn, balances))
			require.NoError(t, conn.Close())
			assert.Len(t, copyDir(t, c.Dir).files, 1, "the old stamp has gone")
		}
	}
}

// Such a checkpoint changes the database, but neither syncs it nor lets the WAL start over.
func TestAWALFromBeforeAPartialCheckpointIsRefused(t *testing.T) {
	const insert = "INSERT INTO t (v) VALUES (1);"
	c := apart(t)
	conn, reader := connect(t, c, "CREATE TABLE u (v)"), connect(t, c)
	var data, wals []dirCopy
	for range 3 {
		wals = append(wals, copyDir(t, c.WALDir))
		require.NoError(t, conn.Exec(insert))
		require.NoError(t, reader.Exec("BEGIN; SELECT count(*) FROM t"))
		// A checkpoint skips a page that has changed since the reader began, so this changes another.
		require.NoError(t, conn.Exec("INSERT INTO u VALUES (1); PRAGMA wal_checkpoint(PASSIVE)"))
		require.NoError(t, reader.Exec("COMMIT"))
		data = append(data, copyDir(t, c.Dir))
	}
	require.NoError(t, reader.Close())
	require.NoError(t, conn.Close())
	for i := range data {
		data[i].restore(t, c.Dir)
		wals[i].restore(t, c.WALDir)
		_, err := openStore(c)
		require.ErrorIs(t, err, sqlitevfs.ErrWALDir, i)
	}
}

func TestADirectoryRestoredUnderAnOpenDatabaseIsRefused(t *testing.T) {
	c := apart(t)
	conn := connect(t, c)
	copyDir(t, c.Dir).restore(t, c.Dir)
	require.NoError(t, conn.Exec("INSERT INTO t VALUES (1, 1); PRAGMA wal_checkpoint(TRUNCATE)"))
	_, err := openStore(c)
	assert.ErrorIs(t, err, sqlitevfs.ErrWALDir)
}

func TestStampsOfAnyLengthOrContentAreRefused(t *testing.T) {
	c := apart(t)
	connect(t, c, "PRAGMA wal_checkpoint(RESTART)")
	wal, err := os.Readlink(pathOf(c) + "-wal")
	require.NoError(t, err)
	for _, path := range []string{pathOf(c) + "-wal-stamp", wal + "-stamp"} {
		sound, err := os.ReadFile(path)
		require.NoError(t, err)
		for _, damaged := range []string{"", "short", string(make([]byte, 1<<20))} {
			require.NoError(t, os.WriteFile(path, []byte(damaged), 0o600))
			_, err = openStore(c)
			require.ErrorIs(t, err, sqlitevfs.ErrWALDir)
		}
		require.NoError(t, os.WriteFile(path, sound, 0o600))
	}
}

// moment is what a crash would leave of both directories.
type moment struct {
	data, wals dirCopy
	rows       string            // at the latest commit
	rowsByWAL  map[string]string // at the latest commit in each file of wals
}

// history runs a database whose directories are put back from any two moments.
type history struct {
	t         *testing.T
	random    *rand.Rand
	config    enginetest.Config
	uri       string
	rows      string
	rowsByWAL map[string]string
	moments   []moment
}

// Each row fills a page, and has a value that no other commit gives it.
const (
	readRows = "SELECT (SELECT * FROM pragma_integrity_check) || total(k) || ifnull(group_concat(v + 0), '') FROM t"
	noRows   = "ok0.0"
	putRow   = "REPLACE INTO t VALUES (%d, printf('%%-3000d', %d));"
)

func (h *history) remember() {
	data := copyDir(h.t, h.config.Dir)
	if name := data.walName(); name != "" {
		h.rowsByWAL[name] = h.rows
	}
	h.moments = append(h.moments, moment{data, copyDir(h.t, h.config.WALDir), h.rows, maps.Clone(h.rowsByWAL)})
}

// work uses the database until a crash, which may come within a checkpoint, or after a clean close.
func (h *history) work(conn *sqlite3.Conn) {
	reader := dial(h.t, h.uri)
	require.NoError(h.t, conn.Exec("PRAGMA busy_timeout = 0; PRAGMA synchronous = "+strconv.Itoa(h.random.IntN(3))))
	sqlitevfs.BeforeDatabaseWrites(conn, func() {
		if h.random.IntN(6) == 0 {
			h.remember()
		}
	})
	h.remember()
	for range h.random.IntN(20) {
		switch h.random.IntN(10) {
		case 0, 1, 2:
			mode := []string{"PASSIVE", "RESTART", "TRUNCATE"}[h.random.IntN(3)]
			require.NoError(h.t, conn.Exec("PRAGMA wal_checkpoint("+mode+")"))
		case 3: // a reader holds checkpoints back
			statement := "COMMIT"
			if reader.GetAutocommit() {
				statement = "BEGIN; SELECT count(*) FROM t"
			}
			require.NoError(h.t, reader.Exec(statement))
		default:
			statements := "BEGIN;"
			for range 1 + h.random.IntN(3) {
				statements += fmt.Sprintf(putRow, h.random.IntN(10), h.random.Int32())
			}
			require.NoError(h.t, conn.Exec(statements+"COMMIT"))
			h.rows = text(h.t, conn, readRows)
		}
		h.remember()
	}
	require.NoError(h.t, reader.Close())
	beforeClose := len(h.moments)
	require.NoError(h.t, conn.Close())
	h.remember()
	h.moments = h.moments[:beforeClose+h.random.IntN(len(h.moments)-beforeClose+1)]
}

// pick favors recent moments, which differ least. It may lose the directory.
func (h *history) pick() moment {
	last := len(h.moments) - 1
	switch h.random.IntN(10) {
	case 0:
		return moment{rows: noRows}
	case 1:
		return h.moments[h.random.IntN(len(h.moments))]
	case 2, 3, 4:
		return h.moments[last]
	}
	return h.moments[max(last-h.random.IntN(6), 0)]
}

// reopen returns nil if the two directories are refused.
func (h *history) reopen(ofData, ofWALs moment) *sqlite3.Conn {
	ofData.data.restore(h.t, h.config.Dir)
	ofWALs.wals.restore(h.t, h.config.WALDir)
	name := ofData.data.walName()
	conn, err := sqlite3.Open(h.uri)
	if err != nil {
		require.ErrorIs(h.t, err, sqlitevfs.ErrWALDir)
		require.NotEmpty(h.t, name, "a database that was closed needs no WAL")
		return nil
	}
	h.rows = ofData.rows
	h.rowsByWAL = map[string]string{}
	maps.Copy(h.rowsByWAL, ofWALs.rowsByWAL)
	if name != "" {
		h.rows = ofWALs.rowsByWAL[name]
	}
	require.NoError(h.t, conn.Exec(schema))
	require.Equal(h.t, h.rows, text(h.t, conn, readRows))

	plain := stock(h.t)
	enginetest.Files{dbName: ofData.data.files[dbName], dbName + "-wal": ofWALs.wals.files[name]}.Write(h.t, plain.Dir)
	same := connect(h.t, plain)
	require.Equal(h.t, h.rows, text(h.t, same, readRows), "in stock SQLite")
	require.NoError(h.t, same.Close())
	return conn
}

// PMEMKIT_SQLITE_SEEDS says how many histories to run.
func TestCopiesRestoresAndLosses(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	seeds, err := strconv.Atoi(cmp.Or(os.Getenv("PMEMKIT_SQLITE_SEEDS"), "8"))
	require.NoError(t, err)
	var opened, refused int
	for seed := range seeds {
		t.Run(strconv.Itoa(seed), func(t *testing.T) {
			c := apart(t)
			uri, err := uriOf(c)
			require.NoError(t, err)
			h := history{t: t, random: rand.New(rand.NewPCG(uint64(seed), 0)), config: c, uri: uri}
			conn := h.reopen(moment{rows: noRows}, moment{})
			for range 5 {
				h.work(conn)
				for range 4 {
					if conn := h.reopen(h.pick(), h.pick()); conn != nil {
						opened++
						require.NoError(t, conn.Close())
					} else {
						refused++
					}
				}
				same := h.pick()
				conn = h.reopen(same, same)
				require.NotNil(t, conn, "the directories of one moment were refused")
				require.NoError(t, conn.Close())
				for conn = nil; conn == nil; {
					conn = h.reopen(h.pick(), h.pick())
				}
			}
			require.NoError(t, conn.Close())
		})
	}
	t.Logf("%d pairs opened, and %d were refused", opened, refused)
}
