// This program checks a SQLite database's rows and adds 300, with a checkpoint among them. It is built in the
// sqlitevfs module of the released commit and of today's.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"syscall"

	"github.com/ncruces/go-sqlite3"

	"github.com/pmemkit/pmem/sqlitevfs"
)

func main() {
	walDir := flag.String("wal", "", "WALDir")
	have := flag.Int("have", 0, "how many rows the database must have")
	kill := flag.Bool("kill", false, "end with SIGKILL")
	flag.Parse()

	must(sqlitevfs.Register("pmem", &sqlitevfs.Options{WALDir: *walDir}))
	conn, err := sqlite3.Open("file:" + flag.Arg(0) + "?vfs=pmem&_pragma=journal_mode(wal)")
	must(err)
	must(conn.Exec("CREATE TABLE IF NOT EXISTS t (k INTEGER PRIMARY KEY, v)"))
	check(conn, *have)
	for n := 1; n <= 300; n++ {
		must(conn.Exec(fmt.Sprintf("INSERT INTO t VALUES (%d, printf('%%500d', %[1]d))", *have+n)))
		if n == 200 {
			must(conn.Exec("PRAGMA wal_checkpoint(RESTART)"))
		}
	}
	if *kill {
		must(syscall.Kill(os.Getpid(), syscall.SIGKILL))
	}
	must(conn.Close())
}

func check(conn *sqlite3.Conn, have int) {
	statement, _, err := conn.Prepare(
		"SELECT (SELECT * FROM pragma_integrity_check), count(*) FROM t WHERE v = printf('%500d', k)")
	must(err)
	statement.Step()
	must(statement.Err())
	if verdict, rows := statement.ColumnText(0), statement.ColumnInt(1); verdict != "ok" || rows != have {
		log.Fatalf("the database is %q, with %d rows of %d", verdict, rows, have)
	}
	must(statement.Close())
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
