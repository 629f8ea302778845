package sqlitevfs_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/ncruces/go-sqlite3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/testenv"
)

func newURI(t *testing.T, query string) string {
	return "file:" + filepath.Join(testenv.MemDir(t), "db") + "?" + query
}

func TestCommitsArePaddedAsUnderSQLitesFULL(t *testing.T) {
	frames := func(conn *sqlite3.Conn, schema string) int {
		const insert = "INSERT INTO t VALUES (1);"
		require.NoError(t, conn.Exec("CREATE TABLE "+schema+".t (v);"+insert+insert))
		n, _, err := conn.WALCheckpoint(schema, sqlite3.CHECKPOINT_PASSIVE)
		require.NoError(t, err)
		return n
	}
	const query = "psow=0&_pragma=journal_mode(wal)&"
	ours := "vfs=" + register(t, "")
	normal := frames(dial(t, newURI(t, query)), "main")
	full := frames(dial(t, newURI(t, query+"_pragma=synchronous(full)")), "main")
	require.Greater(t, full, normal)
	assert.Equal(t, full, frames(dial(t, newURI(t, query+ours)), "main"))
	assert.Equal(t, normal, frames(dial(t, newURI(t, query+ours+"&_pragma=synchronous(normal)")), "main"))

	conn := dial(t, ":memory:")
	attached := sqlite3.Quote(newURI(t, "psow=0&"+ours))
	require.NoError(t, conn.Exec("ATTACH "+attached+" AS a; PRAGMA a.journal_mode = wal"))
	assert.Equal(t, full, frames(conn, "a"))
}

func TestPragmaSynchronousIsAnsweredBySQLite(t *testing.T) {
	answer := func(conn *sqlite3.Conn, query string) string {
		statement, _, err := conn.Prepare(query)
		require.NoError(t, err)
		defer statement.Close()
		require.True(t, statement.Step())
		return fmt.Sprint(statement.ColumnName(0), statement.ColumnType(0), statement.ColumnText(0))
	}
	const wal = "_pragma=journal_mode(wal)&"
	want := answer(dial(t, newURI(t, wal+"_pragma=synchronous(full)")), "PRAGMA synchronous")
	attached := newURI(t, wal+"vfs="+register(t, ""))
	require.NoError(t, dial(t, attached).Close())
	conn := dial(t, newURI(t, wal+"vfs="+register(t, "")))
	require.NoError(t, conn.Exec("ATTACH "+sqlite3.Quote(attached)+` AS "a b"`))
	assert.Equal(t, want, answer(conn, "PRAGMA synchronous"))
	assert.Equal(t, want, answer(conn, "SELECT synchronous FROM pragma_synchronous"))
	assert.Equal(t, want, answer(conn, `PRAGMA "a b".synchronous`))

	assert.Equal(t, "1", text(t, connect(t, stock(t)), "PRAGMA synchronous"), "other VFSes keep their default")
	assert.Equal(t, "2", text(t, dial(t, ""), "PRAGMA synchronous"))
}

func TestOpenNeitherWaitsForALockNorFails(t *testing.T) {
	uri := newURI(t, "vfs="+register(t, ""))
	holder := dial(t, uri)
	require.NoError(t, holder.Exec("PRAGMA locking_mode = exclusive; PRAGMA journal_mode = wal; CREATE TABLE t (v)"))
	conn := dial(t, uri+"&_pragma=busy_timeout(2000000000)")
	require.NoError(t, holder.Close())
	assert.Equal(t, "2", text(t, conn, "PRAGMA synchronous"))
}
