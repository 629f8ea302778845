package sqlitevfs_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pmemkit/pmem/internal/testkit/enginetest"
	"github.com/pmemkit/pmem/internal/testkit/testenv"
)

func TestCommitsAfterAnotherProcessShrinksTheWAL(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	c := beside(t)
	conn, rows := connect(t, c, "CREATE TABLE u (v)"), 0
	for _, theirs := range []string{
		"PRAGMA wal_checkpoint(TRUNCATE)",
		"PRAGMA wal_checkpoint(TRUNCATE); INSERT INTO u VALUES (1)", // the file then ends inside a page
		"PRAGMA journal_size_limit = 5000; PRAGMA wal_checkpoint(RESTART); INSERT INTO u VALUES (1)",
		"INSERT INTO u VALUES (randomblob(1000000))", // and here beyond the mapping
	} {
		for _, ours := range []string{"", "BEGIN; INSERT INTO u VALUES (randomblob(3000000)); ROLLBACK", "PRAGMA wal_checkpoint(TRUNCATE)"} {
			require.NoError(t, conn.Exec(ours))
			mustShell(t, c, theirs)
			require.NoError(t, conn.Exec("INSERT INTO t (v) VALUES (1)"))
			rows++
			require.Equal(t, fmt.Sprint("ok\n", rows), mustShell(t, c, "PRAGMA integrity_check; SELECT count(*) FROM t"))
			require.Equal(t, "ok", text(t, conn, "PRAGMA integrity_check"))
		}
	}
}

// A process may apply journal_size_limit and die before it publishes its commit. Our next frame then follows our last.
func TestCommitsAfterTheWALIsCutJustPastOurLastFrame(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	c := beside(t)
	conn := connect(t, c)
	pageSize, err := strconv.ParseInt(text(t, conn, "PRAGMA page_size"), 10, 64)
	require.NoError(t, err)
	for rows := 1; rows <= 20; rows++ {
		status, _, err := conn.Prepare("PRAGMA wal_checkpoint(NOOP)")
		require.NoError(t, err)
		require.True(t, status.Step())
		frames := status.ColumnInt64(1)
		require.NoError(t, status.Close())
		require.NoError(t, os.Truncate(pathOf(c)+"-wal", 32+frames*(24+pageSize)))

		require.NoError(t, conn.Exec("INSERT INTO t (v) VALUES (1)"))
		require.Equal(t, fmt.Sprint("ok\n", rows), mustShell(t, c, "PRAGMA integrity_check; SELECT count(*) FROM t"))
	}
}

func TestWritersBesideTheShell(t *testing.T) {
	for _, force := range []string{"0", "1"} {
		t.Run(force, func(t *testing.T) {
			if !testenv.WithForce(t, force) {
				return
			}
			c := beside(t)
			s := open(t, c)
			mustShell(t, c, "CREATE TABLE u (v)")
			var writers sync.WaitGroup
			var acked [enginetest.Writers]int
			turns := make(chan struct{}, 50) // else they would starve the shell
			for w := range acked {
				writers.Go(func() {
					for range turns {
						if assert.NoError(t, enginetest.Write(s, w, acked[w]+1)) {
							acked[w]++
						}
					}
				})
			}
			const rounds = 24
			for i := range rounds {
				for range cap(turns) {
					turns <- struct{}{}
				}
				mode := []string{"PASSIVE", "FULL", "RESTART", "TRUNCATE"}[i%4]
				mustShell(t, c, "INSERT INTO u VALUES (randomblob(9000)); PRAGMA wal_checkpoint("+mode+"); INSERT INTO u VALUES (1)")
			}
			close(turns)
			writers.Wait()
			assert.Equal(t, fmt.Sprint("ok\n", 2*rounds), mustShell(t, c, "PRAGMA integrity_check; SELECT count(*) FROM u"))
			counts, err := enginetest.Check(s)
			require.NoError(t, err)
			assert.Equal(t, acked, counts)
			require.NoError(t, s.Close())
		})
	}
}

func TestTwoProcessesShareAWALApart(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	rig := newRig(apart(t))
	conn := connect(t, rig.Config, "CREATE TABLE u (v)")
	for i := 1; i <= 5; i++ {
		require.NoError(t, conn.Exec("INSERT INTO u VALUES (randomblob(9000))"))
		require.Empty(t, rig.Run(t, 40*i))
		require.Equal(t, strconv.Itoa(i), text(t, conn, "SELECT count(*) FROM u"))
	}
	require.Empty(t, rig.Run(t, 0))
}

func TestRandomWorkloadMatchesPlainSQLite(t *testing.T) {
	if !testenv.WithForce(t, "1") {
		return
	}
	contents := func(c enginetest.Config) string {
		random, steps := rand.New(rand.NewPCG(1, 2)), 10_000
		if testing.Short() {
			steps /= 20
		}
		// A small cache spills pages twice, after which SQLite rewrites the frames' checksums.
		conns := [2]interface{ Exec(string) error }{connect(t, c, "PRAGMA cache_size = 5"), connect(t, c)}
		for step := range steps {
			k := random.IntN(300)
			put := fmt.Sprintf("REPLACE INTO t VALUES (%d, printf('%%d%%.%dc', %d, 'x'));", k, random.IntN(6000), step)
			many := fmt.Sprintf("UPDATE t SET v = substr('%d' || v, 1, 6000) WHERE k BETWEEN %d AND %d;", step, k, k+40)
			statement := put
			switch op := random.IntN(200); {
			case op == 0:
				statement = "VACUUM"
			case op < 4:
				statement = "PRAGMA wal_checkpoint(" + []string{"PASSIVE", "RESTART", "TRUNCATE"}[op-1] + ")"
			case op < 6:
				statement = fmt.Sprint("PRAGMA journal_size_limit = ", []int{-1, 100_000}[op-4])
			case op < 14:
				statement = "BEGIN;" + many + put + many + "COMMIT"
			case op < 20:
				statement = "BEGIN;" + many + "ROLLBACK"
			case op < 26:
				statement = "BEGIN;" + put + "SAVEPOINT s;" + many + "ROLLBACK TO s;" + put + "COMMIT"
			case op < 50:
				statement = fmt.Sprint("DELETE FROM t WHERE k = ", k)
			}
			require.NoError(t, conns[random.IntN(2)].Exec(statement), statement)
		}
		// What a crash would leave is read by plain SQLite, from the WAL's checksums.
		files, crashed := enginetest.ReadFiles(t, c.Dir), enginetest.Config{Dir: testenv.MemDir(t), Plain: true}
		var err error
		files[dbName+"-wal"], err = os.ReadFile(pathOf(c) + "-wal")
		require.NoError(t, err)
		files.Write(t, crashed.Dir)
		conn := connect(t, crashed)
		require.Equal(t, "ok", text(t, conn, "PRAGMA integrity_check"))
		return text(t, conn, "SELECT group_concat(k || ' ' || v) FROM t")
	}
	plain := beside(t)
	plain.Plain = true
	want := contents(plain)
	require.Greater(t, len(want), 100_000)
	for _, c := range []enginetest.Config{beside(t), apart(t)} {
		assert.True(t, want == contents(c)) //nolint:testifylint // too long to print
	}
}
